// Multiplies two constants on each of two GPUs, and sums the products on the CPU.
#include <gpuyard/gpuyard.h>

#include <iostream>

namespace gy = gpuyard;

int Fail(const absl::Status& error) {
  std::cerr << error.message() << "\n";
  return 1;
}

int main() {
  std::vector<gy::Node> towers;
  for (const char* gpu : {"/device:GPU:0", "/device:GPU:1"}) {
    const gy::DeviceScope on(gpu);
    const gy::Node a = gy::Constant(gy::Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6}));
    const gy::Node b = gy::Constant(gy::Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6}));
    towers.push_back(gy::MatMul(a, b));
  }
  const gy::DeviceScope on("/cpu:0");
  const gy::Graph graph = {{"sum", gy::AddN(towers)}};

  // The server at $GPUYARD_ADDRESS, or at the default address.
  const absl::StatusOr<gy::Pool> pool = gy::Pool::Connect();
  if (!pool.ok()) return Fail(pool.status());
  const absl::StatusOr<gy::Result> result = pool->Run(graph);
  if (!result.ok()) return Fail(result.status());
  std::cout << result->placement << result->outputs.at("sum") << "\n";
}
