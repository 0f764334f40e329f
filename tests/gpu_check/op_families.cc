// Runs each family of ops on the GPU and on the CPU, and compares the results.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "tests/gpu_check/check.h"

namespace gpuyard {
namespace {

// The random inputs of a family's graph.
class Samples {
 public:
  const Inputs& values() const { return values_; }

  Node Add(const Shape& shape, DType dtype = DType::kFloat32) {
    const std::string name = absl::StrFormat("x%d", values_.size());
    values_.emplace(name, RandomTensor(shape, values_.size()));
    const Node input = Input(name, DType::kFloat32, shape);
    return dtype == DType::kFloat32 ? input : Cast(input, dtype);
  }

 private:
  Inputs values_;
};

struct Family {
  const char* name;
  // As a share of each result's largest magnitude.
  double tolerance;
  std::vector<Node> (*results)(Samples&);
};

std::vector<Node> Elementwise(Samples& samples) {
  const Node x = samples.Add({67, 132});
  const Node y = samples.Add({132});
  const Node positive = Abs(x) + 0.5;
  return {Gelu(x * y) + Sigmoid(x) * Tanh(y) - Softplus(x) + Elu(x) + Sin(x) * Cos(y),
          Where(Less(x, y), Log(positive), Pow(positive, y)) + Sqrt(positive) + Round(x * 8)};
}

std::vector<Node> IntegerOps(Samples& samples) {
  const Node x = Cast(samples.Add({67, 131}) * 1000, DType::kInt32);
  const Node y = Cast(samples.Add({67, 1}) * 5 + 7, DType::kInt32);
  return {Cast(x / y + Mod(x, y), DType::kInt8) * 3, ReduceSum(Cast(x, DType::kInt64), {0})};
}

std::vector<Node> Reductions(Samples& samples) {
  const Node x = samples.Add({301, 523});
  return {ReduceSum(x * x), ReduceMean(x, {0}), ReduceMax(x, {1}), ArgMin(x, 1)};
}

std::vector<Node> Normalizations(Samples& samples) {
  const Node x = samples.Add({5, 12, 132});
  const Node row = samples.Add({132});
  const Node channel = samples.Add({12});
  return {Softmax(x), LayerNormalization(x, row, row),
          BatchNormalization(x, channel, channel, channel, Abs(channel) + 1)};
}

template <DType kDType>
std::vector<Node> Products(Samples& samples) {
  const Node a = samples.Add({3, 40, 72}, kDType);
  const Node b = samples.Add({56, 72}, kDType);
  return {MatMul(a, Transpose(b)) + samples.Add({56}, kDType), Einsum("bij,bkj->bik", {a, a})};
}

template <DType kDType>
std::vector<Node> Convolutions(Samples& samples) {
  const Node x = samples.Add({2, 8, 19, 23}, kDType);
  return {Conv(x, samples.Add({16, 4, 3, 3}, kDType), samples.Add({16}, kDType),
               {.strides = {2, 1}, .dilations = {1, 2}, .pads = {1, 0, 1, 2}, .group = 2}),
          Conv(x, samples.Add({12, 8, 1, 1}, kDType)),
          Conv(x, samples.Add({8, 1, 3, 3}, kDType), {}, {.group = 8})};
}

std::vector<Node> Pools(Samples& samples) {
  const Node x = samples.Add({2, 3, 19, 23});
  const PoolOptions window = {.kernel_shape = {3, 2}, .strides = {2, 2}, .pads = {1, 0, 1, 1}};
  const Node largest = MaxPool(x, window);
  return {largest, largest.output(1), AveragePool(x, window), GlobalAveragePool(x)};
}

std::vector<Node> Shapes(Samples& samples) {
  const Node x = samples.Add({3, 67, 131});
  const Node rows = Cast(samples.Add({50}) * 67, DType::kInt64);
  return {Transpose(x, {2, 0, 1}), Gather(x, rows, 1), Pad(x, {0, 2, 1, 0, 1, 3}),
          Concat({x, Slice(x, {.starts = {60}, .ends = {3}, .axes = {1}, .steps = {-2}})}, 1)};
}

std::vector<Node> RandomNumbers(Samples& /*samples*/) {
  return {RandomUniform({1001}, {.seed = 1}), RandomNormal({1001}, {.seed = 2})};
}

absl::StatusOr<double> LargestError(const Tensor& found, const Tensor& expected) {
  if (found.type() != expected.type()) return absl::InternalError("a result has the wrong type");
  if (found.dtype() != DType::kFloat32) {
    if (std::ranges::equal(found.bytes(), expected.bytes())) return 0;
    return absl::InternalError("integers differ");
  }
  double error = 0;
  double scale = 0;
  for (int64_t i = 0; i < ElementCount(found.shape()); ++i) {
    const double wanted = expected.values<float>()[i];
    const double difference = std::abs(found.values<float>()[i] - wanted);
    if (std::isnan(difference)) return absl::InternalError("a result is NaN");
    error = std::max(error, difference);
    scale = std::max(scale, std::abs(wanted));
  }
  return error / scale;
}

absl::StatusOr<std::string> Compare(const Pool& pool, const Family& family) {
  Samples samples;
  std::vector<Graph::Output> outputs;
  for (const Node& node : family.results(samples)) {
    outputs.emplace_back(absl::StrFormat("result%d", outputs.size()),
                         DTypeSize(node.dtype()) == 2 ? Cast(node, DType::kFloat32) : node);
  }
  const Graph graph(outputs);
  ASSIGN_OR_RETURN(const Result gpu,
                   pool.Run(graph, samples.values(), {.default_device = "/gpu:0"}));
  ASSIGN_OR_RETURN(const Result cpu,
                   pool.Run(graph, samples.values(), {.default_device = "/cpu:0"}));
  for (const Placement& entry : gpu.placement) {
    if (entry.op != "Input" && !entry.device.empty() && entry.device != "/device:GPU:0") {
      return absl::InternalError(absl::StrFormat("%s ran on %s", entry.node, entry.device));
    }
  }
  double worst = 0;
  for (const auto& [name, expected] : cpu.outputs) {
    ASSIGN_OR_RETURN(const double error, LargestError(gpu.outputs.at(name), expected));
    if (!(error <= family.tolerance)) {
      return absl::InternalError(absl::StrFormat("%s is off by %g", name, error));
    }
    worst = std::max(worst, error);
  }
  return absl::StrFormat("within %.1e of the CPU", worst);
}

}  // namespace

std::vector<Check> OpFamilyChecks() {
  std::vector<Check> checks;
  for (const Family& family :
       std::initializer_list<Family>{{"elementwise ops", 1e-5, Elementwise},
                                     {"integer ops", 0, IntegerOps},
                                     {"reductions", 1e-5, Reductions},
                                     {"normalizations", 1e-5, Normalizations},
                                     {"float32 products", 1e-5, Products<DType::kFloat32>},
                                     {"float16 products", 4e-3, Products<DType::kFloat16>},
                                     {"bfloat16 products", 3e-2, Products<DType::kBFloat16>},
                                     {"float32 convolutions", 1e-5, Convolutions<DType::kFloat32>},
                                     {"float16 convolutions", 4e-3, Convolutions<DType::kFloat16>},
                                     {"pools", 1e-5, Pools},
                                     {"shape ops", 0, Shapes},
                                     {"random numbers", 1e-5, RandomNumbers}}) {
    checks.push_back({family.name, [family](const Pool& pool) { return Compare(pool, family); }});
  }
  return checks;
}

}  // namespace gpuyard
