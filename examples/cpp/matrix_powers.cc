// Computes A^11 + B^11 on one GPU, on two, and unpinned. Usage: matrix_powers [N]
#include <gpuyard/gpuyard.h>

#include <iostream>

namespace gy = gpuyard;

gy::Node Power(const std::string& name, const std::string& device) {
  const gy::DeviceScope on(device);
  const gy::Node matrix = gy::Input(name, gy::DType::kFloat32);
  gy::Node power = matrix;
  for (int i = 0; i < 10; ++i) power = gy::MatMul(matrix, power);
  return power;
}

template <typename T>
T OrExit(absl::StatusOr<T> outcome) {
  if (outcome.ok()) return *std::move(outcome);
  std::cerr << outcome.status().message() << "\n";
  std::exit(1);
}

int main(int argc, char** argv) {
  const int64_t n = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 1024;
  const gy::Pool pool = OrExit(gy::Pool::Connect());
  const gy::Result random = OrExit(pool.Run({{"A", gy::RandomUniform({n, n}, {.seed = 1})},
                                             {"B", gy::RandomUniform({n, n}, {.seed = 2})}}));
  const gy::Inputs inputs(random.outputs.begin(), random.outputs.end());

  for (const auto& [form, first, second] : {std::tuple("one GPU", "/gpu:0", "/gpu:0"),
                                            {"two GPUs", "/gpu:0", "/gpu:1"},
                                            {"unpinned", "", ""}}) {
    const gy::DeviceScope on("/cpu:0");
    const gy::Node sum = Power("A", first) + Power("B", second);
    const gy::Result result = OrExit(pool.Run({{"sum", sum}}, inputs));
    std::cout << form << ": " << result.run_seconds << " s\n" << result.outputs.at("sum") << "\n";
  }
}
