#include "server/worker/cuda/program_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {
namespace {

// An expression of the operands $0, $1 and $2. For integers, $3 is the unsigned type in which they
// wrap. Floating functions are overloaded, so float32 stays float32.
struct Formula {
  std::string_view value;
  bool is_exact = false;   // Its result needs no rounding or wrapping to the dtype.
  std::string_view fault;  // When it divides by zero.
  std::string_view helper;
};

constexpr std::string_view kIntegerPowerSource = R"(
template <typename Unsigned>
INLINE Unsigned unsigned_power(Unsigned base, Unsigned power) {
  Unsigned result = 1;
  for (Unsigned square = base; power != 0; power >>= 1, square *= square) {
    if (power & 1) result *= square;
  }
  return result;
}
template <typename Unsigned, typename T>
INLINE T integer_power(T base, T power) {
  if (power < 0) return base == 1 || base == -1 ? (power & 1 ? base : 1) : 0;
  return unsigned_power<Unsigned>(base, power);
}
)";

constexpr std::string_view kToUInt64Source = R"(
INLINE unsigned long long to_uint64(double x) {
  if (x != x) return 0;
  if (x >= 18446744073709551616.0) return ~0ull;
  return x >= 0 ? (unsigned long long)x : (unsigned long long)__double2ll_rz(x);
}
)";

constexpr std::string_view kModuloSource = R"(
template <typename T>
INLINE T modulo(T a, T b) {
  const T rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
)";

Formula GeneralFormula(ElementOp op) {
  using enum ElementOp;
  // clang-format off
  switch (op) {
    case kWhere: return {"$0 ? $1 : $2", true};
    case kMin: return {"$0 < $1 || $0 != $0 ? $0 : $1", true};
    case kMax: return {"$0 > $1 || $0 != $0 ? $0 : $1", true};
    case kEqual: return {"$0 == $1", true};
    case kLess: return {"$0 < $1", true};
    case kLessEqual: return {"$0 <= $1", true};
    case kNeg: return {"-$0", true};
    case kAbs: return {"fabs($0)", true};
    case kAdd: return {"$0 + $1"};
    case kSub: return {"$0 - $1"};
    case kMul: return {"$0 * $1"};
    case kDiv: return {"$0 / $1"};
    case kFMod: return {"fmod($0, $1)", true};
    case kPow: return {"pow($0, $1)"};
    case kSqrt: return {"sqrt($0)"};
    case kFloor: return {"floor($0)", true};
    case kCeil: return {"ceil($0)", true};
    case kRound: return {"rint($0)", true};
    case kExp: return {"exp($0)"};
    case kExpm1: return {"expm1($0)"};
    case kLog: return {"log($0)"};
    case kLog1p: return {"log1p($0)"};
    case kSin: return {"sin($0)"};
    case kCos: return {"cos($0)"};
    case kAtan: return {"atan($0)"};
    case kTanh: return {"tanh($0)"};
    case kErf: return {"erf($0)"};
    case kConstant: case kCast: case kMod: case kBitAnd: case kBitOr: case kBitXor:
    case kShiftLeft: case kShiftRight: break;
  }
  // clang-format on
  return {};
}

Formula IntegerFormula(ElementOp op) {
  using enum ElementOp;
  // clang-format off
  switch (op) {
    case kNeg: return {"0 - ($3)$0"};
    case kAbs: return {"$0 < 0 ? 0 - ($3)$0 : ($3)$0"};
    case kAdd: return {"($3)$0 + ($3)$1"};
    case kSub: return {"($3)$0 - ($3)$1"};
    case kMul: return {"($3)$0 * ($3)$1"};
    case kDiv: return {"$1 == 0 || $1 == -1 ? 0 - ($3)$0 : ($3)($0 / $1)", false, "$1 == 0"};
    case kFMod: return {"$1 == 0 || $1 == -1 ? 0 : $0 % $1", true, "$1 == 0"};
    case kMod: return {"modulo($0, $1)", true, "$1 == 0", kModuloSource};
    case kPow: return {"integer_power<$3>($0, $1)", false, "$0 == 0 && $1 < 0", kIntegerPowerSource};
    case kBitAnd: return {"$0 & $1", true};
    case kBitOr: return {"$0 | $1", true};
    case kBitXor: return {"$0 ^ $1", true};
    case kShiftLeft: return {"($3)$1 < 8 * sizeof($0) ? ($3)$0 << $1 : 0"};
    case kShiftRight:
      return {"($3)$1 < 8 * sizeof($0) ? $0 >> $1 : $0 >> (8 * sizeof($0) - 1) >> 1", true};
    default: return GeneralFormula(op);
  }
  // clang-format on
}

// The signed formulas would take the greatest value for -1.
Formula UnsignedFormula(ElementOp op) {
  using enum ElementOp;
  // clang-format off
  switch (op) {
    case kAbs: return {"$0", true};
    case kDiv: return {"$1 == 0 ? 0 : $0 / $1", true, "$1 == 0"};
    case kFMod: case kMod: return {"$1 == 0 ? 0 : $0 % $1", true, "$1 == 0"};
    case kPow: return {"unsigned_power<$3>($0, $1)", false, "", kIntegerPowerSource};
    default: return IntegerFormula(op);
  }
  // clang-format on
}

// The conversions to integers saturate, but what they make of NaN varies.
Formula CastFormula(DType from, DType to) {
  if (to == DType::kBool) return {"$0 != 0", true};
  if (!IsFloating(from) || IsFloating(to)) return {"$0"};
  if (to == DType::kUInt64) return {"to_uint64($0)", true, "", kToUInt64Source};
  const bool wide = to == DType::kInt64 || to == DType::kUInt32;
  if (from == DType::kFloat64) {
    return {wide ? "$0 != $0 ? 0 : __double2ll_rz($0)" : "$0 != $0 ? 0 : __double2int_rz($0)"};
  }
  return {wide ? "$0 != $0 ? 0 : __float2ll_rz($0)" : "$0 != $0 ? 0 : __float2int_rz($0)"};
}

Formula FormulaOf(const MapKernel& kernel, const Instruction& step) {
  if (step.op == ElementOp::kCast) return CastFormula(kernel.RegisterDType(step.a), step.dtype);
  if (IsUnsigned(step.dtype)) return UnsignedFormula(step.op);
  return IsFloating(step.dtype) ? GeneralFormula(step.op) : IntegerFormula(step.op);
}

// The statements that define a register. `is_stored` says that storing will round it.
std::string Statements(const MapKernel& kernel, size_t target, bool is_stored,
                       SourceBuilder& source) {
  const Instruction& step = kernel.program[target - kernel.inputs.size()];
  const std::string_view type = ValueType(step.dtype);
  if (step.op == ElementOp::kConstant) {
    source.Parameter(type, absl::StrCat("constant", target),
                     IsFloating(step.dtype) ? ValueBits(step.dtype, step.real) : step.integer);
    return absl::Substitute("  const $0 r$1 = p.constant$1;\n", type, target);
  }
  const auto spell = [&](std::string_view pattern) {
    return absl::Substitute(pattern, absl::StrCat("r", step.a), absl::StrCat("r", step.b),
                            absl::StrCat("r", step.c), WrappingType(step.dtype));
  };
  const Formula formula = FormulaOf(kernel, step);
  source.Helper(formula.helper);
  std::string check;
  if (!formula.fault.empty()) {
    source.Parameter("unsigned long long", absl::StrCat("fault", target),
                     FaultFlag::Code({DataFault::Kind::kDivisionByZero, step.node}));
    check = absl::Substitute("  if (live && $0) report(p.fault, p.fault$1);\n",
                             spell(formula.fault), target);
  }
  std::string value = absl::StrCat("(", type, ")(", spell(formula.value), ")");
  if (DTypeSize(step.dtype) < 4 && !formula.is_exact && !is_stored) {
    value = source.Widen(step.dtype, source.Narrow(step.dtype, value));
  }
  return absl::Substitute("$0  const $1 r$2 = $3;\n", check, type, target, value);
}

}  // namespace

bool CanFault(const MapKernel& kernel) {
  return std::ranges::any_of(kernel.program, [&](const Instruction& step) {
    return !FormulaOf(kernel, step).fault.empty();
  });
}

void AddProgram(const MapKernel& kernel, SourceBuilder& source) {
  const DType result = kernel.ResultDType();
  const bool is_stored = !kernel.reduction.has_value();
  std::string body;
  if (is_stored && kernel.program.empty()) {
    body = "  return in.in0.at[j];\n";
  } else {
    const size_t last = kernel.inputs.size() + kernel.program.size() - 1;
    for (size_t i = 0; i < kernel.inputs.size(); ++i) {
      const DType dtype = kernel.inputs[i].dtype;
      absl::SubstituteAndAppend(&body, "  const $0 r$1 = $2;\n", ValueType(dtype), i,
                                source.Widen(dtype, absl::StrCat("in.in", i, ".at[j]")));
    }
    for (size_t i = kernel.inputs.size(); i <= last; ++i) {
      body += Statements(kernel, i, is_stored && i == last, source);
    }
    const std::string value = absl::StrCat("r", last);
    absl::StrAppend(&body, "  return ", is_stored ? source.Narrow(result, value) : value, ";\n");
  }
  source.Append(absl::Substitute(
      "INLINE $0 compute(const Params& p, const Loaded& in, int j, bool live) {\n$1}\n",
      is_stored ? StoredType(result) : ValueType(result), body));
}

}  // namespace gpuyard::server
