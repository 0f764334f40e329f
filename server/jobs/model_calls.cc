#include "server/jobs/model_calls.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/jobs/job_models.h"
#include "server/models/ways.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kReplicaGrowth = 4;

JobModels::Call& CallOf(const Job& job, const Stage& stage) {
  return job.models->calls[job.plan().program->tasks[stage.call].index];
}

StageOrder OrderFor(const Job& job, const Stage& stage) {
  const std::vector<Task>& tasks = job.plan().program->tasks;
  const ModelContent& content = *CallOf(job, stage).model->content;
  StageOrder order{.job = job.id, .predicted_seconds = stage.seconds};
  for (const int32_t slot : stage.slots) order.blocks.push_back(job.attempt.slots[slot].get());
  const auto place = [&](Address address, const Task& task) {
    const Block& block = *order.blocks[address.slot];
    return SlabPlace{block.slab->id, block.offset + address.offset, task.bytes};
  };
  CallModel call;
  const std::vector<std::string> names =
      InputNamesOf(job.plan().program->NodeOf(stage.call), content);
  for (size_t i = 0; i < names.size(); ++i) {
    const Task& input = tasks[tasks[stage.call].inputs[i]];
    call.inputs.push_back({names[i], input.type, place(stage.steps.back().inputs[i], input)});
  }
  for (size_t i = 0; i < stage.steps.size(); ++i) {
    const Task& result = tasks[stage.step_tasks[i]];
    call.outputs.push_back(
        {content.outputs[result.index].name, place(stage.steps[i].output, result)});
  }
  order.request = std::make_shared<WorkerRequest>(std::move(call));
  return order;
}

// A pinned call fails if ONNX Runtime left ops to the CPU, and any other gets a warning.
absl::Status CheckCpuOps(Job& job, const Stage& stage, const Machine& machine) {
  const JobModels::Call& call = CallOf(job, stage);
  if (call.replica->loaded->cpu_ops.empty()) return absl::OkStatus();
  const std::string& device = machine.devices[stage.device].name;
  const std::string ops = absl::StrJoin(call.replica->loaded->cpu_ops, ", ");
  const std::string problem = absl::StrCat("ONNX Runtime has no GPU kernel for its ", ops);
  if (!call.constraint.devices.empty() && !job.request.soft_placement) {
    return MakeError(absl::StatusCode::kFailedPrecondition, "UNSUPPORTED_OPS",
                     absl::StrCat(problem, ", so it cannot stay on ", device,
                                  "; allow soft placement to run those on the CPU"),
                     {{"device", device}, {"ops", ops}});
  }
  const int32_t node = job.plan().program->tasks[stage.call].node;
  job.Warn(absl::StrCat(job.request.graph->Describe(node), " ran partly on the CPU: ", problem));
  return absl::OkStatus();
}

// Returns whether the outputs are where and what the plan says. If not, the next plan knows better.
bool TakeOutputs(const Job& job, const Stage& stage, const StageDone& done) {
  const Program& program = *job.plan().program;
  JobModels::Call& call = CallOf(job, stage);
  const bool open = program.round->calls.at(program.tasks[stage.call].node).open;
  bool taken = true;
  for (size_t i = 0; i < stage.steps.size(); ++i) {
    const Task& result = program.tasks[stage.step_tasks[i]];
    const TensorType& type = call.made[result.index] = done.outputs[i].type;
    const int64_t bytes = ByteSize(type);
    if (open ? bytes <= result.bytes : type == result.type) continue;
    taken = false;
    call.model->shapes_vary = call.model->shapes_vary || !open;
    // The next try may give a little more.
    call.output_bytes[result.index] = call.experience().output_bytes[result.index] =
        BufferBytes(bytes + bytes / 8);
  }
  return taken;
}

// Returns whether the call has done its work.
bool JudgeCall(Job& job, const Stage& stage, const StageDone& done, const Machine& machine) {
  JobModels::Call& call = CallOf(job, stage);
  Replica& replica = *call.replica;
  Model::Experience& experience = call.experience();
  call.failure = absl::OkStatus();
  if (done.outcome == StageDone::Outcome::kOverBudget) {
    experience.wanted_bytes = kReplicaGrowth * replica.bytes();
    // Earlier calls may have left its memory in pieces, so only a first one proves it too small.
    if (replica.calls_ended == 0) {
      int64_t& too_little = job.models->too_little[call.model.get()];
      too_little = std::max(too_little,
                            replica.bytes() - ModelWorkerOverhead(machine.devices[stage.device]));
    }
    replica.Stop();
    return false;
  }
  if (done.outcome != StageDone::Outcome::kOk) {
    const bool loaded = replica.loaded->outcome == StageDone::Outcome::kOk;
    call.failure = InvalidArgument(
        loaded ? "MODEL_FAILED" : "INVALID_MODEL",
        absl::StrCat("ONNX Runtime ", loaded ? "failed: " : "could not load it: ", done.message),
        {{"model", call.model->content->id}});
    return false;
  }
  experience.seconds =
      experience.seconds == 0 ? done.seconds : (experience.seconds + done.seconds) / 2;
  call.model->last_call_seconds = done.seconds;
  const std::string& warning = job.plan().report.warning_if_slow;
  if (done.seconds > kSlowCallSeconds && !warning.empty()) job.Warn(warning);
  call.failure = CheckCpuOps(job, stage, machine);
  return call.failure.ok() && TakeOutputs(job, stage, done);
}

}  // namespace

bool CallsWholeModels(const Job& job) {
  return job.models != nullptr && !job.models->calls.empty();
}

bool ReplicasChanged(const Job& job, const Machine& machine) {
  if (!CallsWholeModels(job)) return false;
  return std::ranges::any_of(job.plan().stages, [&](const Stage& stage) {
    return stage.call != kNone &&
           (job.plan().slots[stage.replica_slot].bytes > 0) ==
               (job.models->ReplicaOn(*CallOf(job, stage).model, stage.device, machine) != nullptr);
  });
}

absl::Status TakeReplicas(Job& job, const Machine& machine) {
  for (const Stage& stage : job.plan().stages) {
    if (stage.call == kNone) continue;
    JobModels::Call& call = CallOf(job, stage);
    if (BlockRef& reserved = job.attempt.slots[stage.replica_slot]) {
      const bool uses_tf32 = job.models->UsesTf32(machine.devices[stage.device]);
      ASSIGN_OR_RETURN(call.replica,
                       job.models->store.StartReplica(call.model, stage.device, uses_tf32,
                                                      std::move(reserved), job.id));
    } else {
      call.replica = job.models->ReplicaOn(*call.model, stage.device, machine);
    }
    call.replica->Hold();
  }
  return absl::OkStatus();
}

bool HasCallsLeft(const Job& job) {
  return job.models != nullptr && std::ranges::any_of(job.models->calls, [](const auto& it) {
           return it.replica != nullptr;
         });
}

void CancelCalls(const Job& job) {
  for (const JobModels::Call& call : job.models->calls) {
    if (call.replica != nullptr) call.replica->Cancel(job.id);
  }
}

void ReleaseReplicas(Job& job) {
  for (JobModels::Call& call : job.models->calls) {
    if (call.replica != nullptr) std::exchange(call.replica, nullptr)->Release();
  }
}

void RunCall(const JobRef& job, const Stage& stage, const Machine& machine,
             absl::AnyInvocable<void(const StageDone&)> on_done) {
  const std::shared_ptr<Replica> replica = CallOf(*job, stage).replica;
  StageOrder order = OrderFor(*job, stage);
  order.on_done = [job, replica, &stage, &machine,
                   on_done = std::move(on_done)](StageDone done) mutable {
    JobModels::Call& call = CallOf(*job, stage);
    replica->last_used = job->models->store.executor().Now();
    if (done.outcome == StageDone::Outcome::kFatal) {
      // A model that kills the worker which loads it is as much to blame as a call would be.
      done.suspect = done.suspect || (replica->loaded.has_value() && replica->loaded->suspect);
    } else if (done.outcome == StageDone::Outcome::kOutOfMemory) {
      // The device is fuller than the server knew, which says nothing of what the model needs.
      replica->Stop();
    } else if (done.outcome == StageDone::Outcome::kNoPeerAccess) {
      // The next plan passes its tensors through the host.
      call.failure = absl::OkStatus();
      done.outcome = StageDone::Outcome::kFailed;
    } else if (!job->finished() && !JudgeCall(*job, stage, done, machine)) {
      done.outcome = StageDone::Outcome::kFailed;
    }
    ++replica->calls_ended;
    if (call.replica != nullptr) std::exchange(call.replica, nullptr)->Release();
    on_done(done);
  };
  replica->Run(std::move(order));
}

absl::Status CallFailure(const Job& job, const Stage& stage) {
  return job.request.graph->Blame(job.plan().program->tasks[stage.call].node,
                                  CallOf(job, stage).failure);
}

}  // namespace gpuyard::server
