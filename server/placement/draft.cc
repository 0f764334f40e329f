#include "server/placement/draft.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

// Cancellation and other jobs get their turn between stages.
constexpr double kMaxStageSeconds = 0.02;

}  // namespace

DraftWriter::DraftWriter(const Machine& machine)
    : lanes_(machine.devices.size() * kLaneCount), ended_at_barrier_(lanes_.size(), kNone) {
  draft_.lane_count = lanes_.size();
}

int32_t DraftWriter::AddBuffer(int32_t task, int32_t memory, int64_t bytes) {
  draft_.buffers.push_back({.slot = {.memory = memory, .bytes = bytes}, .task = task});
  return static_cast<int32_t>(draft_.buffers.size()) - 1;
}

int32_t DraftWriter::AddWindow(int32_t task, int32_t buffer, int64_t offset, int64_t bytes) {
  const int32_t window = AddBuffer(task, draft_.buffers[buffer].slot.memory, bytes);
  draft_.buffers[window].owner = draft_.OwnerOf(buffer);
  draft_.buffers[window].offset = draft_.buffers[buffer].offset + offset;
  return window;
}

int32_t DraftWriter::Barrier() {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    ended_at_barrier_[lane] = std::max(ended_at_barrier_[lane], lanes_[lane].last_stage);
    lanes_[lane] = {};
  }
  buffers_before_barrier_ = static_cast<int32_t>(draft_.buffers.size());
  return static_cast<int32_t>(draft_.stages.size());
}

bool DraftWriter::IsFromBeforeLoop(int32_t buffer) const {
  return draft_.OwnerOf(buffer) < buffers_before_barrier_ && !draft_.loop.has_value();
}

// Every feed has arrived before a loop starts.
bool DraftWriter::MayBeOnItsWay(const Draft::Buffer& buffer) const {
  return buffer.loaded && buffers_before_barrier_ == 0;
}

// Visits the stages that fill any of the buffer's bytes.
template <typename Visit>
void DraftWriter::ForEachWriter(int32_t buffer, const Visit& visit) const {
  const Draft::Buffer& read = draft_.buffers[buffer];
  const Draft::Buffer& owner = draft_.buffers[draft_.OwnerOf(buffer)];
  if (owner.writer != kNone) visit(owner.writer);
  for (const int32_t index : owner.written_windows) {
    const Draft::Buffer& window = draft_.buffers[index];
    if (window.offset < read.offset + read.slot.bytes &&
        read.offset < window.offset + window.slot.bytes) {
      visit(window.writer);
    }
  }
}

void DraftWriter::AddStep(int32_t device, Lane lane, double seconds, Draft::Step step) {
  if (draft_.buffers[step.output].slot.bytes == 0) return;
  LaneState& state = lanes_[Draft::LaneIndex(device, lane)];
  if (!state.open || !CanJoin(state.last_stage, step, seconds)) OpenStage(device, lane, state);
  Join(state.last_stage, std::move(step));
  draft_.stages[state.last_stage].seconds += seconds;
  // Each large copy is a stage, so that the work that needs it starts as soon as it can.
  state.open = lane == Lane::kCompute;
}

void DraftWriter::AddCall(int32_t device, double seconds, int32_t task,
                          std::vector<Draft::Step> steps) {
  LaneState& state = lanes_[Draft::LaneIndex(device, Lane::kCompute)];
  OpenStage(device, Lane::kCompute, state);
  draft_.stages.back().call = task;
  draft_.stages.back().seconds = seconds;
  for (Draft::Step& step : steps) Join(state.last_stage, std::move(step));
  state.open = false;
}

void DraftWriter::Join(int32_t stage, Draft::Step step) {
  Draft::Buffer& output = draft_.buffers[step.output];
  step.stage = stage;
  for (const int32_t input : step.inputs) {
    ForEachWriter(input, [&](int32_t writer) { Depend(stage, writer); });
    Draft::Buffer& buffer = draft_.buffers[draft_.OwnerOf(input)];
    if (IsFromBeforeLoop(input)) buffer.persists = true;
    if (MayBeOnItsWay(buffer) &&
        (buffer.waiting_readers.empty() || buffer.waiting_readers.back() != stage)) {
      buffer.waiting_readers.push_back(stage);
    }
  }
  output.writer = stage;
  if (output.owner != kNone) draft_.buffers[output.owner].written_windows.push_back(step.output);
  draft_.steps.push_back(std::move(step));
}

// A stage waits at its start for all that its steps need, so a step that would make it wait for
// more may join it only while it has next to no work to hold up. Stages wait only for earlier
// ones, which rules out a cycle.
bool DraftWriter::CanJoin(int32_t stage, const Draft::Step& step, double seconds) const {
  const double so_far = draft_.stages[stage].seconds;
  if (so_far > kHandOverSeconds && so_far + seconds > kMaxStageSeconds) return false;
  const bool may_wait = so_far < kHandOverSeconds;
  return std::ranges::all_of(step.inputs, [&](int32_t input) {
    const Draft::Buffer& buffer = draft_.buffers[draft_.OwnerOf(input)];
    if (MayBeOnItsWay(buffer)) {
      return may_wait || buffer.slot.bytes < kLargeBytes || !buffer.waiting_readers.empty();
    }
    bool can_join = true;
    ForEachWriter(input, [&](int32_t writer) {
      can_join = can_join && (draft_.Precedes(writer, stage) || (may_wait && writer < stage));
    });
    return can_join;
  });
}

void DraftWriter::OpenStage(int32_t device, Lane lane, LaneState& state) {
  const auto stage = static_cast<int32_t>(draft_.stages.size());
  draft_.stages.push_back({.device = device, .lane = lane});
  draft_.stage_lanes.push_back(Draft::LaneIndex(device, lane));
  std::vector<int32_t>& ended = draft_.ended_before;
  ended.insert(ended.end(), ended_at_barrier_.begin(), ended_at_barrier_.end());
  if (state.last_stage != kNone) {
    std::copy_n(&ended[draft_.RowOf(state.last_stage)], lanes_.size(), &ended[draft_.RowOf(stage)]);
    draft_.stages[state.last_stage].next_in_lane = stage;
    ++draft_.stages[stage].waits;
  }
  state.last_stage = stage;
}

void DraftWriter::Depend(int32_t stage, int32_t needed) {
  if (draft_.Precedes(needed, stage)) return;
  LaneState& its_lane = lanes_[draft_.LaneOf(needed)];
  if (its_lane.last_stage == needed) its_lane.open = false;
  draft_.stages[needed].dependents.push_back(stage);
  ++draft_.stages[stage].waits;
  const std::span<int32_t> ended(&draft_.ended_before[draft_.RowOf(stage)], lanes_.size());
  for (size_t lane = 0; lane < ended.size(); ++lane) {
    ended[lane] = std::max(ended[lane], draft_.ended_before[draft_.RowOf(needed) + lane]);
  }
  ended[draft_.LaneOf(needed)] = needed;
}

}  // namespace gpuyard::server
