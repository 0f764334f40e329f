// Writes CUDA source for the kernels that no library has. Sizes are parameters, so one compiled
// kernel serves them all. The source has no #include, since NVRTC may have no headers, and no text
// of the user's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

inline constexpr int64_t kBlockThreads = 256;
// The widest load or store that a thread can make.
inline constexpr int64_t kPackBytes = 16;

// The source defines `run`, whose one parameter is a struct of these words.
struct GeneratedKernel {
  std::string source;
  std::vector<int64_t> words;
};

// How a dtype is kept in memory, and the type that it is computed in.
std::string_view StoredType(DType dtype);
std::string_view ValueType(DType dtype);
// The unsigned type in which an integer dtype's arithmetic wraps.
std::string_view WrappingType(DType dtype);
// The bounds of a dtype, as values. They are infinite if it has infinities.
std::string_view LowestValue(DType dtype);
std::string_view HighestValue(DType dtype);

// A number as a parameter of a floating dtype's value type.
int64_t ValueBits(DType dtype, double value);

// Every source has these:
//   Index              An unsigned type, of 32 bits where that is enough.
//   Pack<T, N>         N elements, `at`, that are loaded or stored at once.
//   Params             The parameters. The kernel is declared by KERNEL, and calls them `p`.
//   thread_index(n)    The first of a thread's n items, which are kThreads apart.
class SourceBuilder {
 public:
  // No index, size or position in the kernel is greater than `largest_index`.
  explicit SourceBuilder(int64_t largest_index);

  // A parameter that each launch gives. They come first, in the order of these calls.
  void LaunchParameter(std::string_view type, std::string_view name);
  void LaunchArray(std::string_view pointer_type, std::string_view name, size_t count);
  void Parameter(std::string_view type, std::string_view name, int64_t bits);
  // take(rest, p.NAME) divides `rest` and gives the remainder. The divisor is p.NAME.size.
  void Divisor(std::string_view name, int64_t divisor);
  void Divisors(std::string_view name, const std::vector<int64_t>& divisors);
  void IndexArray(std::string_view name, const std::vector<int64_t>& values);

  void Constant(std::string_view name, int64_t value);
  void Type(std::string_view name, std::string_view type);
  // Declares T and Value for the dtype, and widen() and narrow() between them.
  void ElementType(DType dtype);
  // Adds text ahead of Params, unless it is there already.
  void Helper(std::string_view text);
  // Adds store(out, pack, count, values), which leaves alone what is past `count` elements.
  void StoreHelper();
  // Adds report(p.fault, code), and the launch parameter `fault` for a FaultFlag.
  void FaultParameter();
  // Adds text after Params.
  void Append(std::string_view text) { body_ += text; }

  // Expressions that convert between the stored type and the value type.
  std::string Widen(DType dtype, std::string_view stored);
  std::string Narrow(DType dtype, std::string_view value);

  GeneratedKernel Finish() const;

 private:
  void AddDivisorWords(int64_t divisor);

  int index_bits_;
  std::string helpers_;
  std::string launch_fields_;
  std::string fields_;
  std::string body_;
  size_t launch_words_ = 0;
  std::vector<int64_t> words_;
};

}  // namespace gpuyard::server
