#include "server/graph/products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

namespace gpuyard::server {
namespace {

// The search takes time by the cube of this.
constexpr size_t kMaxFactors = 256;

const Expression::Product* UnbiasedProduct(Value x) {
  return x.expression().inputs.size() == 2 ? x.expression().As<Expression::Product>() : nullptr;
}

// Libraries have no integer products, so they are a multiplication and a sum, which fuse.
Value IntegerProduct(Value a, Value b, Shape result) {
  Shape rows = a.shape();
  Shape columns = b.shape();
  rows.push_back(1);
  columns.insert(columns.end() - 2, 1);
  const Value terms = Reshape(a, std::move(rows)) * Reshape(b, std::move(columns));
  return Reshape(Reduce(Reduction::Op::kSum, terms, {terms.rank() - 2}), std::move(result));
}

// The classic search over where to split each run of factors, which also knows that a run of one
// factor is a power, made by squaring.
class ProductOrder {
 public:
  ProductOrder(Value a, Value b) {
    Collect(a, a.store().node());
    Collect(b, b.store().node());
    written_cost_ += Cost(a, b.shape()[0], b);
  }

  Value Reorder() {
    const size_t count = factors_.size();
    best_.resize(count * count);
    for (size_t length = 2; length <= count; ++length) {
      for (size_t first = 0; first + length <= count; ++first) Search(first, first + length - 1);
    }
    if (Best(0, count - 1).cost >= written_cost_) return {};
    for (const Value product : products_) product.store().Absorb(product.id());
    return Build(0, count - 1);
  }

 private:
  struct Choice {
    double cost = 0;
    size_t last_of_left = 0;
    bool is_power = true;
  };

  static double Cost(Value first, int64_t inner, Value last) {
    return static_cast<double>(first.shape()[0]) * static_cast<double>(inner) *
           static_cast<double>(last.shape()[1]);
  }

  void Collect(Value x, int32_t reader) {
    const Expression::Product* product = UnbiasedProduct(x);
    if (product == nullptr || product->alpha != 1 || x.rank() != 2 ||
        !x.store().OnlyReadBy(x.id(), reader) || products_.size() + 2 >= kMaxFactors) {
      return factors_.push_back(x);
    }
    products_.push_back(x);
    written_cost_ += Cost(x, x.input(1).shape()[0], x);
    Collect(x.input(0), x.expression().node);
    Collect(x.input(1), x.expression().node);
  }

  Choice& Best(size_t first, size_t last) { return best_[first * factors_.size() + last]; }

  void Search(size_t first, size_t last) {
    const Value left = factors_[first];
    Choice& best = Best(first, last);
    best.is_power = Best(first, last - 1).is_power && factors_[last].id() == left.id();
    if (best.is_power) {
      const size_t power = last - first + 1;
      best.cost =
          (std::bit_width(power) + std::popcount(power) - 2) * Cost(left, left.shape()[1], left);
      return;
    }
    best.cost = std::numeric_limits<double>::infinity();
    for (size_t split = first; split < last; ++split) {
      const double cost = Best(first, split).cost + Best(split + 1, last).cost +
                          Cost(left, factors_[split].shape()[1], factors_[last]);
      if (cost < best.cost) best = {cost, split, false};
    }
  }

  static Value Power(Value x, size_t power) {
    if (power == 1) return x;
    const Value root = Power(x, power / 2);
    return power % 2 == 0 ? Product(root, root) : Product(x, Product(root, root));
  }

  Value Build(size_t first, size_t last) {
    const Choice best = Best(first, last);
    if (best.is_power) return Power(factors_[first], last - first + 1);
    const Value left = Build(first, best.last_of_left);
    return Product(left, Build(best.last_of_left + 1, last));
  }

  std::vector<Value> factors_;
  std::vector<Value> products_;
  double written_cost_ = 0;
  std::vector<Choice> best_;
};

}  // namespace

Value Product(Value a, Value b, double alpha) {
  absl::StatusOr<Shape> shape = MatMulShape(a.shape(), b.shape());
  a.store().Fail(shape.status());
  if (!shape.ok()) return a;
  if (a.shape().back() == 0) return Broadcast(Literal(a, 0), *std::move(shape));
  if (!IsFloating(a.dtype())) return IntegerProduct(a, b, *std::move(shape));
  return Make(a.store(), Expression::Product{alpha}, {a.dtype(), *std::move(shape)},
              std::array{a, b});
}

Value TransposeMatrices(Value x) {
  Integers order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.back());
  return Transpose(x, order);
}

Value WithBias(Value product, Value bias) {
  if (UnbiasedProduct(product) == nullptr || bias.rank() == 0 || bias.rank() > product.rank() ||
      bias.count() != bias.shape().back() || bias.count() != product.shape().back()) {
    return {};
  }
  product.store().Absorb(product.id());
  return Make(product.store(), product.expression().form, product.expression().type,
              std::array{product.input(0), product.input(1), bias});
}

Value TransposedProduct(Value product) {
  const Expression::Product* form = UnbiasedProduct(product);
  if (form == nullptr) return {};
  product.store().Absorb(product.id());
  const Value left = TransposeMatrices(product.input(1));
  return Product(left, TransposeMatrices(product.input(0)), form->alpha);
}

Value ReorderChain(Value a, Value b) {
  if (a.rank() != 2 || b.rank() != 2 || !IsFloating(a.dtype())) return {};
  return ProductOrder(a, b).Reorder();
}

}  // namespace gpuyard::server
