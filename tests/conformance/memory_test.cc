// Allocation, copies, Gather and Concat.

#include <thread>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

TEST_P(Conformance, CopiesOfAnySizeCrossLanesAndThreads) {
  for (const int64_t count : {1, 255, 4097, (2 << 20) + 3}) {
    const Bytes bytes = RandomBits(DType::kFloat32, count, 3).bytes;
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
  const Bytes bytes = Array(DType::kFloat32, {1, 2, 3}).bytes;
  std::byte* first = Upload(bytes);
  std::byte* second = Upload(Bytes(bytes.size()));
  Bytes host(bytes.size());
  Queue(CopyKernel{CopyKernel::Direction::kDownload, 12}, {first}, host.data());
  Queue(CopyKernel{CopyKernel::Direction::kUpload, 12}, {host.data()}, second);
  EXPECT_EQ(Download(second, 12), bytes);
}

TEST_P(Conformance, RunningOutOfMemoryIsNotFatal) {
  EXPECT_TRUE(absl::IsResourceExhausted(backend_->Allocate(int64_t{1} << 50).status()));
  const Array data(DType::kInt32, {7});
  EXPECT_TRUE(Matches(Run(CopyKernel{.bytes = 4}, {data}, DType::kInt32, 1), {7}));
}

TEST_P(Conformance, GatherTakesRowsOfAnyWidth) {
  const std::vector<GatherKernel> cases = {
      {DType::kInt64, 1, 1, 1, 1},      {DType::kInt64, 3, 7, 11, 3},
      {DType::kInt32, 2, 50, 33, 2},    {DType::kInt32, 5, 9, 4, 4},
      {DType::kInt64, 4, 300, 9001, 8}, {DType::kInt64, 1, 5, 3, 48},
      {DType::kInt32, 2, 3, 2, 300004}};
  for (const GatherKernel& kernel : cases) {
    const auto [index_dtype, outer, length, count, row_bytes, node] = kernel;
    const Array data = RandomBits(DType::kUInt8, outer * length * row_bytes, 1);
    const Array indices = RandomArray(index_dtype, count, 2, -length, length - 1);
    Bytes expected;
    for (int64_t i = 0; i < outer * count; ++i) {
      const int64_t index = (static_cast<int64_t>(indices[i % count]) + length) % length;
      const auto row = data.bytes.begin() + (i / count * length + index) * row_bytes;
      expected.insert(expected.end(), row, row + row_bytes);
    }
    EXPECT_TRUE(Run(kernel, {data, indices}, DType::kUInt8, std::ssize(expected)).bytes == expected)
        << row_bytes;
  }
}

TEST_P(Conformance, ConcatJoinsAnyNumberOfInputs) {
  std::vector<int64_t> many(700, 4);
  many[333] = 12;
  const std::vector<ConcatKernel> cases = {{1, {5}},        {1, {3, 1, 600001}}, {7, {1, 2, 3}},
                                           {30001, {4, 8}}, {3, {64, 16, 4096}}, {2, many}};
  for (const ConcatKernel& kernel : cases) {
    std::vector<Array> inputs;
    inputs.reserve(kernel.row_bytes.size());
    for (const int64_t bytes : kernel.row_bytes) {
      inputs.push_back(RandomBits(DType::kUInt8, kernel.outer * bytes, inputs.size()));
    }
    Bytes expected;
    for (int64_t row = 0; row < kernel.outer; ++row) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto first = inputs[i].bytes.begin() + row * kernel.row_bytes[i];
        expected.insert(expected.end(), first, first + kernel.row_bytes[i]);
      }
    }
    EXPECT_TRUE(Run(kernel, inputs, DType::kUInt8, std::ssize(expected)).bytes == expected)
        << kernel.outer << " rows of " << inputs.size();
  }
}

}  // namespace
}  // namespace gpuyard::server
