#include "common/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>

namespace gpuyard {

void PopulateInHugePages(std::span<std::byte> memory) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory.data()) % kHugePageBytes;
  if (memory.size() < skipped + 4 * kHugePageBytes) return;
  memory = memory.subspan(skipped, (memory.size() - skipped) / kHugePageBytes * kHugePageBytes);
  // Pages that exist would have to be copied.
  unsigned char resident = 0;
  if (mincore(&memory[memory.size() / kHugePageBytes / 2 * kHugePageBytes], 1, &resident) != 0 ||
      (resident & 1) != 0) {
    return;
  }
  // Systems seldom give shared memory huge pages by themselves. Collapsing works all the same, but
  // only where there is a page already.
  for (size_t offset = 0; offset < memory.size(); offset += kHugePageBytes) {
    static_cast<void>(*static_cast<volatile std::byte*>(&memory[offset]));
  }
  madvise(memory.data(), memory.size(), kCollapse);
}

}  // namespace gpuyard
