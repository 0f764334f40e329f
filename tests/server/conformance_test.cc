// One list of cases that every back end must pass, against plain loops in long double.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "server/worker/cpu/cpu_backend.h"
#include "server/worker/cuda/cuda_backend.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

using Bytes = std::vector<std::byte>;

template <typename T>
Bytes ToBytes(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

template <typename T>
std::vector<T> FromBytes(const Bytes& bytes) {
  const auto* first = reinterpret_cast<const T*>(bytes.data());
  return {first, first + bytes.size() / sizeof(T)};
}

template <typename T>
std::vector<T> RandomValues(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<T> values(ElementCount(shape));
  for (T& value : values) value = std::uniform_real_distribution<T>(-2, 2)(random);
  return values;
}

// Where element `index` of `result` comes from in an operand that is broadcast to it.
int64_t Broadcast(const Shape& operand, const Shape& result, int64_t index) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t i = 1; i <= operand.size(); ++i) {
    const int64_t size = operand[operand.size() - i];
    source += index % result[result.size() - i] % size * stride;
    index /= result[result.size() - i];
    stride *= size;
  }
  return source;
}

Task TaskFor(const std::string& op, const std::vector<TensorType>& types,
             AttributeMap attributes = {}) {
  TestGraph graph;
  std::vector<std::string> inputs;
  inputs.reserve(types.size());
  for (const TensorType& type : types) inputs.push_back(graph.Input(type));
  return graph.Build({graph.Add(op, inputs, "", std::move(attributes))})->tasks.back();
}

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kGuardBytes = 2 * kBufferAlignment;
  static constexpr std::byte kGuard{0xA5};

  void SetUp() override {
    if (GetParam() == "cpu") {
      backend_ = CreateCpuBackend();
      return;
    }
    // Tests leave a developer's GPU alone unless they are told to use it.
    if (std::getenv("GPUYARD_TEST_CUDA") == nullptr) GTEST_SKIP() << "GPUYARD_TEST_CUDA is not set";
    backend_ = Must(CreateCudaBackend(""));
  }

  void TearDown() override {
    for (const auto& [memory, bytes] : allocations_) backend_->Free(memory, bytes);
  }

  void Queue(const Kernel& kernel, const std::vector<std::byte*>& inputs, std::byte* output,
             Lane lane = Lane::kCompute, uint64_t nonce = 0) {
    const absl::Status status = Must(backend_->Compile(kernel))({lane, inputs, output, nonce});
    ASSERT_TRUE(status.ok()) << status;
  }

  void Wait(Lane lane = Lane::kCompute) {
    const absl::Status status = backend_->Wait(lane);
    ASSERT_TRUE(status.ok()) << status;
  }

  // A device buffer with these contents, between two guards.
  std::byte* Upload(const Bytes& contents, Lane lane = Lane::kCompute) {
    Bytes guarded(contents.size() + 2 * kGuardBytes, kGuard);
    std::ranges::copy(contents, guarded.begin() + kGuardBytes);
    std::byte* memory = Must(backend_->Allocate(std::ssize(guarded)));
    allocations_.emplace_back(memory, guarded.size());
    Queue(CopyKernel{CopyKernel::Direction::kUpload, std::ssize(guarded)}, {guarded.data()}, memory,
          lane);
    return memory + kGuardBytes;
  }

  Bytes Download(std::byte* buffer, int64_t bytes, Lane lane = Lane::kCompute) {
    Bytes guarded(bytes + 2 * kGuardBytes);
    Queue(CopyKernel{CopyKernel::Direction::kDownload, std::ssize(guarded)}, {buffer - kGuardBytes},
          guarded.data(), lane);
    Wait(lane);
    EXPECT_EQ(std::count(guarded.begin(), guarded.begin() + kGuardBytes, kGuard), kGuardBytes);
    EXPECT_EQ(std::count(guarded.end() - kGuardBytes, guarded.end(), kGuard), kGuardBytes);
    return {guarded.begin() + kGuardBytes, guarded.end() - kGuardBytes};
  }

  template <typename T>
  std::vector<T> Run(const Task& task, const std::vector<std::vector<T>>& operands,
                     uint64_t nonce = 0) {
    std::vector<std::byte*> inputs;
    inputs.reserve(operands.size());
    for (const std::vector<T>& operand : operands) inputs.push_back(Upload(ToBytes(operand)));
    // All ones is a NaN, which shows a kernel that reads its output or leaves part of it.
    std::byte* output = Upload(Bytes(task.bytes, std::byte{0xFF}));
    Queue(task.kernel, inputs, output, Lane::kCompute, nonce);
    return FromBytes<T>(Download(output, task.bytes));
  }

  template <typename T>
  void CheckProduct(const Shape& a_shape, const Shape& b_shape) {
    SCOPED_TRACE(ShapeText(a_shape) + " x " + ShapeText(b_shape));
    const std::vector<T> a = RandomValues<T>(a_shape, 1);
    const std::vector<T> b = RandomValues<T>(b_shape, 2);
    const std::vector<T> c =
        Run<T>(TaskFor("MatMul", {{DTypeOf<T>(), a_shape}, {DTypeOf<T>(), b_shape}}), {a, b});
    const Shape a_batch(a_shape.begin(), a_shape.end() - 2);
    const Shape b_batch(b_shape.begin(), b_shape.end() - 2);
    const Shape batch = Must(BroadcastShapes(a_batch, b_batch));
    const int64_t m = a_shape.end()[-2];
    const int64_t k = a_shape.back();
    const int64_t n = b_shape.back();
    ASSERT_EQ(std::ssize(c), ElementCount(batch) * m * n);
    for (int64_t i = 0; i < std::ssize(c); ++i) {
      const int64_t row = (Broadcast(a_batch, batch, i / (m * n)) * m + i / n % m) * k;
      const int64_t column = Broadcast(b_batch, batch, i / (m * n)) * k * n + i % n;
      long double sum = 0;
      for (int64_t j = 0; j < k; ++j)
        sum += static_cast<long double>(a[row + j]) * b[column + j * n];
      ASSERT_LE(std::abs(c[i] - sum), 8 * k * std::numeric_limits<T>::epsilon()) << "at " << i;
    }
  }

  template <typename T>
  void CheckElementwise(const std::string& op, const std::vector<Shape>& shapes, T (*apply)(T, T)) {
    SCOPED_TRACE(op + " " + ShapeText(shapes[0]));
    std::vector<TensorType> types;
    std::vector<std::vector<T>> operands;
    for (const Shape& shape : shapes) {
      types.push_back({DTypeOf<T>(), shape});
      operands.push_back(RandomValues<T>(shape, operands.size()));
    }
    const Task task = TaskFor(op, types);
    std::vector<T> expected(ElementCount(task.type.shape));
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const auto at = [&](size_t j) {
        return operands[j][Broadcast(shapes[j], task.type.shape, i)];
      };
      expected[i] = apply(at(0), at(std::min<size_t>(1, shapes.size() - 1)));
      for (size_t j = 2; j < shapes.size(); ++j) expected[i] = apply(expected[i], at(j));
    }
    EXPECT_TRUE(Run<T>(task, operands) == expected);
  }

  std::unique_ptr<Backend> backend_;

 private:
  std::vector<std::pair<std::byte*, int64_t>> allocations_;
};

TEST_P(Conformance, CopiesOfAnySizeCrossLanesAndThreads) {
  for (const int64_t count : {1, 255, 4097, (2 << 20) + 3}) {
    const Bytes bytes = ToBytes(RandomValues<float>({count}, 3));
    std::byte* first = nullptr;
    std::jthread([&] {
      ASSERT_TRUE(backend_->AttachThread().ok());
      first = Upload(bytes, Lane::kUpload);
      Wait(Lane::kUpload);
    }).join();
    std::byte* second = Upload(Bytes(bytes.size()));
    Queue(CopyKernel{.bytes = std::ssize(bytes)}, {first}, second);
    Wait();
    EXPECT_TRUE(Download(second, std::ssize(bytes), Lane::kDownload) == bytes) << count;
  }
}

TEST_P(Conformance, AnUploadSeesTheDownloadBeforeIt) {
  const Bytes bytes = ToBytes<float>({1, 2, 3});
  std::byte* first = Upload(bytes);
  std::byte* second = Upload(Bytes(bytes.size()));
  Bytes host(bytes.size());
  Queue(CopyKernel{CopyKernel::Direction::kDownload, 12}, {first}, host.data());
  Queue(CopyKernel{CopyKernel::Direction::kUpload, 12}, {host.data()}, second);
  EXPECT_EQ(Download(second, 12), bytes);
}

TEST_P(Conformance, Products) {
  const std::vector<std::pair<Shape, Shape>> cases = {{{1, 1}, {1, 1}},
                                                      {{2, 3}, {3, 5}},
                                                      {{3, 0}, {0, 4}},
                                                      {{67, 129}, {129, 35}},
                                                      {{1, 700}, {700, 1}},
                                                      {{300, 1}, {1, 200}},
                                                      {{5, 2, 3}, {5, 3, 4}},
                                                      {{4, 17, 33}, {33, 9}},
                                                      {{17, 33}, {4, 33, 9}},
                                                      {{2, 1, 17, 19}, {3, 19, 11}},
                                                      {{3, 17, 19}, {2, 1, 19, 11}},
                                                      {{2, 3, 1, 7, 9}, {2, 1, 4, 9, 13}},
                                                      {{700, 9, 10}, {700, 10, 11}}};
  for (const auto& [a, b] : cases) {
    CheckProduct<float>(a, b);
    CheckProduct<double>(a, b);
  }
}

TEST_P(Conformance, Float32ProductsDoNotUseTf32) {
  constexpr int64_t kSize = 256;
  const std::vector<float> fine(kSize * kSize, 1 + 0x1p-12F);
  std::vector<float> identity(fine.size());
  for (int64_t i = 0; i < kSize; ++i) identity[i * kSize + i] = 1;
  EXPECT_TRUE(Run<float>(TaskFor("MatMul", {Matrix(kSize), Matrix(kSize)}), {fine, identity}) ==
              fine);
}

TEST_P(Conformance, ElementwiseOpsAreExact) {
  const auto add = [](auto a, auto b) { return a + b; };
  for (const int64_t count : {1, 3, 4, 1025, 200003}) {
    CheckElementwise<float>("Add", {{count}, {count}}, add);
    CheckElementwise<double>("Sub", {{count}, {count}}, [](double a, double b) { return a - b; });
  }
  CheckElementwise<float>("Mul", {{33, 5}, {}}, [](float a, float b) { return a * b; });
  CheckElementwise<float>("Div", {{401, 1}, {1, 403}}, [](float a, float b) { return a / b; });
  CheckElementwise<double>("Neg", {{7, 3}}, [](double a, double) { return -a; });
  CheckElementwise<double>("Add", {{2, 1, 5, 1}, {3, 1, 7}}, add);
  CheckElementwise<float>("Sum", {{6, 5}, {5}, {}, {6, 1}, {6, 5}}, add);
  CheckElementwise<float>("Add",
                          {{2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1},
                           {3, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2}},
                          add);
  CheckElementwise<float>("Sum", std::vector<Shape>(ElementwiseKernel::kMaxInputs, {9}), add);
}

TEST_P(Conformance, SpecialValuesSurvive) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kTiny = std::numeric_limits<float>::denorm_min();
  const TensorType type{DType::kFloat32, {5}};
  const std::vector<float> sums =
      Run<float>(TaskFor("Add", {type, type}),
                 {{NAN, kInfinity, kInfinity, kTiny, -0.0F}, {1, -kInfinity, 1, kTiny, -0.0F}});
  EXPECT_TRUE(std::isnan(sums[0]) && std::isnan(sums[1]));
  EXPECT_EQ(sums[2], kInfinity);
  EXPECT_EQ(sums[3], 2 * kTiny);
  EXPECT_TRUE(std::signbit(sums[4]));
}

TEST_P(Conformance, AnElementwiseOutputMayBeItsLastInput) {
  const TensorType type{DType::kFloat32, {3001}};
  const auto filled = [&](float value) { return ToBytes(std::vector<float>(3001, value)); };
  std::byte* last = Upload(filled(4));
  Queue(TaskFor("Sum", {type, type, type}).kernel, {Upload(filled(1)), Upload(filled(2)), last},
        last);
  EXPECT_TRUE(Download(last, ByteSize(type)) == filled(7));
}

TEST_P(Conformance, Slices) {
  const AttributeMap reversed_columns = {
      {"starts", List({1, -1})}, {"ends", List({3, -100})}, {"steps", List({1, -2})}};
  const auto check = [&]<typename T>(std::vector<T> values) {
    EXPECT_EQ(Run<T>(TaskFor("Slice", {{DTypeOf<T>(), {3, 3}}}, reversed_columns), {values}),
              (std::vector<T>{6, 4, 9, 7}));
  };
  check(std::vector<uint8_t>{1, 2, 3, 4, 5, 6, 7, 8, 9});
  check(std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8, 9});
  check(std::vector<int64_t>{1, 2, 3, 4, 5, 6, 7, 8, 9});
}

Task Uniform(int64_t count, const std::string& dtype, AttributeMap attributes) {
  attributes.insert({{"shape", List({count})}, {"dtype", {dtype}}});
  return TaskFor("RandomUniform", {}, std::move(attributes));
}

// The block of Philox4x32-10 for a key and a counter of zero, as its authors publish it.
TEST_P(Conformance, RandomValuesArePhilox) {
  EXPECT_EQ(Run<float>(Uniform(4, "float32", {{"seed", {0.0}}}), {}),
            (std::vector<float>{0x6627e8p-24, 0xe169c5p-24, 0xbc57acp-24, 0x9b00dbp-24}));
  EXPECT_EQ(Run<double>(Uniform(1, "float64", {{"seed", {0.0}}}), {})[0],
            static_cast<double>(0x6627e8d5e169c58dU >> 11) * 0x1p-53);
}

TEST_P(Conformance, SeededValuesAreTheSameOnEveryDevice) {
  const AttributeMap range = {{"seed", {"-81985529216486895"}}, {"low", {-0.3}}, {"high", {7.7}}};
  for (const std::string dtype : {"float32", "float64"}) {
    const Task task = Uniform(200003, dtype, range);
    Bytes on_cpu(task.bytes);
    ASSERT_TRUE(Must(CreateCpuBackend()->Compile(task.kernel))({.output = on_cpu.data()}).ok());
    std::byte* output = Upload(Bytes(task.bytes));
    Queue(task.kernel, {}, output, Lane::kCompute, 99);
    EXPECT_TRUE(Download(output, task.bytes) == on_cpu) << dtype;
  }
}

TEST_P(Conformance, UnseededValuesFollowTheNonceAndStayBelowHigh) {
  // Only two floats lie in this range, and rounding would often reach the third.
  const Task task = Uniform(1000, "float32", {{"low", {0x1p23}}, {"high", {0x1p23 + 2}}});
  const std::vector<float> values = Run<float>(task, {}, 1);
  EXPECT_EQ(std::ranges::min(values), 0x1p23F);
  EXPECT_EQ(std::ranges::max(values), 0x1p23F + 1);
  EXPECT_NE(values, Run<float>(task, {}, 2));
}

TEST_P(Conformance, RunningOutOfMemoryIsNotFatal) {
  EXPECT_TRUE(absl::IsResourceExhausted(backend_->Allocate(int64_t{1} << 50).status()));
  CheckProduct<float>({2, 3}, {3, 4});
}

INSTANTIATE_TEST_SUITE_P(Backends, Conformance, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace gpuyard::server
