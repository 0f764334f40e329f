#pragma once

#include <string>

namespace gpuyard::server {

// Every op with its inputs, attributes and dtypes, as Markdown.
std::string OpTable();

}  // namespace gpuyard::server
