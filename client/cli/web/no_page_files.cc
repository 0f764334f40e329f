// For a build with GPUYARD_WEB_PAGE off.

#include <array>

#include "client/cli/web/page_files.h"

namespace gpuyard::cli {

std::span<const PageFile> PageFiles() {
  static constexpr std::array<PageFile, 1> kFiles = {
      {{"/", "text/plain",
        "This gpuyard was built with GPUYARD_WEB_PAGE off, so it serves only /api/.\n"}}};
  return kFiles;
}

}  // namespace gpuyard::cli
