// What a job that calls models adds to its planning: their nodes, their weights, and what the
// planner must know of those that run whole. Use these only from the executor's actions.
#pragma once

#include "server/jobs/job.h"
#include "server/jobs/planner.h"
#include "server/models/model_store.h"
#include "server/placement/constraints.h"

namespace gpuyard::server {

struct JobModels {
  // A Model node.
  struct Use {
    ModelRef model;
    Constraint constraint;
    Model::Ways* ways = nullptr;  // The model's, for this kind of device.
    bool whole = false;
    bool may_change = false;               // If the job fails, it tries the other way.
    std::optional<WayChoice::Call> timed;  // Set if `auto` learns from this job's time.
  };

  // One that runs whole.
  struct Call : Use {
    size_t signature = 0;                     // Its key in the model's experience.
    std::map<int32_t, int64_t> output_bytes;  // For the outputs that outgrew their room.
    std::shared_ptr<Replica> replica;         // From the job's admission until the call's end.
    std::map<int32_t, TensorType> made;       // By output.
    absl::Status failure;                     // After a failed try. OK if a new plan may do better.

    Model::Experience& experience() const {
      model->experience.Insert(signature, {}, 1);
      return *model->experience.Find(signature);
    }
  };

  // What an earlier round made. It has no block if the job is only being planned.
  struct Known {
    Port port;
    TensorType type;
    BlockRef block;
  };

  ModelStore& store;
  std::shared_ptr<const Graph> own_graph;
  std::vector<std::shared_ptr<const ServedModel>> versions;  // Of the named models that it calls.
  std::vector<Use> uses;  // For each call of the job's own graph.
  // Why the ways that `auto` chose have failed, and what the job had then if this is its second
  // try.
  absl::Status way_failure;
  std::shared_ptr<const JobModels> failed;
  double planning_seconds = 0;
  std::shared_ptr<const InlinedGraph> inlined;
  std::vector<Call> calls;  // For each of the inlined graph's.
  // For each model, the most memory to work in that has proved too little.
  std::map<const Model*, int64_t> too_little;
  // It keeps no weights, and runs its whole models one at a time with nothing planned past them.
  bool frugal = false;
  bool fast = false;

  // For its next plan.
  RoundOptions round;
  std::vector<PlanOptions::Call> offers;
  std::set<int32_t> kept_feeds;

  std::vector<Known> known;
  std::vector<JobResult> rounds;  // Those that have ended, without their outputs.
  std::map<int32_t, int32_t> group_devices;
  std::vector<Report::Copy> copies;  // From GPUs, of the outputs whose sizes their plans lacked.
  // For a job that is only being planned: the tensors whose sizes only a run can show.
  std::map<Port, TensorType> unstated;

  // ONNX Runtime settles this when it loads a model, so strict and fast jobs have their own
  // replicas.
  bool UsesTf32(const DeviceModel& device) const { return fast && device.has_tf32; }
  // The least that a replica on the device must have.
  int64_t LeastBytes(const Model& model, const DeviceModel& device) const;
  // Null if the device has none that is large enough.
  std::shared_ptr<Replica> ReplicaOn(const Model& model, int32_t device,
                                     const Machine& machine) const;
};

// Binds names, checks every pin, picks each model's way, and gives the job its inlined graph.
// `on_ready` may run before this returns. A job that must change its ways begins a second time.
void BeginModels(const JobRef& job, ModelStore& store, const Machine& machine,
                 absl::AnyInvocable<void(const absl::Status&)> on_ready);
// For a job that has finished, however far it came.
void EndModels(Job& job);

// Before each plan: gives the job its weights and what earlier rounds made, and looks at replicas.
void SupplyModels(Job& job, const Machine& machine, std::span<const double> backlog);
void AddModelsTo(const Job& job, Planner::Question& question);
// Returns whether a job that cannot be planned or admitted should try again in the leanest way.
bool BecomeFrugal(Job& job, const absl::Status& cause);

// For a job that has been admitted: copies its weights to their places, off the executor.
void LoadWeights(const JobRef& job, const std::vector<HostBytes>& places,
                 std::function<void(int32_t feed)> on_arrived);
// For a round that has run: its weights become replicas.
void KeepWeights(const Job& job);

}  // namespace gpuyard::server
