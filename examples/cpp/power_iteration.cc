// Finds a matrix's largest eigenvalue, with the whole loop on the server.
#include <gpuyard/gpuyard.h>

#include <iostream>

namespace gy = gpuyard;

int Fail(const absl::Status& error) {
  std::cerr << error.message() << "\n";
  return 1;
}

int main() {
  const gy::Node matrix = gy::Input("matrix", gy::DType::kFloat32);
  const gy::Node vector = gy::Input("vector", gy::DType::kFloat32);
  const gy::Node product = gy::MatMul(matrix, vector);
  const gy::Node eigenvalue = gy::Sqrt(gy::ReduceSum(product * product));
  const gy::Node next = product / eigenvalue;
  const gy::Node done = gy::Less(gy::ReduceMax(gy::Abs(next - vector)), 1e-6);

  const absl::StatusOr<gy::Pool> pool = gy::Pool::Connect();
  if (!pool.ok()) return Fail(pool.status());
  const absl::StatusOr<gy::Result> result =
      pool->Run({{"next", next}, {"eigenvalue", eigenvalue}, {"done", done}},
                {{"matrix", gy::Tensor::Of<float>({2, 2}, {2, 1, 1, 3})},
                 {"vector", gy::Tensor::Of<float>({2}, {1, 0})}},
                {.repeat = 1000, .carry = {{"next", "vector"}}, .until = "done"});
  if (!result.ok()) return Fail(result.status());
  std::cout << result->outputs.at("eigenvalue") << " after " << result->iterations
            << " iterations\n";
}
