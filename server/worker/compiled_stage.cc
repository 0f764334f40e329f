#include "server/worker/compiled_stage.h"

#include <algorithm>
#include <set>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// A replay costs about as much as a few launches.
constexpr int32_t kFewestRecordedSteps = 4;
constexpr size_t kMostRecordedSteps = 16384;
constexpr size_t kMostRecordings = 256;

}  // namespace

void CompiledStage::Recordings::Trim() {
  size_t weight = 0;
  size_t count = 0;
  std::erase_if(entries_, [&](const Entry& entry) {
    weight += entry.weight;
    return ++count > kMostRecordings || weight > kMostRecordedSteps;
  });
}

CompiledStage::CompiledStage(Backend& backend, Lane lane,
                             std::shared_ptr<const std::vector<Step>> steps, Recordings* recordings)
    : backend_(backend), lane_(lane), steps_(std::move(steps)), recordings_(recordings) {
  if (recordings != nullptr && lane == Lane::kCompute && backend.recorder() != nullptr &&
      steps_->size() <= kMostRecordedSteps) {
    FindRecordableRuns();
  }
}

CompiledStage::~CompiledStage() {
  if (recordable_.empty()) return;
  std::erase_if(recordings_->entries_, [this](const auto& entry) { return entry.stage == this; });
}

void CompiledStage::FindRecordableRuns() {
  const auto count = static_cast<int32_t>(steps_->size());
  for (int32_t first = 0, end = 0; end <= count; ++end) {
    if (end < count && backend_.recorder()->CanRecord(*steps()[end].kernel)) continue;
    if (end - first >= kFewestRecordedSteps) recordable_.push_back({first, end});
    first = end + 1;
  }
  std::set<int32_t> slots;
  for (const Range range : recordable_) {
    for (const Step& step : std::span(steps()).subspan(range.first, range.end - range.first)) {
      slots.insert(step.output.slot);
      for (const Address& input : step.inputs) slots.insert(input.slot);
    }
  }
  recorded_slots_.assign(slots.begin(), slots.end());
}

absl::Status CompiledStage::Prepare(const RunStage& run, std::span<std::byte* const> slots,
                                    int32_t& step) {
  while (kernels_.size() < steps_->size()) {
    step = static_cast<int32_t>(kernels_.size());
    const Kernel& kernel = *steps()[step].kernel;
    CompiledKernel& compiled = compiled_[&kernel];
    if (compiled == nullptr) {
      ASSIGN_OR_RETURN(compiled, backend_.Compile(kernel));
    }
    kernels_.push_back(&compiled);
  }
  replays_ = {};
  return recordable_.empty() ? absl::OkStatus() : FindRecording(run, slots);
}

absl::Status CompiledStage::FindRecording(const RunStage& run, std::span<std::byte* const> slots) {
  std::vector<int64_t> memory;
  memory.reserve(2 * recorded_slots_.size());
  for (const int32_t slot : recorded_slots_) {
    const Binding& binding = run.bindings[slot];
    memory.insert(memory.end(), {static_cast<int64_t>(binding.slab), binding.offset});
  }
  std::list<Recordings::Entry>& entries = recordings_->entries_;
  const auto found = std::ranges::find_if(
      entries, [&](const auto& entry) { return entry.stage == this && entry.memory == memory; });
  if (found == entries.end()) {
    entries.push_front({this, std::move(memory)});
    recordings_->Trim();
    return absl::OkStatus();
  }
  entries.splice(entries.begin(), entries, found);
  // A kernel's first launch may wait or allocate, so that one cannot be recorded.
  if (!found->recorded && has_run_) {
    found->recorded = true;
    found->weight = steps_->size();
    recordings_->Trim();
    for (const Range range : recordable_) {
      int32_t step = 0;
      absl::StatusOr<Replay> replay =
          backend_.recorder()->Record([&] { return QueueSteps(range, run, slots, step); });
      found->replays.push_back(replay.value_or(nullptr));
      if (absl::IsAborted(replay.status())) return replay.status();
    }
  }
  replays_ = found->replays;
  return absl::OkStatus();
}

absl::Status CompiledStage::Queue(const RunStage& run, std::span<std::byte* const> slots,
                                  int32_t& step) {
  int32_t next = 0;
  for (size_t i = 0; i < replays_.size(); ++i) {
    if (replays_[i] == nullptr) continue;
    RETURN_IF_ERROR(QueueSteps({next, recordable_[i].first}, run, slots, step));
    next = recordable_[i].end;
    step = next - 1;
    RETURN_IF_ERROR(replays_[i]());
  }
  RETURN_IF_ERROR(QueueSteps({next, static_cast<int32_t>(steps_->size())}, run, slots, step));
  has_run_ = true;
  return absl::OkStatus();
}

absl::Status CompiledStage::QueueSteps(Range range, const RunStage& run,
                                       std::span<std::byte* const> slots, int32_t& step) {
  for (int32_t i = range.first; i < range.end; ++i) {
    step = i;
    const Step& it = steps()[i];
    inputs_.clear();
    for (const Address& input : it.inputs) inputs_.push_back(slots[input.slot] + input.offset);
    std::byte* const output = slots[it.output.slot] + it.output.offset;
    RETURN_IF_ERROR((*kernels_[i])({lane_, inputs_, output, run.nonce, run.iteration}));
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
