#include "server/jobs/job_memory.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/jobs/rounds.h"
#include "server/jobs/stage_error.h"
#include "server/jobs/tensor_storage.h"

namespace gpuyard::server {
namespace {

// `keep` must be an element of the request's own list.
Origin OriginOf(const JobRequest& request, const KeepRequest& keep) {
  if (keep.is_cache) return {};
  return {request.request_id, static_cast<int32_t>(&keep - request.keep.data())};
}

absl::Status CheckKeptNames(const JobRequest& request, Residents& residents) {
  for (const KeepRequest& keep : request.keep) {
    RETURN_IF_ERROR(residents.CheckName(request.caller.user, keep.name, OriginOf(request, keep)));
  }
  return absl::OkStatus();
}

absl::Status TensorLost(const std::string& id, const std::string& device) {
  return MakeError(absl::StatusCode::kDataLoss, "TENSOR_LOST",
                   absl::StrCat("resident tensor ", Quote(id), " was lost when the worker of ",
                                device, " died; make it again"),
                   {{"tensor", id}, {"device", device}});
}

absl::Status BindResident(Job& job, size_t feed, const std::string& id, Residents& residents,
                          const Machine& machine) {
  ASSIGN_OR_RETURN(const Resident* resident, residents.Find(job.request.caller.user, id));
  if (resident->in_memory()) {
    job.feeds[feed] = {resident->block, resident->device};
  } else if (resident->stored) {
    // A job that is only planned leaves it on the disk, and assumes that it will be loaded here.
    const bool home_is_usable = machine.devices[resident->home].takes_jobs();
    job.feeds[feed] = {nullptr, home_is_usable ? resident->home : machine.first_cpu()};
  } else {
    return TensorLost(id, machine.devices[resident->device].name);
  }
  job.request.inputs[feed]->type = resident->type;
  residents.NoteUse(job.request.caller.user, id);
  return absl::OkStatus();
}

// Whether an input that should be in a device's memory is not.
bool IsMissing(const Job::Feed& feed) {
  return feed.block == nullptr ? feed.device != kNone : feed.block->slab->lost;
}

absl::Status BindSegment(Job& job, size_t feed, uint64_t id, const Machine& machine) {
  const Session* session = job.request.caller.session.get();
  if (session == nullptr || !session->segments.contains(id)) {
    return InvalidArgument("INVALID_TENSOR",
                           absl::StrCat("your local session holds no segment ", id));
  }
  const BlockRef& block = session->segments.at(id);
  const TensorType& type = job.request.inputs[feed]->type;
  if (ByteSize(type) > block->bytes) {
    return InvalidArgument("INVALID_TENSOR", absl::StrCat(TypeText(type), " does not fit in the ",
                                                          block->bytes, " bytes of segment ", id));
  }
  job.feeds[feed] = {block, machine.first_cpu()};
  return absl::OkStatus();
}

absl::Status Reserve(Job& job, Pool& pool, int32_t memory) {
  const std::vector<Slot>& slots = job.plan().slots;
  const auto is_wanted = [&](const Slot& slot) {
    return slot.memory == memory && slot.kind != Slot::Kind::kFeed && slot.bytes > 0;
  };
  std::vector<Ledger::Request> requests;
  for (const Slot& slot : slots) {
    if (!is_wanted(slot)) continue;
    uint64_t session = slot.kind == Slot::Kind::kReserved ? kReservation : kNoSession;
    if (slot.kind == Slot::Kind::kShared) session = job.request.caller.session->id;
    requests.push_back({slot.bytes, session, job.attempt.overtook, /*session_is_optional=*/true});
  }
  ASSIGN_OR_RETURN(std::vector<BlockRef> blocks, LedgerOfMemory(pool, memory).Allocate(requests));
  auto next = blocks.begin();
  for (size_t i = 0; i < slots.size(); ++i) {
    if (is_wanted(slots[i])) job.attempt.slots[i] = std::move(*next++);
  }
  return absl::OkStatus();
}

}  // namespace

Ledger& LedgerOfMemory(Pool& pool, int32_t memory) {
  return memory == kHostMemory ? pool.host_ledger() : pool.LedgerOf(Machine::GpuOf(memory));
}

absl::Status BindInputs(Job& job, Residents& residents, const Machine& machine) {
  const Graph& graph = *job.request.graph;
  RETURN_IF_ERROR(CheckKeptNames(job.request, residents));
  job.feeds.resize(graph.feeds.size());
  for (size_t feed = 0; feed < graph.feeds.size(); ++feed) {
    std::optional<JobInput>& input = job.request.inputs[feed];
    if (!input.has_value()) continue;
    absl::Status bound;
    if (const auto* resident = std::get_if<JobInput::InResident>(&input->content)) {
      bound = BindResident(job, feed, resident->id, residents, machine);
    } else if (std::holds_alternative<JobInput::InSegment>(input->content) ||
               SegmentOf(*input) != 0) {
      bound = BindSegment(job, feed, SegmentOf(*input), machine);
    } else if (auto* held = std::get_if<JobInput::Held>(&input->content)) {
      job.feeds[feed] = std::move(*held);
    }
    RETURN_IF_ERROR(graph.Blame(graph.feeds[feed].node, bound));
  }
  return absl::OkStatus();
}

std::vector<std::pair<size_t, Resident>> InputsToLoad(Job& job, Residents& residents) {
  std::vector<std::pair<size_t, Resident>> on_disk;
  for (size_t feed = 0; feed < job.feeds.size(); ++feed) {
    if (!IsMissing(job.feeds[feed])) continue;
    const auto* input = std::get_if<JobInput::InResident>(&job.request.inputs[feed]->content);
    const Resident* tensor =
        input == nullptr ? nullptr : residents.Get(job.request.caller.user, input->id);
    if (tensor == nullptr) continue;
    if (tensor->in_memory()) {
      job.feeds[feed] = {tensor->block, tensor->device};
    } else if (tensor->stored) {
      on_disk.emplace_back(feed, *tensor);
    }
  }
  return on_disk;
}

absl::Status CheckInputsKept(const Job& job, const Machine& machine) {
  const Graph& graph = *job.request.graph;
  for (size_t feed = 0; feed < job.feeds.size(); ++feed) {
    const Job::Feed& held = job.feeds[feed];
    if (!IsMissing(held)) continue;
    const std::string& device = machine.devices[held.device].name;
    const auto* resident = std::get_if<JobInput::InResident>(&job.request.inputs[feed]->content);
    if (resident == nullptr) return InputsLost(device, "its worker died");
    return graph.Blame(graph.feeds[feed].node, TensorLost(resident->id, device));
  }
  return absl::OkStatus();
}

absl::Status CheckRoomToKeep(const Job& job, Residents& residents) {
  const JobRequest& request = job.request;
  if (request.keep.empty() || !IsInLastRound(job)) return absl::OkStatus();
  const Program& program = *job.plan().program;
  int64_t bytes = 0;
  std::optional<int64_t> named_bytes;
  for (const KeepRequest& keep : request.keep) {
    if (keep.is_cache || residents.HasOrigin(request.caller.user, OriginOf(request, keep)))
      continue;
    const int64_t size = program.tasks[program.outputs[keep.output]].bytes;
    bytes += size;
    if (!keep.name.empty()) named_bytes = named_bytes.value_or(0) + size;
  }
  if (named_bytes.has_value() && residents.storage() != nullptr) {
    RETURN_IF_ERROR(residents.storage()->CheckRoom(*named_bytes));
  }
  if (!request.resident_quota.has_value()) return absl::OkStatus();
  const int64_t held = residents.BytesOf(request.caller.user);
  if (bytes == 0 || held + bytes <= *request.resident_quota) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kResourceExhausted, "QUOTA_EXCEEDED",
      absl::StrCat(request.caller.user, " has ", BytesText(held), " of resident tensors, and ",
                   BytesText(bytes), " more would pass the quota of ",
                   BytesText(*request.resident_quota), " (--quota-resident); free some"),
      {{"limit", "quota_resident"}});
}

absl::StatusOr<std::vector<HostBytes>> ReserveAndLoad(Job& job, Pool& pool) {
  const Plan& plan = job.plan();
  job.attempt.slots.resize(plan.slots.size());
  for (int32_t memory = 0; memory < std::ssize(plan.memory); ++memory) {
    if (plan.memory[memory].bytes > 0) RETURN_IF_ERROR(Reserve(job, pool, memory));
  }
  for (size_t i = 0; i < plan.slots.size(); ++i) {
    if (plan.slots[i].kind == Slot::Kind::kFeed)
      job.attempt.slots[i] = job.feeds[plan.slots[i].feed].block;
  }

  for (const Plan::OverwrittenFeed& it : plan.overwritten_feeds)
    job.overwriters.push_back(it.stage);
  static const std::vector<int32_t> kNoReaders;
  const std::vector<std::optional<JobInput>>& inputs = job.request.inputs;
  std::vector<HostBytes> streamed;
  if (job.models != nullptr || (!job.admission && std::ranges::any_of(inputs, IsStreamed))) {
    streamed.resize(inputs.size());
    job.feed_readers.clear();
    job.arrived_bytes.assign(inputs.size(), 0);
    for (size_t feed = 0; feed < inputs.size(); ++feed) {
      const bool arrives = !job.admission && IsStreamed(inputs[feed]);
      job.feed_readers.push_back(arrives ? &kNoReaders : nullptr);
      if (const BlockRef& segment = job.feeds[feed].block; arrives && segment != nullptr) {
        const auto size = static_cast<size_t>(ByteSize(inputs[feed]->type));
        streamed[feed] = {segment, {segment->data(), size}};
      }
    }
  }
  const Program& program = *plan.program;
  for (const Plan::Load& load : plan.loads) {
    const Task& task = program.tasks[load.task];
    HostBytes place = job.BytesAt(load.address, task.bytes);
    const auto* given =
        task.feed == kNone ? nullptr : std::get_if<JobInput::Inline>(&inputs[task.feed]->content);
    if (task.feed != kNone && (given == nullptr || given->is_weight)) {
      job.feed_readers[task.feed] = &load.readers;
      streamed[task.feed] = std::move(place);
      if (given == nullptr && load.overwriter != kNone) job.overwriters.push_back(load.overwriter);
    } else if (!place.bytes.empty()) {
      const void* source = given == nullptr
                               ? static_cast<const void*>(task.constant->bytes().data())
                               : given->bytes.data();
      std::memcpy(place.bytes.data(), source, place.bytes.size());
    }
  }
  return streamed;
}

void KeepUploads(Job& job, const Machine& machine) {
  for (const Plan::Load& load : job.plan().loads) {
    const Task& task = job.plan().program->tasks[load.task];
    if (task.feed == kNone || !IsStreamed(job.request.inputs[task.feed])) continue;
    const BlockRef& whole = job.attempt.slots[load.address.slot];
    job.feeds[task.feed] = {PartOf(whole, load.address.offset, task.bytes), machine.first_cpu(),
                            whole};
  }
  job.overwriters.clear();
}

BlockRef HandOverPart(Job& job, const Stage& stage) {
  const Plan& plan = job.plan();
  const int32_t slot = stage.slots[stage.steps[0].output.slot];
  const auto address = std::ranges::find(plan.outputs, slot, &Address::slot);
  const BlockRef& block = job.attempt.slots[slot];
  if (address == plan.outputs.end() || plan.slots[slot].kind != Slot::Kind::kShared ||
      block->slab->session == kNoSession || !job.request.caller.session->open) {
    return nullptr;
  }
  const auto index = static_cast<int32_t>(address - plan.outputs.begin());
  // A second run might give other values, and the client has begun to read these.
  job.restartable = false;
  const bool is_first = job.attempt.partial_outputs.insert(index).second;
  if (is_first) job.request.caller.session->segments.emplace(block->slab->id, block);
  job.observer->OnPartialOutput({plan.program.get(), index, block->slab->id, stage.piece_end});
  return is_first ? block : nullptr;
}

absl::StatusOr<JobResult> CollectOutputs(Job& job, Residents& residents) {
  const JobRequest& request = job.request;
  const Plan& plan = job.plan();
  const Program& program = *plan.program;
  // Another job may have taken a name meanwhile.
  RETURN_IF_ERROR(CheckKeptNames(request, residents));
  RETURN_IF_ERROR(CheckRoomToKeep(job, residents));
  JobResult result{.planned = job.planned,
                   .iterations = plan.loop.has_value() ? job.attempt.iterations : 1,
                   .kernel_seconds = std::move(job.attempt.kernel_seconds),
                   .spans = std::move(job.attempt.spans),
                   .warnings = std::move(job.warnings)};
  std::vector<bool> kept(plan.outputs.size());
  for (const KeepRequest& keep : request.keep) {
    kept[keep.output] = true;
    const Task& task = program.tasks[program.outputs[keep.output]];
    result.kept.push_back(
        residents.Add({.owner = request.caller.user,
                       .name = keep.name,
                       .origin = OriginOf(request, keep),
                       .job = job.id,
                       .type = task.type,
                       .device = plan.output_devices[keep.output],
                       .home = plan.output_devices[keep.output],
                       .block = job.attempt.slots[plan.outputs[keep.output].slot]},
                      keep.lifetime));
  }
  for (int32_t i = 0; i < std::ssize(program.graph->outputs); ++i) {
    if (kept[i]) continue;
    JobResult::Output& output = result.outputs.emplace_back(
        i, job.BytesAt(plan.outputs[i], program.tasks[program.outputs[i]].bytes));
    if (!plan.IsSegment(plan.outputs[i].slot) || output.data.block->slab->session == kNoSession)
      continue;
    const bool took_segment = plan.slots[plan.outputs[i].slot].kind == Slot::Kind::kFeed;
    Session& session = *request.caller.session;
    const uint64_t id = output.data.block->slab->id;
    // Otherwise its bytes travel, like those of a second output that is the same tensor.
    if (session.open && (session.segments.emplace(id, output.data.block).second || took_segment ||
                         job.attempt.partial_outputs.contains(i))) {
      output.segment = id;
    }
  }
  return result;
}

}  // namespace gpuyard::server
