// The other tests would pass on a card whose fast paths had all been turned off.
#include <absl/cleanup/cleanup.h>

#include <filesystem>

#include "server/base/verdicts.h"
#include "server/worker/cuda/cuda_backend.h"
#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

TEST_P(Conformance, NoFastPathIsTurnedOff) {
  if (!GeneratesCode()) return;
  std::string folder = std::filesystem::temp_directory_path() / "gpuyard-verdicts-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  backend_.reset();
  backend_ = Must(CreateCudaBackend(folder));
  const WindowAxis axis = {.input = 8, .output = 6, .taps = 3};
  const AttentionKernel::Rows rows = {.batch_strides = {0}, .row_stride = 32};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    Must(backend_->Compile(AttentionKernel{dtype, {1}, 8, 8, 32, 32, rows, rows, rows, rows}));
    Must(backend_->Compile(ConvKernel{
        dtype, 1, 8, 8, 1, {WindowAxis(), axis, axis}, true, dtype == DType::kFloat32, true}));
  }
  std::byte* const memory = Allocate(2 * kBufferAlignment);
  Must(backend_->recorder()->Record([&] {
    Queue(CopyKernel{.bytes = kBufferAlignment}, {memory}, memory + kBufferAlignment);
    return absl::OkStatus();
  }));
  const std::vector<Verdict> verdicts = ListVerdicts(folder);
  EXPECT_FALSE(verdicts.empty());
  for (const Verdict& verdict : verdicts) {
    EXPECT_EQ(verdict.fault, "") << verdict.subject;
    std::cout << "Checked: " << verdict.subject << "\n";
  }
}

TEST_P(Conformance, AReplayReadsNewDataAndReportsFaults) {
  Recorder* const recorder = backend_->recorder();
  if (recorder == nullptr) return;
  constexpr DType kInt = DType::kInt32;
  const CompiledKernel divide =
      Must(backend_->Compile(MapKernel{.shape = {1},
                                       .inputs = {{kInt, 0, 0, {1}}, {kInt, 0, 1, {1}}},
                                       .program = {{ElementOp::kDiv, kInt, 0, 1}}}));
  std::byte* const operands = Upload(Bytes(8, std::byte{1}));
  std::byte* const quotient = Upload(Bytes(4));
  const auto launch = [&] { return divide({.inputs = {&operands, 1}, .output = quotient}); };
  ASSERT_TRUE(launch().ok());
  Wait();
  const Replay replay = Must(recorder->Record(launch));
  for (const int32_t divisor : {7, 0, 6, 0, 3}) {
    std::array<int32_t, 2> values = {42, divisor};
    Queue(CopyKernel{CopyKernel::Direction::kUpload, sizeof values},
          {reinterpret_cast<std::byte*>(values.data())}, operands);
    ASSERT_TRUE(replay().ok());
    const Bytes found = Download(quotient, 4);
    EXPECT_EQ(backend_->TakeDataFault().has_value(), divisor == 0);
    EXPECT_TRUE(divisor == 0 || found[0] == static_cast<std::byte>(42 / divisor));
  }
}

}  // namespace
}  // namespace gpuyard::server
