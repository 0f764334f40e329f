#include "common/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>

namespace gpuyard {

void PopulateInHugePages(std::span<std::byte> memory) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
  const size_t size = memory.size() / kHugePageBytes * kHugePageBytes;
  if (size < 4 * kHugePageBytes) return;
  // Pages that exist would have to be copied.
  unsigned char resident = 0;
  if (mincore(&memory[size / 2], 1, &resident) != 0 || (resident & 1) != 0) return;
  // A huge page must be aligned in the address space as it is in its file, so this works on a
  // second mapping of the same memory.
  const size_t room = size + kHugePageBytes;
  void* const area = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return;
  std::byte* const aligned =
      static_cast<std::byte*>(area) + -reinterpret_cast<uintptr_t>(area) % kHugePageBytes;
  if (mremap(memory.data(), 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, aligned) != MAP_FAILED) {
    // Systems seldom give shared memory huge pages by themselves. Collapsing works all the same,
    // but only where there is a page already.
    for (size_t offset = 0; offset < size; offset += kHugePageBytes) {
      static_cast<void>(*static_cast<volatile std::byte*>(aligned + offset));
    }
    madvise(aligned, size, kCollapse);
  }
  munmap(area, room);
}

}  // namespace gpuyard
