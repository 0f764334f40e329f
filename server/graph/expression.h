// The few simple forms that all ops are built from. Fusion, merging and shape arithmetic work on
// these, and so need to know no op.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>
#include <variant>

#include "server/graph/graph.h"
#include "server/graph/index_map.h"
#include "server/graph/numbers.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {

struct Expression {
  // A feed or a constant. A feed has a value only if it decides a shape.
  struct Source {
    int32_t feed = kNone;
    std::optional<Tensor> value;
    std::string_view bytes() const;  // Empty if it has no value.
    bool operator==(const Source& other) const;
  };
  // A scalar.
  struct Literal {
    Number number;
    bool operator==(const Literal&) const = default;
  };
  // 0, 1, 2 and so on, as int64.
  struct Positions {
    bool operator==(const Positions&) const = default;
  };
  // Its inputs are broadcast.
  struct Element {
    ElementOp op;
    bool operator==(const Element&) const = default;
  };
  struct View {
    IndexMap map;
    bool operator==(const View&) const = default;
  };
  // Its input's elements in the same order.
  struct Reshape {
    bool operator==(const Reshape&) const = default;
  };
  struct Reduce {
    Reduction::Op op;
    uint32_t axes = 0;  // A bit for each.
    bool last_index = false;
    bool operator==(const Reduce&) const = default;
  };
  // Of two inputs with at least two dimensions. A third is a bias for each column.
  struct Product {
    double alpha = 1;
    bool operator==(const Product&) const = default;
  };

  // A whole model, which has no elements of its own.
  struct ModelCall {
    int32_t index = 0;  // Among the graph's.
    bool operator==(const ModelCall&) const = default;
  };
  // One of the outputs of its input, which is a ModelCall.
  struct Result {
    int32_t index = 0;
    bool operator==(const Result&) const = default;
  };

  // A kernel as a form reads its inputs whole and dense. kernel_work.cc has its cost.
  // A list of tensors, which are its inputs. Only the ops on sequences read it, so it is never run.
  struct Sequence {
    bool operator==(const Sequence&) const = default;
  };

  using Form =
      std::variant<Source, Literal, Positions, Element, View, Reshape, Reduce, Product, ConvKernel,
                   PoolKernel, GatherKernel, ConcatKernel, RandomUniformKernel, ScanKernel,
                   SortKernel, ScatterKernel, AttentionKernel, ModelCall, Result, Sequence>;

  Form form;
  TensorType type;
  absl::InlinedVector<int32_t, 4> inputs;
  int32_t node = 0;  // The first that asked for it.
  int32_t pin_class = 0;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&form);
  }
  // The value of a literal, or of a constant with one element.
  std::optional<Number> Scalar() const;
};

// Holds one job's expressions, each after its inputs. Asking twice for the same one, within a pin
// class, gives the first: that is how duplicates merge.
class Expressions {
 public:
  // With `unfused`, each node is a pin class of its own.
  Expressions(const Graph& graph, bool unfused);
  Expressions(const Expressions&) = delete;

  // What is added from now on belongs to this node.
  void Begin(int32_t node);
  int32_t Add(Expression expression);
  // What is added from now on merges with nothing that was added before.
  void BeginRewriting();

  // So that ops can be written as formulas, a result that is too large does not fail at once. It
  // gets a harmless shape, and this reports the first such error.
  const absl::Status& status() const { return status_; }
  void Fail(const absl::Status& cause) { status_.Update(cause); }

  // Whether `reader` alone needs the expression, so that the current node may take over its work.
  bool OnlyReadBy(int32_t id, int32_t reader) const;
  // Notes that the current node has done so.
  void Absorb(int32_t id) { absorber_[all_[id].node] = node_; }
  int32_t AbsorberOf(int32_t node) const { return absorber_[node]; }

  // References stay valid.
  const Expression& operator[](int32_t id) const { return all_[id]; }
  int32_t size() const { return static_cast<int32_t>(all_.size()); }
  const Graph& graph() const { return graph_; }
  int32_t node() const { return node_; }

 private:
  struct ByContent {
    const std::deque<Expression>* all;
    size_t operator()(int32_t id) const;
    bool operator()(int32_t a, int32_t b) const;
  };

  const Graph& graph_;
  const bool unfused_;
  std::deque<Expression> all_;
  absl::flat_hash_set<int32_t, ByContent, ByContent> distinct_;
  std::vector<int32_t> absorber_;
  size_t rewritten_ = 0;  // How many were there when rewriting began.
  int32_t node_ = 0;
  int32_t pin_class_ = 0;
  absl::Status status_;
};

}  // namespace gpuyard::server
