#include "server/jobs/plan_finder.h"

#include "gpuyard/errors.h"
#include "server/graph/folding.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/job_models.h"

namespace gpuyard::server {
namespace {

// Empty if the bytes are not in the request, or are too many to be shape arithmetic.
std::optional<Tensor> ValueOf(const JobInput& input) {
  const auto* content = std::get_if<JobInput::Inline>(&input.content);
  if (content == nullptr || std::ssize(content->bytes) != ByteSize(input.type) ||
      ElementCount(input.type.shape) > kMaxFoldedElements) {
    return std::nullopt;
  }
  absl::StatusOr<Tensor> value = Tensor::Allocate(input.type);
  if (!value.ok()) return std::nullopt;
  std::ranges::copy(std::as_bytes(std::span(content->bytes)), value->mutable_bytes().begin());
  return *std::move(value);
}

// A client has no more use for an input's segment, unless another input is in it too.
bool IsExpendable(const Job& job, size_t feed) {
  return job.request.may_overwrite_segments && SegmentOf(*job.request.inputs[feed]) != 0 &&
         std::ranges::count(job.feeds, job.feeds[feed].block, &Job::Feed::block) == 1;
}

Planner::Question QuestionOf(const Job& job) {
  const JobRequest& request = job.request;
  const Graph& graph = *request.graph;
  const bool shared = request.accept_shared_memory && request.caller.session != nullptr;
  Planner::Question question{.graph = request.graph,
                             .program = {.fast = request.fast, .unfused = request.unfused},
                             .options = {.default_device = request.default_device,
                                         .soft_placement = request.soft_placement,
                                         .loop = request.loop},
                             .repeat = request.repeat,
                             .barred_gpus = job.barred_gpus};
  question.options.deliveries.assign(graph.outputs.size(), shared
                                                               ? PlanOptions::Delivery::kShared
                                                               : PlanOptions::Delivery::kReturned);
  question.options.partial_outputs = shared && request.accept_partial_outputs;
  for (const KeepRequest& keep : request.keep) {
    question.options.deliveries[keep.output] = PlanOptions::Delivery::kKept;
  }
  question.program.feeds.resize(graph.feeds.size());
  question.options.feed_devices.reserve(graph.feeds.size());
  for (size_t feed = 0; feed < graph.feeds.size(); ++feed) {
    question.options.feed_devices.push_back(job.feeds[feed].device);
    const std::optional<JobInput>& input = request.inputs[feed];
    if (!input.has_value()) continue;
    question.program.feeds[feed].type = input->type;
    if (shared && IsExpendable(job, feed)) {
      question.options.expendable_feeds.push_back(static_cast<int32_t>(feed));
    }
    if (IsStreamed(input) && !job.admission.has_value() &&
        (SegmentOf(*input) != 0 || ByteSize(input->type) >= 2 * kCopyPieceBytes)) {
      question.options.arriving_feeds.push_back(static_cast<int32_t>(feed));
    }
    if (graph.feeds[feed].decides_shape) question.program.feeds[feed].value = ValueOf(*input);
  }
  if (job.models != nullptr) AddModelsTo(job, question);
  return question;
}

// An output in shared memory needs a segment of its own. One that streams is read where it lies.
bool ShouldStream(const Job& job, const absl::StatusOr<PlannedJob>& plain, const Ledger& host,
                  const Mover& mover, const Machine& machine) {
  if (!job.request.accept_shared_memory || job.finished()) return false;
  if (!plain.ok()) {
    return absl::IsResourceExhausted(plain.status()) &&
           ErrorField(plain.status(), "device") == machine.devices[machine.first_cpu()].name;
  }
  const int64_t bytes = plain->plan->memory[kHostMemory].bytes;
  return bytes > host.available() &&
         std::ranges::count(plain->plan->slots, Slot::Kind::kShared, &Slot::kind) > 0 &&
         bytes > host.limit() - mover.IdleSlabBytes(kHostMemory, /*all_caches=*/false);
}

}  // namespace

void PlanFinder::Find(const JobRef& job, Planner::Answer answer) {
  job->planned_around = false;
  if (!pool_.host_ledger().has_slabs_for_sessions()) job->request.accept_shared_memory = false;
  planner_.Ask(QuestionOf(*job),
               [this, job, answer = std::move(answer)](absl::StatusOr<PlannedJob> plain) mutable {
                 if (ShouldStream(*job, plain, pool_.host_ledger(), mover_, machine_)) {
                   job->request.accept_shared_memory = false;
                   return Find(job, std::move(answer));
                 }
                 if (!plain.ok()) return answer(std::move(plain));
                 bool fits_now = true;
                 for (int32_t memory = 0; memory < std::ssize(machine_.capacity); ++memory) {
                   const int64_t room = memory == job->refused_memory
                                            ? 0
                                            : LedgerOfMemory(pool_, memory).available();
                   fits_now = fits_now && plain->plan->memory[memory].bytes <= room;
                 }
                 if (fits_now) return answer(std::move(plain));
                 PlanAround(job, Avoiding::kOutsideAndIdle, *std::move(plain), std::move(answer));
               });
}

void PlanFinder::PlanAround(const JobRef& job, Avoiding avoiding, PlannedJob plain,
                            Planner::Answer answer) {
  // Its inputs may be gone.
  if (job->finished()) return;
  Planner::Question question = QuestionOf(*job);
  question.occupied = Occupied(*job, avoiding);
  bool fits = true;
  for (size_t i = 0; i < question.occupied.size(); ++i) {
    fits = fits && plain.plan->memory[i].bytes <= machine_.capacity[i] - question.occupied[i];
  }
  if (fits) return answer(std::move(plain));
  job->planned_around = true;
  planner_.Ask(std::move(question),
               [this, job, avoiding, plain = std::move(plain),
                answer = std::move(answer)](absl::StatusOr<PlannedJob> around) mutable {
                 if (around.ok()) return answer(std::move(around));
                 if (avoiding == Avoiding::kOutsideAndIdle) {
                   return PlanAround(job, Avoiding::kOutside, std::move(plain), std::move(answer));
                 }
                 job->refused_memory == kNone ? answer(std::move(plain)) : answer(job->refusal);
               });
}

std::vector<int64_t> PlanFinder::Occupied(const Job& job, Avoiding avoiding) const {
  std::vector<int64_t> occupied = machine_.capacity;
  for (int32_t memory = 0; memory < std::ssize(occupied); ++memory) {
    if (memory == job.refused_memory) continue;
    // The host's tensors have nowhere to go.
    const bool can_move = avoiding == Avoiding::kOutside && memory != kHostMemory;
    const int64_t tensors = can_move ? mover_.FixedBytes(job, memory) : mover_.IdleBytes(memory);
    occupied[memory] -= std::max<int64_t>(0, LedgerOfMemory(pool_, memory).limit() - tensors);
  }
  return occupied;
}

}  // namespace gpuyard::server
