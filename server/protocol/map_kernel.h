// The kernel that most ops become: a small program run on each element, and then perhaps a
// reduction, in one pass. It also does all strided copies. kernel.h has the rules for all kernels.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "gpuyard/shape.h"

namespace gpuyard::server {

using Strides = std::vector<int64_t>;

// Operands have the instruction's dtype, except where noted. Half types are computed in float32,
// and 8-bit and 16-bit integers and bool in int32; each result is then rounded (to nearest even) or
// wrapped to its dtype, so that fusing changes no value. Integers wrap. Subnormal numbers are kept.
enum class ElementOp : uint8_t {
  kConstant,  // No operands: `integer`, or `real` for a floating dtype, which holds it exactly.
  // From any dtype. Float to integer truncates, saturates and then wraps; NaN gives 0. The
  // limits are those of int32, or of int64 for uint32 and int64. For uint64 they are the least
  // int64 and the greatest uint64. To a half type it goes through float32. To bool it is != 0.
  kCast,
  kWhere,  // a is bool.

  // Any dtype. Min and Max give NaN if either operand is NaN.
  kMin,
  kMax,
  // Any dtype, to bool.
  kEqual,
  kLess,
  kLessEqual,

  // Any dtype but bool. For integers the last four can fail with kDivisionByZero.
  kNeg,
  kAbs,
  kAdd,
  kSub,
  kMul,
  kDiv,   // Integers truncate. The least one divided by -1 is itself.
  kFMod,  // Has the sign of a, like C's.
  kMod,   // Has the sign of b, like Python's. Integers only.
  kPow,   // For integers, a negative power is 1 / a^-b, truncated.

  // Integer dtypes. A shift by a negative number, or by the width or more, leaves no bits of a.
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,  // It keeps the sign.

  // Floating dtypes. The first four are exact; the rest are within 4 units in the last place over
  // their whole range, and treat NaN, infinities and zeros as C does.
  kSqrt,
  kFloor,
  kCeil,
  kRound,  // Halves go to even.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kAtan,
  kTanh,
  kErf,
};

// These depend on the order above.
inline constexpr ElementOp kLastElementOp = ElementOp::kErf;
constexpr bool IsArithmetic(ElementOp op) { return op >= ElementOp::kNeg; }
constexpr bool Divides(ElementOp op) { return op >= ElementOp::kDiv && op <= ElementOp::kMod; }
constexpr bool IsCostly(ElementOp op) {
  return op >= ElementOp::kExp || (op >= ElementOp::kFMod && op <= ElementOp::kPow);
}

// Operands are registers: first the kernel's inputs, then each instruction's result. Those that an
// op does not take are -1.
struct Instruction {
  ElementOp op = ElementOp::kConstant;
  DType dtype = DType::kFloat32;  // Of its result.
  int32_t a = -1;
  int32_t b = -1;
  int32_t c = -1;
  int32_t node = 0;     // To name in a DataFault.
  int64_t integer = 0;  // A uint64 wraps.
  double real = 0;

  // `real` goes by its bits, since the two zeros are equal as numbers.
  auto Fields() const {
    return std::tuple(op, dtype, a, b, c, node, integer, std::bit_cast<int64_t>(real));
  }
  bool operator==(const Instruction& other) const { return Fields() == other.Fields(); }
};

// For the element with coordinates x, the one at position offset + x . strides of a buffer. A bool
// is true if its byte is not 0.
struct MapInput {
  DType dtype = DType::kFloat32;
  // Among the step's inputs. With -1 there is no buffer, and the value is the position, as int64.
  int32_t buffer = -1;
  int64_t offset = 0;
  Strides strides;  // 0 where it is broadcast. They may be negative.

  bool operator==(const MapInput&) const = default;
};

// The program's results, in row-major order, are seen as [outer, length, inner], and the middle
// dimension is reduced. Results do not depend on timing, though they may on the device.
struct Reduction {
  enum class Op : uint8_t {
    kSum,   // Float32 and half types: as accurate as pairwise summation in float32, on any axis.
    kMean,  // Floating dtypes only. The sum is divided before it is rounded to the output's dtype.
    kProduct,
    kMin,  // These two give NaN if there is one.
    kMax,
    kArgMin,  // For these two a NaN beats every number.
    kArgMax,
  };

  Op op = Op::kSum;
  int64_t length = 1;  // At least 1.
  int64_t inner = 1;
  bool last_index = false;  // Which of equal elements kArgMin and kArgMax choose.

  bool operator==(const Reduction&) const = default;
};

constexpr bool GivesIndex(Reduction::Op op) {
  return op == Reduction::Op::kArgMin || op == Reduction::Op::kArgMax;
}

// Each element's result is the last register. With no program that is the one input, whose bits
// are copied as they are. Without a reduction, the output may be the buffer of an input that is
// dense, at offset 0 and of the same element size.
struct MapKernel {
  // These keep a GPU kernel's parameters under 4 KiB.
  static constexpr size_t kMaxInputs = 16;
  static constexpr size_t kMaxInstructions = 128;

  Shape shape;  // At least one dimension.
  std::vector<MapInput> inputs;
  std::vector<Instruction> program;
  std::optional<Reduction> reduction;

  bool operator==(const MapKernel&) const = default;
  DType RegisterDType(size_t index) const {
    return index < inputs.size() ? inputs[index].dtype : program[index - inputs.size()].dtype;
  }
  DType ResultDType() const { return RegisterDType(inputs.size() + program.size() - 1); }
  DType OutputDType() const {
    const bool index = reduction.has_value() && GivesIndex(reduction->op);
    return index ? DType::kInt64 : ResultDType();
  }
};

}  // namespace gpuyard::server
