#pragma once

#include <string>
#include <vector>

namespace gpuyard::server {

// What to give dlopen for one of CUDA's libraries, best first: the file in
// $GPUYARD_CUDA_LIBRARY_DIR alone if that is set. Otherwise the loader's path, a toolkit's folder,
// and then the folders that pip's NVIDIA packages install for each Python on the PATH.
std::vector<std::string> LibraryCandidates(const std::string& file);

}  // namespace gpuyard::server
