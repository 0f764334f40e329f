#pragma once

#include <cstdint>

namespace gpuyard::server {

// These take numbers, since the addresses may lie outside any buffer.

inline void PrefetchToRead(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// It also takes the line from other cores' caches, for which a store would have to wait.
inline void PrefetchToWrite(uintptr_t address) {
#ifdef __x86_64__
  // The compiler would not use this instruction, though processors that lack it ignore it.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<void*>(address), 1);
#endif
}

}  // namespace gpuyard::server
