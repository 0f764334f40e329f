// The web page, which client/web/build.mjs bundles and writes out as C++.
#pragma once

#include <span>
#include <string_view>

namespace gpuyard::cli {

struct PageFile {
  std::string_view path;  // As in a URL.
  std::string_view type;
  std::string_view content;
};

std::span<const PageFile> PageFiles();

}  // namespace gpuyard::cli
