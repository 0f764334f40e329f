// The ops that depend on the order of the elements along an axis: running totals and sorts.

#include <array>
#include <utility>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/indexing.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<int64_t> SingleSetting(const Call& call, size_t index, std::string_view name) {
  if (!call[index].present()) return call.Integer(name);
  ASSIGN_OR_RETURN(const Integers setting, call.Setting(index));
  if (setting.size() != 1) return Invalid(name, " must be one number");
  return setting[0];
}

Value Scan(ScanKernel::Op op, Value x, int64_t axis) {
  const int64_t length = x.shape()[axis];
  if (length <= 1) return x;
  const int64_t outer = ElementCount({x.shape().begin(), x.shape().begin() + axis});
  return Make(x.store(), ScanKernel{op, x.dtype(), outer, length, x.count() / outer / length},
              x.expression().type, {&x, 1});
}

template <ScanKernel::Op kOp>
absl::StatusOr<Value> RunningTotals(Call& call) {
  Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t given, SingleSetting(call, 1, "axis"));
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given, x.rank()));
  if (x.count() == 0) return x;
  const int64_t length = x.shape()[axis];
  const auto directed = [&](Value value) {
    return call.Flag("reverse") ? Slice(value, axis, {length - 1, -1, length}) : value;
  };
  x = directed(x);
  if (call.Flag("exclusive")) {
    Shape shape = x.shape();
    shape[axis] = 1;
    const Value first =
        Broadcast(Literal(x, kOp == ScanKernel::Op::kSum ? 0 : 1), std::move(shape));
    ASSIGN_OR_RETURN(x, Concatenate(std::array{first, Slice(x, axis, {0, 1, length - 1})}, axis));
  }
  return directed(Scan(kOp, x, axis));
}

absl::StatusOr<Value> TopK(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t k, SingleSetting(call, 1, "k"));
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  if (k < 0 || k > x.shape()[axis]) {
    return WrongShape("k is ", k, ", but must be from 0 to ", x.shape()[axis],
                      ", the size of axis ", axis, " of ", ShapeText(x.shape()));
  }
  ASSIGN_OR_RETURN(const Value order, SortedOrder(x, axis, k, call.Flag("largest")));
  call.later_outputs = {order};
  return GatherElements(x, order, axis);
}

template <bool kGivesValues>
absl::StatusOr<Value> SortOp(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  ASSIGN_OR_RETURN(const Value order,
                   SortedOrder(x, axis, x.shape()[axis], call.Flag("descending")));
  if (kGivesValues) return GatherElements(x, order, axis);
  return order;
}

absl::StatusOr<Value> Hardmax(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  if (x.count() == 0) return x;
  const Value greatest = Reduce(Reduction::Op::kArgMax, x, {axis});
  return Cast(Equal(greatest, PositionsAlong(call.store(), x.shape(), axis)), x.dtype());
}

}  // namespace

absl::StatusOr<Value> SortedOrder(Value x, int64_t axis, int64_t needed, bool descending) {
  const int64_t length = x.shape()[axis];
  Shape shape = x.shape();
  shape[axis] = needed;
  if (length == 1 || ElementCount(shape) == 0) return Broadcast(Integer(x.store(), 0), shape);
  if (x.dtype() == DType::kBool) x = Cast(x, DType::kUInt8);
  // ArgMin would choose a NaN, which sorts last.
  if (needed == 1 && (descending || !IsFloating(x.dtype()))) {
    return Reduce(descending ? Reduction::Op::kArgMax : Reduction::Op::kArgMin, x, {axis});
  }
  if (length > SortKernel::kMaxLength) {
    return InvalidArgument("LIMIT_EXCEEDED",
                           absl::StrCat("it would sort ", length, " elements at once, but at most ",
                                        SortKernel::kMaxLength, " can be; work on them in parts"),
                           {{"limit", "sort"}});
  }
  const int64_t last = x.rank() - 1;
  const auto swapped = [&](Value value) {
    Integers axes = AxesBetween(0, last + 1);
    std::swap(axes[axis], axes[last]);
    return axis == last ? value : Transpose(value, axes);
  };
  const Value rows = swapped(x);
  const Value order =
      Make(x.store(), SortKernel{x.dtype(), x.count() / length, length, needed, descending},
           {DType::kInt64, rows.shape()}, {&rows, 1});
  return swapped(needed == length ? order : Slice(order, last, {0, 1, needed}));
}

std::vector<OpDefinition> OrderOps() {
  const std::vector one = {Operand("X")};
  const std::vector x_and_axis = {Operand("x"), Setting("axis")};
  const std::vector of_scan = {IntegerAttribute("axis"), FlagAttribute("exclusive"),
                               FlagAttribute("reverse")};
  const AttributeSpec axis = IntegerAttribute("axis", -1);
  const std::vector of_sort = {axis, FlagAttribute("descending")};
  return {
      {"CumSum",
       x_and_axis,
       kNumbers,
       RunningTotals<ScanKernel::Op::kSum>,
       of_scan,
       {},
       {"The running sums along `axis`. With `exclusive`, each leaves out its own element.",
        "same",
        {},
        "cumsum"}},
      {"CumProd",
       x_and_axis,
       kNumbers,
       RunningTotals<ScanKernel::Op::kProduct>,
       of_scan,
       {},
       {"The running products along `axis`. With `exclusive`, each leaves out its own element.",
        "same",
        {},
        "cumprod"}},
      // The result is always sorted, which ONNX allows.
      {"TopK",
       {Operand("X"), Setting("k")},
       kNumbers,
       TopK,
       {IntegerAttribute("k"), axis, FlagAttribute("largest", true), FlagAttribute("sorted", true)},
       {"Values", "Indices"},
       {"The `k` largest or smallest elements along `axis`, in order, and their indices.",
        "",
        {"", "int64"}}},
      {"Sort",
       one,
       kAnyDType,
       SortOp<true>,
       of_sort,
       {},
       {"Sorts along `axis`. NaN is the greatest value.", "same"}},
      {"ArgSort",
       one,
       kAnyDType,
       SortOp<false>,
       of_sort,
       {},
       {"The indices that sort `x` along `axis`. Equal elements keep their order.",
        "same",
        {"int64"},
        "argsort"}},
      {"Hardmax",
       {Operand("input")},
       kFloats,
       Hardmax,
       {axis},
       {},
       {"1 at the first greatest element along `axis`, and 0 elsewhere.", "same"}},
  };
}

}  // namespace gpuyard::server
