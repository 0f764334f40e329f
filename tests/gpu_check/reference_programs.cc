// The two reference programs, and copies to, from and between GPUs.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/status_macros.h"
#include "common/text.h"
#include "tests/gpu_check/check.h"

namespace gpuyard {
namespace {

// matrix^power times a fixed vector, in float64.
std::vector<double> Apply(const Tensor& matrix, int power) {
  const int64_t size = matrix.shape()[0];
  const std::span<const float> values = matrix.values<float>();
  std::vector<double> vector(size);
  for (int64_t i = 0; i < size; ++i) vector[i] = 1.5 + std::sin(i);
  for (int step = 0; step < power; ++step) {
    std::vector<double> next(size);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j < size; ++j) next[i] += values[i * size + j] * vector[j];
    }
    vector = std::move(next);
  }
  return vector;
}

Node Power(const std::string& name, std::string_view device) {
  const DeviceScope scope(device);
  const Node matrix = Input(name, DType::kFloat32);
  Node power = matrix;
  for (int i = 0; i < 10; ++i) power = MatMul(matrix, power);
  return power;
}

Graph SumOnCpu(const std::vector<Node>& terms) {
  const DeviceScope scope("/cpu:0");
  return {{"sum", Sum(terms)}};
}

class ReferencePrograms {
 public:
  explicit ReferencePrograms(int64_t size)
      : size_(size),
        a_(RandomTensor({size, size}, 1, /*low=*/0)),
        b_(RandomTensor({size, size}, 2, /*low=*/0)) {
    expected_ = Apply(a_, 11);
    std::ranges::transform(expected_, Apply(b_, 11), expected_.begin(), std::plus());
  }

  static absl::StatusOr<std::string> TwoTowers(const Pool& pool) {
    std::vector<Node> products;
    for (const char* device : {"/gpu:0", "/gpu:1"}) {
      const DeviceScope scope(device);
      products.push_back(MatMul(Constant(Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6})),
                                Constant(Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6}))));
    }
    ASSIGN_OR_RETURN(const PreparedGraph step, pool.Prepare(SumOnCpu(products)));
    const auto run = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Result result, step.Run());
      if (std::ranges::equal(result.outputs.at("sum").values<float>(),
                             std::array{44, 56, 98, 128})) {
        return absl::OkStatus();
      }
      return absl::InternalError("wrong sum");
    };
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(200, run));
    return SecondsText(seconds);
  }

  absl::StatusOr<std::string> MatrixPowers(const Pool& pool, std::string_view first,
                                           std::string_view second, size_t gpus) const {
    const Graph graph = SumOnCpu({Power("A", first), Power("B", second)});
    absl::StatusOr<Result> result;
    const auto run = [&] { return (result = pool.Run(graph, {{"A", a_}, {"B", b_}})).status(); };
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(1, run));
    std::set<std::string> used;
    for (const Placement& entry : result->placement) {
      if (entry.op == "MatMul") used.insert(entry.device);
    }
    if (used.size() != gpus)
      return absl::InternalError(absl::StrFormat("%d GPUs used", used.size()));
    const std::vector<double> found = Apply(result->outputs.at("sum"), 1);
    double worst = 0;
    for (int64_t i = 0; i < size_; ++i) {
      const double error = std::abs(found[i] / expected_[i] - 1);
      if (!(error < 1e-4))
        return absl::InternalError(absl::StrFormat("row %d is off by %g", i, error));
      worst = std::max(worst, error);
    }
    return absl::StrFormat("%s, relative error %.1e", SecondsText(seconds), worst);
  }

  absl::StatusOr<std::string> Copies(const Pool& pool) const {
    absl::StatusOr<ResidentTensor> resident;
    absl::StatusOr<Tensor> back;
    const auto upload = [&] { return (resident = pool.Put(a_, {.device = "/gpu:0"})).status(); };
    ASSIGN_OR_RETURN(const double up, MedianSeconds(5, upload));
    ASSIGN_OR_RETURN(const double down,
                     MedianSeconds(5, [&] { return (back = resident->Download()).status(); }));
    if (!std::ranges::equal(back->bytes(), a_.bytes())) return absl::InternalError("bytes changed");
    return absl::StrFormat("%.1f GB/s up, %.1f GB/s down", MatrixBytes() / up / 1e9,
                           MatrixBytes() / down / 1e9);
  }

  // From the first GPU to the second. It must be direct if they are peers.
  absl::StatusOr<std::string> CopyBetweenGpus(const Pool& pool) const {
    ASSIGN_OR_RETURN(const DeviceList gpus, pool.Devices("GPU"));
    ASSIGN_OR_RETURN(const ResidentTensor source, pool.Put(a_, {.device = "/gpu:0"}));
    const Graph graph = [] {
      const DeviceScope scope("/gpu:1");
      return Graph{{"moved", Identity(Input("x", DType::kFloat32))}};
    }();
    absl::StatusOr<Result> result;
    const auto run = [&] {
      return (result = pool.Run(graph, {{"x", source}}, {.keep = {{"moved"}}})).status();
    };
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(5, run));
    ASSIGN_OR_RETURN(const Tensor back, result->kept.at("moved").Download());
    if (!std::ranges::equal(back.bytes(), a_.bytes())) return absl::InternalError("bytes changed");
    const bool direct = result->copies.size() == 1;
    if (!direct && std::ranges::count(gpus.devices[1].peers, gpus.devices[0].name) > 0) {
      return absl::InternalError("the driver refused CUDA IPC, so it went through the host");
    }
    return absl::StrFormat("%.1f GB/s, %s", MatrixBytes() / seconds / 1e9,
                           direct ? "direct" : "through the host, as they are not peers");
  }

 private:
  double MatrixBytes() const { return static_cast<double>(a_.bytes().size()); }

  int64_t size_;
  Tensor a_;
  Tensor b_;
  std::vector<double> expected_;
};

}  // namespace

std::vector<Check> ReferenceProgramChecks(int64_t size) {
  const auto programs = std::make_shared<ReferencePrograms>(size);
  const auto powers = [programs](const char* first, const char* second, size_t gpus) {
    return [=](const Pool& pool) { return programs->MatrixPowers(pool, first, second, gpus); };
  };
  return {
      {"A, two towers", ReferencePrograms::TwoTowers},
      {"B, both chains on one GPU", powers("/gpu:0", "/gpu:0", 1)},
      {"B, one chain per GPU", powers("/gpu:0", "/gpu:1", 2)},
      {"B, unpinned", powers("", "", 2)},
      {"copies, client to GPU", [programs](const Pool& pool) { return programs->Copies(pool); }},
      {"copies, GPU to GPU",
       [programs](const Pool& pool) { return programs->CopyBetweenGpus(pool); }}};
}

}  // namespace gpuyard
