#include <algorithm>

#include "common/einsum.h"
#include "common/status_macros.h"
#include "server/graph/call.h"
#include "server/graph/op_families.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

// A chain is reordered once, at its last product.
bool EndsChain(const Call& call) {
  const std::vector<Node>& nodes = call.store().graph().nodes;
  const Node& node = nodes[call.store().node()];
  return node.sole_reader == kNone || nodes[node.sole_reader].op != node.op ||
         nodes[node.sole_reader].pin_class != node.pin_class;
}

absl::StatusOr<Value> MatMul(Call& call) {
  ASSIGN_OR_RETURN(Shape shape, MatMulShape(call[0].shape(), call[1].shape()));
  const Value a = call[0].rank() == 1 ? Reshape(call[0], {1, call[0].count()}) : call[0];
  const Value b = call[1].rank() == 1 ? Reshape(call[1], {call[1].count(), 1}) : call[1];
  const Value reordered = call.fast() && EndsChain(call) ? ReorderChain(a, b) : Value();
  call.reordered_products = reordered.present();
  return Reshape(reordered.present() ? reordered : Product(a, b), std::move(shape));
}

// Integers are scaled in float64, and truncated.
Value Scaled(Value x, double factor) {
  if (factor == 1) return x;
  return Cast((IsFloating(x.dtype()) ? x : Cast(x, DType::kFloat64)) * factor, x.dtype());
}

absl::StatusOr<Value> Gemm(Call& call) {
  ASSIGN_OR_RETURN(const Shape shape, GemmShape(call[0].shape(), call[1].shape(),
                                                call.Flag("transA"), call.Flag("transB")));
  const double alpha = call.Real("alpha");
  const double beta = call.Real("beta");
  const Value c = call[2];
  if (c.present()) RETURN_IF_ERROR(CheckBroadcastsTo("C", c.shape(), shape));
  // As in BLAS, C is not read if beta is 0.
  const bool adds = c.present() && beta != 0;
  // A product takes only a plain bias before it rounds, so other sums of half types are widened.
  const bool rounds_once =
      !adds || (beta == 1 && c.rank() > 0 && c.count() == shape[1] && c.shape().back() == shape[1]);
  const auto operand = [&](size_t index) { return rounds_once ? call[index] : Widen(call[index]); };
  const Value a = call.Flag("transA") ? TransposeMatrices(operand(0)) : operand(0);
  const Value b = call.Flag("transB") ? TransposeMatrices(operand(1)) : operand(1);
  const Value product = IsFloating(a.dtype()) ? Product(a, b, alpha) : Scaled(Product(a, b), alpha);
  if (!adds) return product;
  const Value addend = Scaled(operand(2), beta);
  const Value biased = WithBias(product, addend);
  return Cast(biased.present() ? biased : product + addend, c.dtype());
}

// An operand of Einsum, with a label for each axis. A label may stand for several.
struct Term {
  Value value;
  Integers labels;

  // An axis that is broadcast does not count.
  bool Varies(int64_t label) const { return SizeOf(label) != 1; }

  bool VariesBeyond(const Integers& kept) const {
    return std::ranges::any_of(labels, [&](int64_t label) {
      return Varies(label) && std::ranges::count(kept, label) == 0;
    });
  }

  int64_t SizeOf(int64_t label) const {
    const auto found = std::ranges::find(labels, label);
    return found == labels.end() ? 1 : value.shape()[found - labels.begin()];
  }

  // With one axis for each of `wanted`, which must hold all the labels that it varies by.
  Value ArrangedAs(const Integers& wanted) const {
    Shape shape;
    for (const int64_t label : wanted) shape.push_back(SizeOf(label));
    IndexMap map;
    for (const int64_t label : labels) {
      map.push_back(Along(std::ranges::find(wanted, label) - wanted.begin(), SizeOf(label)));
    }
    return View(value, std::move(shape), std::move(map));
  }

  // Sums over the labels that `kept` does not hold.
  Term SummedTo(const Integers& kept) const {
    Integers distinct;
    Integers axes;
    for (const int64_t label : labels) {
      if (std::ranges::count(distinct, label) > 0) continue;
      if (std::ranges::count(kept, label) == 0) axes.push_back(std::ssize(distinct));
      distinct.push_back(label);
    }
    return {Reduce(Reduction::Op::kSum, ArrangedAs(distinct), axes), distinct};
  }

  // As a stack of matrices.
  Value Grouped(const Integers& batch, const Integers& rows, const Integers& columns) const {
    Integers order = batch;
    Shape shape;
    for (const int64_t label : batch) shape.push_back(SizeOf(label));
    for (const Integers* group : {&rows, &columns}) {
      shape.push_back(1);
      for (const int64_t label : *group) shape.back() *= SizeOf(order.emplace_back(label));
    }
    return Reshape(ArrangedAs(order), std::move(shape));
  }
};

Value Contract(Term a, Term b, const Equation& einsum) {
  Integers inner;
  for (int64_t label = 0; label < std::ssize(einsum.sizes); ++label) {
    if (a.Varies(label) && b.Varies(label) && std::ranges::count(einsum.result, label) == 0) {
      inner.push_back(label);
    }
  }
  Integers kept = einsum.result;
  kept.insert(kept.end(), inner.begin(), inner.end());
  // A sum before the product is not the result, so it must not be rounded to a half type.
  if (a.VariesBeyond(kept) || b.VariesBeyond(kept)) {
    a.value = Widen(a.value);
    b.value = Widen(b.value);
  }
  a = a.SummedTo(kept);
  b = b.SummedTo(kept);
  if (inner.empty()) return a.ArrangedAs(einsum.result) * b.ArrangedAs(einsum.result);

  Integers batch;
  Integers rows;
  Integers columns;
  for (const int64_t label : einsum.result) {
    (!b.Varies(label) ? rows : a.Varies(label) ? batch : columns).push_back(label);
  }
  const Value left = a.Grouped(batch, rows, inner);
  Term result{Product(left, b.Grouped(batch, inner, columns))};
  Shape shape;
  for (const Integers* group : {&batch, &rows, &columns}) {
    for (const int64_t label : *group)
      shape.push_back(einsum.sizes[result.labels.emplace_back(label)]);
  }
  result.value = Reshape(result.value, std::move(shape));
  return result.ArrangedAs(einsum.result);
}

absl::StatusOr<Value> EinsumOp(Call& call) {
  std::vector<Shape> shapes = {call[0].shape()};
  if (call[1].present()) shapes.push_back(call[1].shape());
  ASSIGN_OR_RETURN(const Equation einsum, ParseEinsum(call.Text("equation"), shapes));
  RETURN_IF_ERROR(ValidateType({call[0].dtype(), einsum.ResultShape()}));
  const Term first{call[0], einsum.operands[0]};
  if (!call[1].present()) return first.SummedTo(einsum.result).ArrangedAs(einsum.result);
  return Cast(Contract(first, {call[1], einsum.operands[1]}, einsum), call[0].dtype());
}

}  // namespace

std::vector<OpDefinition> ProductOps() {
  return {
      Described({"MatMul", {Operand("A"), Operand("B")}, kNumbers, MatMul},
                {"The matrix product. Leading axes are batches.", "mat_mul"}),
      Described({"Gemm",
                 {Operand("A"), Operand("B"), Optional(Operand("C"))},
                 kNumbers,
                 Gemm,
                 {NumberAttribute("alpha", 1), NumberAttribute("beta", 1), FlagAttribute("transA"),
                  FlagAttribute("transB")}},
                {"`alpha` times the product of two matrices, plus `beta` times `c`.", "gemm"}),
      Described(
          {"Einsum",
           {Operand("A"), Optional(Operand("B"))},
           kNumbers,
           EinsumOp,
           {Required({"equation", AttributeSpec::Kind::kText})}},
          {"A sum of products of one or two tensors, by an equation such as \"bij,bjk->bik\".",
           "einsum"}),
  };
}

}  // namespace gpuyard::server
