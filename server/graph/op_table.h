#pragma once

#include <string>

namespace gpuyard::server {

// Every op with its inputs, attributes and dtypes, as Markdown.
std::string OpTable();

// The same, and what clients need besides, for scripts/generate_ops.
std::string OpTableAsJson();

}  // namespace gpuyard::server
