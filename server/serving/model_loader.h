#pragma once

#include "server/serving/catalog.h"
#include "server/serving/expansion.h"

namespace gpuyard::server {

// Those on which it has a replica of either kind.
std::set<int32_t> ReadyDevices(const Model& model);

// Brings named models into memory when jobs call them, and writes out those calls. Each version's
// ONNX models are in the model store under an owner that no user can be, so all callers share
// their replicas and nobody can reach them by their ids.
// Use it only from the executor's actions.
class ModelLoader final : public ModelNames {
 public:
  using OnFetched = absl::AnyInvocable<void(absl::StatusOr<std::vector<ModelRef>>)>;

  using Refresher = std::function<void(const std::string& name, std::function<void()> then)>;

  // `jobs` runs the calls that make replicas.
  ModelLoader(Catalog& catalog, ModelStore& models, JobService& jobs,
              std::function<const Machine&()> current_machine);

  // Gives the model for each of `model->body->model_calls`, reading those that are not in memory.
  // They may be evicted after `on_fetched`, which may run before this returns.
  void Fetch(const ServedRef& model, OnFetched on_fetched);

  // Makes a replica of the name's current version, for whoever may call it. It first looks at the
  // repository again.
  void Load(const Caller& caller, const std::string& name, Done done);
  // Frees the memory of all the name's versions, for its owner or an admin. The next call loads it
  // again.
  absl::Status Unload(const Caller& caller, std::string_view name);
  // Whether Unload was the last thing to happen to it.
  bool WasUnloaded(const ServedModel& model) const;
  // The devices on which it has a replica.
  std::set<int32_t> DevicesOf(const ServedModel& model) const;

  Executor& executor() const { return executor_; }
  JobService& jobs() const { return jobs_; }

  void Bind(BindRequest request, OnBound on_bound) override;

  // The rest is for those that publish.

  // Applies `keep_loaded` after a change to a name, and soon frees the version that was replaced.
  // Either may be null.
  void OnSwitched(const ServedRef& current, const ServedRef& replaced);
  // For a version that is not in the catalog. Once nothing else holds it, its memory is freed and
  // `on_gone` runs.
  void Retire(ServedRef model, std::function<void()> on_gone = nullptr);
  // Does that now for those that are due.
  void Sweep();
  void SetRefresher(Refresher refresh) { refresh_ = std::move(refresh); }

 private:
  struct State {
    std::vector<std::string> ids;  // In the model store, for each reader. Empty until it is read.
    std::vector<OnFetched> waiting;
    bool unloaded = false;
  };

  struct Retired {
    ServedRef model;
    std::function<void()> on_gone;
  };

  struct Binding;

  // These two give nothing for a model that is not in memory.
  ModelRef InMemory(const ServedModel& model, size_t reader) const;
  std::optional<std::vector<ModelRef>> ModelsOfCalls(const ServedModel& model) const;
  void ReadNext(const ServedRef& model, std::vector<ModelRef> held);
  void EndReading(const ServedModel& model, const std::vector<ModelRef>& held,
                  const absl::Status& status);
  void FetchNext(const std::shared_ptr<Binding>& binding);
  void ApplyKeepLoaded(const ServedModel& model);
  bool IsCurrent(const ServedModel& model) const;
  void Free(const ServedModel& model);
  void Maintain();

  Catalog& catalog_;
  ModelStore& models_;
  JobService& jobs_;
  const std::function<const Machine&()> current_machine_;
  Executor& executor_;
  std::unordered_map<std::string, State> states_;  // By the version's id.
  std::vector<Retired> retired_;
  LruCache<std::string, std::shared_ptr<const ExpandedGraph>> expanded_{int64_t{128} << 20};
  Refresher refresh_;
};

}  // namespace gpuyard::server
