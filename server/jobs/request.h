// What the scheduler is asked, and what it answers.
#pragma once

#include <absl/status/statusor.h>

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "server/jobs/residents.h"
#include "server/jobs/session.h"
#include "server/placement/plan.h"

namespace gpuyard::server {

class InputDigests;
struct JobRecord;
struct ServedModel;

struct JobInput {
  // The bytes must stay valid until the job has finished.
  struct Inline {
    std::string_view bytes;
    // A model's, which may be too large to copy on the executor. It has no initializer, since Clang
    // could then not make a default `content`.
    bool is_weight;
  };
  // It arrives once the job has been admitted.
  struct Streamed {
    uint64_t segment = 0;  // If the client itself writes it there.
  };
  struct InResident {
    std::string id;
  };
  struct InSegment {
    uint64_t id;
  };
  // In a block that the server itself holds.
  struct Held {
    BlockRef block;
    int32_t device = kNone;
    BlockRef whole;  // If `block` is only a part of it.
  };

  TensorType type;  // Unless it is resident.
  std::variant<Inline, Streamed, InResident, InSegment, Held> content;
};

inline bool IsStreamed(const std::optional<JobInput>& input) {
  return input.has_value() && std::holds_alternative<JobInput::Streamed>(input->content);
}

// The segment of its client's session that an input is in, or 0.
inline uint64_t SegmentOf(const JobInput& input) {
  if (const auto* whole = std::get_if<JobInput::InSegment>(&input.content)) return whole->id;
  const auto* streamed = std::get_if<JobInput::Streamed>(&input.content);
  return streamed == nullptr ? 0 : streamed->segment;
}

struct KeepRequest {
  int32_t output = 0;
  std::string name;
  std::optional<Clock::duration> lifetime;
  bool is_cache = false;  // The server's own, and so outside its user's quota.
};

inline constexpr int32_t kMaxPriority = 10;  // The least is its negative.

// One user's part in a batch of calls.
struct UserShare {
  std::string user;
  double fraction = 0;
};

struct JobRequest {
  Caller caller;
  std::vector<UserShare> shares;  // For a batch, whose time these users pay for.
  // These two are set only for a job that keeps tensors, and whose request has an id.
  std::string request_id;
  std::shared_ptr<InputDigests> digests;
  std::shared_ptr<const Graph> graph;
  std::vector<std::optional<JobInput>> inputs;  // For each of the graph's feeds.
  // If this is set, the graph's calls by name run this version, and its caller is not checked.
  std::shared_ptr<const ServedModel> served;
  std::string default_device;
  bool soft_placement = false;
  bool fast = false;
  bool unfused = false;
  std::optional<PlanOptions::Loop> loop;
  int64_t repeat = 1;
  std::vector<KeepRequest> keep;
  bool accept_shared_memory = false;
  bool accept_partial_outputs = false;
  bool may_overwrite_segments = true;
  int32_t priority = 0;
  bool trace = false;
  bool detached = false;
  std::optional<int64_t> resident_quota;  // The most bytes that its user may keep.
  std::shared_ptr<void> claim;            // On the memory for requests, if it takes much.
  // A job past either of these is refused with USE_STREAM.
  int64_t max_returned_bytes = std::numeric_limits<int64_t>::max();
  double max_seconds = std::numeric_limits<double>::infinity();

  // Charges the job's time in a FairQueue.
  template <typename Queue>
  void Charge(Queue& queue, double seconds) const {
    if (shares.empty()) return queue.Charge(caller.user, seconds);
    for (const auto& [user, fraction] : shares) queue.Charge(user, fraction * seconds);
  }
};

// Host memory that stays reserved while this is held.
struct HostBytes {
  BlockRef block;
  std::span<std::byte> bytes;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

// A report's two parts as they travel. Each is empty until a reply has needed it.
struct EncodedReport {
  std::string summary;
  std::string entries;
  std::string batched_entries;  // For the calls in a batch that had this plan.
};

struct PlannedJob {
  std::shared_ptr<const Plan> plan;
  // For each stage, the name under which workers keep it compiled.
  std::shared_ptr<const std::vector<uint64_t>> stage_keys;
  // Counting the work queued ahead.
  double predicted_seconds = 0;
  // A large graph takes longer to describe than to run again. Touch it only from the executor's
  // actions.
  std::shared_ptr<EncodedReport> encoded_report = std::make_shared<EncodedReport>();
};

struct JobResult {
  struct Output {
    int32_t index = 0;  // Among the graph's.
    HostBytes data;
    uint64_t segment = 0;  // If it now belongs to the caller's session.
    // Set if it is only a part of what the plan made. Read it through OutputType.
    std::optional<TensorType> type;
  };

  // One run of a stage.
  struct Span {
    int32_t stage = 0;
    int64_t iteration = 0;
    double start_seconds = 0;  // Since the job arrived.
    double seconds = 0;
  };
  static constexpr size_t kMaxSpans = 10'000;

  PlannedJob planned;
  std::vector<Output> outputs;
  std::vector<Resident> kept;
  double wait_seconds = 0;
  double run_seconds = 0;
  int64_t iterations = 1;
  std::vector<double> kernel_seconds;  // As measured, on each device.
  std::vector<Span> spans;             // The first ones.
  std::vector<std::string> warnings;   // About this run, beyond those of its plan.
  // If it ran in a batch, the rows of that batch. `planned` is then the whole batch's.
  int64_t batch_rows = 0;
};

inline const TensorType& OutputType(const JobResult& result, const JobResult::Output& output) {
  const Program& program = *result.planned.plan->program;
  return output.type.has_value() ? *output.type : program.tasks[program.outputs[output.index]].type;
}

struct JobProgress {
  double fraction = 0;
  // For a job that repeats. The bytes of its scalars last only for the call.
  int64_t iterations = 0;
  const Program* program = nullptr;
  std::vector<JobResult::Output> scalars;
};

// The start of an output, in a segment that now belongs to the caller's session.
struct PartialOutput {
  const Program* program = nullptr;
  int32_t index = 0;  // Among the graph's.
  uint64_t segment = 0;
  int64_t ready_bytes = 0;
};

// Follows one job. It is called from the executor's actions, and must not block.
class JobObserver {
 public:
  virtual ~JobObserver() = default;

  virtual void OnWaiting(int32_t /*position*/, const std::string& /*detail*/) {}
  // Where to write each streamed feed, by the graph's numbering. One that no output needs has no
  // block. Tell the scheduler as each arrives.
  virtual void OnAdmitted(const std::vector<HostBytes>& /*feeds*/) {}
  virtual void OnProgress(const JobProgress& /*progress*/) {}
  virtual void OnPartialOutput(const PartialOutput& /*output*/) {}
  // Comes just before OnFinished. True keeps the record from the scheduler's subscribers.
  virtual bool TakeRecord(const JobRecord& /*record*/) { return false; }
  // Exactly once, and last.
  virtual void OnFinished(absl::StatusOr<JobResult> result) = 0;
};

}  // namespace gpuyard::server
