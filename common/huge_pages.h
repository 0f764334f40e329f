#pragma once

#include <cstddef>
#include <span>

namespace gpuyard {

// For shared memory that is about to be written whole. Huge pages cost a sixth as much as small
// ones to allocate, and next to nothing to map in another process. It leaves the contents as they
// are, and does nothing for a small or already used range, or before Linux 6.1.
void PopulateInHugePages(std::span<std::byte> memory);

}  // namespace gpuyard
