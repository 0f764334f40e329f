// The stand-in's "cubin": a kernel's source and how it was compiled, which is all that another
// process needs to build it for the host.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace standin {

struct Cubin {
  std::string Serialize() const;
  // Nothing if the image is damaged or not the stand-in's.
  static std::optional<Cubin> Parse(const void* image);

  int architecture = 0;  // 90 for sm_90
  bool fuses_multiply_add = true;
  std::vector<std::string> kernels;
  std::string source;
};

// Most kernels run for less time than it would take to optimise them.
enum class Effort { kQuickToCompile, kQuickToRun };

// Compiles for the host, unless the cache has it, and returns a handle for dlsym.
void* LoadOnHost(const Cubin& cubin, Effort effort);

}  // namespace standin
