// Runs the reference programs and benchmarks on this machine's GPUs, through a private server, and
// prints a table. Its one argument is the size of program B's matrices.

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <random>
#include <set>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/gpuyard.h"

namespace gpuyard {
namespace {

// The median of `count` runs, after one that warms up.
absl::StatusOr<double> MedianSeconds(int count, const std::function<absl::Status()>& run) {
  std::vector<double> times;
  for (int i = 0; i <= count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(run());
    if (i > 0) times.push_back(Seconds(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Tensor RandomMatrix(int64_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(size * size);
  for (float& value : values) value = static_cast<float>(random() >> 8) * 0x1p-24F;
  return Tensor::Of<float>({size, size}, values);
}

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

// Each check gives its figures, or says what was wrong.
class Checks {
 public:
  Checks(Pool pool, int64_t size)
      : pool_(std::move(pool)), size_(size), a_(RandomMatrix(size, 1)), b_(RandomMatrix(size, 2)) {
    expected_ = Apply(a_, 11);
    std::ranges::transform(expected_, Apply(b_, 11), expected_.begin(), std::plus());
  }

  absl::StatusOr<std::string> TwoTowers() const {
    std::vector<Node> products;
    for (const char* device : {"/gpu:0", "/gpu:1"}) {
      const DeviceScope scope(device);
      products.push_back(MatMul(Constant(Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6})),
                                Constant(Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6}))));
    }
    ASSIGN_OR_RETURN(const PreparedGraph step, pool_.Prepare(SumOnCpu(products)));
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

  absl::StatusOr<std::string> MatrixPowers(std::string_view first, std::string_view second,
                                           size_t gpus) const {
    const Graph graph = SumOnCpu({Power("A", first), Power("B", second)});
    absl::StatusOr<Result> result;
    const auto run = [&] { return (result = pool_.Run(graph, {{"A", a_}, {"B", b_}})).status(); };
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

  absl::StatusOr<std::string> Copies() const {
    absl::StatusOr<ResidentTensor> resident;
    absl::StatusOr<Tensor> back;
    const auto upload = [&] { return (resident = pool_.Put(a_, {.device = "/gpu:0"})).status(); };
    ASSIGN_OR_RETURN(const double up, MedianSeconds(5, upload));
    ASSIGN_OR_RETURN(const double down,
                     MedianSeconds(5, [&] { return (back = resident->Download()).status(); }));
    if (!std::ranges::equal(back->bytes(), a_.bytes())) return absl::InternalError("bytes changed");
    return absl::StrFormat("%.1f GB/s up, %.1f GB/s down", MatrixBytes() / up / 1e9,
                           MatrixBytes() / down / 1e9);
  }

  absl::StatusOr<std::string> Products() const {
    ASSIGN_OR_RETURN(const double seconds, TimeOnResident(Power("A", "/gpu:0")));
    return absl::StrFormat("%.1f TFLOP/s", 20 * std::pow(size_, 3) / seconds / 1e12);
  }

  absl::StatusOr<std::string> Additions() const {
    constexpr int kCount = 100;
    const Node matrix = Input("A", DType::kFloat32);
    Node sum = matrix;
    for (int i = 0; i < kCount; ++i) sum = sum + matrix;
    ASSIGN_OR_RETURN(const double seconds, TimeOnResident(sum));
    return absl::StrFormat("%.0f GB/s", 3 * kCount * MatrixBytes() / seconds / 1e9);
  }

 private:
  double MatrixBytes() const { return static_cast<double>(a_.bytes().size()); }

  // With its input and its result on the GPU.
  absl::StatusOr<double> TimeOnResident(const Node& node) const {
    ASSIGN_OR_RETURN(const ResidentTensor resident, pool_.Put(a_, {.device = "/gpu:0"}));
    const Graph graph = {{"y", node}};
    return MedianSeconds(3, [&] {
      return pool_.Run(graph, {{"A", resident}}, {.default_device = "/gpu:0", .keep = {{"y"}}})
          .status();
    });
  }

  Pool pool_;
  int64_t size_;
  Tensor a_;
  Tensor b_;
  std::vector<double> expected_;
};

// A single card is split in two, so that the paths between GPUs still run.
absl::StatusOr<Pool> StartServer() {
  size_t count = 0;
  {
    ASSIGN_OR_RETURN(const Pool pool, Pool::Local());
    ASSIGN_OR_RETURN(const DeviceList gpus, pool.Devices("GPU"));
    std::cout << gpus << "\n";
    count = std::ranges::count(gpus.devices, "idle", &Device::state);
  }
  if (count == 0) return absl::FailedPreconditionError("there is no usable GPU");
  return Pool::Local({.split_gpus = count == 1 ? 2 : 1});
}

absl::Status CheckGpus(int64_t size) {
  ASSIGN_OR_RETURN(const Pool pool, StartServer());
  ASSIGN_OR_RETURN(const DeviceList gpus, pool.Devices("GPU"));
  const std::string& model = gpus.devices[0].model;
  const bool is_real = !model.starts_with("Stand-in");
  std::cout << absl::StrFormat("%s, N = %d%s\n", model, size,
                               is_real ? "" : "; not a real GPU, so no figures are shown");
  const Checks checks(pool, size);
  bool passed = true;
  const auto report = [&](std::string_view name, const absl::StatusOr<std::string>& figures) {
    passed = passed && figures.ok();
    std::string detail(figures.status().message());
    if (figures.ok() && is_real) detail = *figures;
    std::cout << absl::StrFormat("%-28s %-6s %s\n", name, figures.ok() ? "ok" : "FAILED", detail)
              << std::flush;
  };
  report("A, two towers", checks.TwoTowers());
  report("B, both chains on one GPU", checks.MatrixPowers("/gpu:0", "/gpu:0", 1));
  report("B, one chain per GPU", checks.MatrixPowers("/gpu:0", "/gpu:1", 2));
  report("B, unpinned", checks.MatrixPowers("", "", 2));
  report("copies, client to GPU", checks.Copies());
  report("float32 products", checks.Products());
  report("additions", checks.Additions());
  return passed ? absl::OkStatus() : absl::InternalError("a check failed");
}

}  // namespace
}  // namespace gpuyard

int main(int argc, char** argv) {
  int64_t size = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &size) || size < 1) {
    std::cerr << "usage: gpu_check SIZE\n";
    return 2;
  }
  const absl::Status status = gpuyard::CheckGpus(size);
  if (!status.ok()) std::cerr << "gpu_check: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
