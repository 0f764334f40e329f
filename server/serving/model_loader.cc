#include "server/serving/model_loader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/attributes.h"
#include "server/serving/warm_up.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kSweepPeriod{1};
// Calls that chose a version just before it was replaced still find it loaded.
constexpr std::chrono::seconds kReplacedGrace{2};

// No user's name has a line feed.
std::string StoreOwnerOf(const ServedModel& model) { return "\n" + model.id; }

}  // namespace

std::set<int32_t> ReadyDevices(const Model& model) {
  std::set<int32_t> devices;
  for (const WeightSet& set : model.weight_sets)
    devices.insert(set.devices.begin(), set.devices.end());
  for (const std::shared_ptr<Replica>& replica : model.replicas) {
    if (replica->usable()) devices.insert(replica->device());
  }
  return devices;
}

// A job's way from its names to its models. It keeps the models that it has from being evicted.
struct ModelLoader::Binding {
  ModelLoader& loader;
  OnBound on_bound;
  std::vector<ServedRef> versions;
  std::shared_ptr<const ExpandedGraph> expanded;
  std::vector<std::vector<ModelRef>> fetched;  // For the first of `versions`.

  void End(const absl::Status& status) {
    if (status.ok()) {
      Bound bound{
          .graph = expanded->graph, .versions = versions, .machine = &loader.current_machine_()};
      for (const auto [version, call] : expanded->sources) {
        bound.models.push_back(version == kNone ? nullptr : fetched[version][call]);
      }
      on_bound(std::move(bound));
    } else {
      on_bound(status);
    }
    for (const std::vector<ModelRef>& models : fetched) {
      for (const ModelRef& model : models) loader.models_.EndJob(*model);
    }
  }
};

ModelLoader::ModelLoader(Catalog& catalog, ModelStore& models, JobService& jobs,
                         std::function<const Machine&()> current_machine)
    : catalog_(catalog),
      models_(models),
      jobs_(jobs),
      current_machine_(std::move(current_machine)),
      executor_(models.executor()) {
  executor_.PostAfter(kSweepPeriod, [this] { Maintain(); });
}

void ModelLoader::Bind(BindRequest request, OnBound on_bound) {
  const auto binding = std::make_shared<Binding>(Binding{*this, std::move(on_bound)});
  const Graph& graph = *request.graph;
  for (const int32_t call : graph.model_calls) {
    if (!CallsByName(graph.nodes[call])) continue;
    absl::StatusOr<ServedRef> version =
        catalog_.Resolve(request.user, graph.nodes[call], request.served);
    if (!version.ok()) return binding->End(graph.Blame(call, version.status()));
    binding->versions.push_back(*std::move(version));
  }
  const bool use_hints = !request.has_default_device;
  std::string key = ExpansionKey(graph, binding->versions, use_hints);
  if (const auto* known = expanded_.Find(key)) {
    binding->expanded = *known;
    return FetchNext(binding);
  }
  executor_.Offload([this, binding = std::shared_ptr(binding), use_hints, key = std::move(key),
                     held = request.graph]() mutable {
    absl::StatusOr<ExpandedGraph> made = ExpandNamedCalls(*held, binding->versions, use_hints);
    executor_.Post([this, binding = std::move(binding), key = std::move(key),
                    made = std::move(made)]() mutable {
      if (!made.ok()) return binding->End(made.status());
      binding->expanded = std::make_shared<const ExpandedGraph>(*std::move(made));
      expanded_.Insert(key, binding->expanded, binding->expanded->graph->Weight());
      FetchNext(binding);
    });
  });
}

void ModelLoader::FetchNext(const std::shared_ptr<Binding>& binding) {
  while (binding->fetched.size() < binding->versions.size()) {
    const ServedRef& version = binding->versions[binding->fetched.size()];
    std::optional<std::vector<ModelRef>> models = ModelsOfCalls(*version);
    if (!models.has_value()) {
      return Fetch(version, [this, binding](const absl::StatusOr<std::vector<ModelRef>>& read) {
        read.ok() ? FetchNext(binding) : binding->End(read.status());
      });
    }
    for (const ModelRef& model : *models) models_.BeginJob(*model);
    binding->fetched.push_back(*std::move(models));
  }
  binding->End(absl::OkStatus());
}

void ModelLoader::Fetch(const ServedRef& model, OnFetched on_fetched) {
  if (auto models = ModelsOfCalls(*model)) return on_fetched(*std::move(models));
  State& state = states_[model->id];
  state.ids.resize(model->readers.size());
  state.waiting.push_back(std::move(on_fetched));
  if (state.waiting.size() == 1) ReadNext(model, {});
}

// `held` has the models so far, which are kept from eviction while the rest are read.
void ModelLoader::ReadNext(const ServedRef& model, std::vector<ModelRef> held) {
  while (held.size() < model->readers.size()) {
    ModelRef next = InMemory(*model, held.size());
    if (next == nullptr) break;
    models_.BeginJob(*next);
    held.push_back(std::move(next));
  }
  if (held.size() == model->readers.size()) return EndReading(*model, held, absl::OkStatus());
  model->readers[held.size()](StoreOwnerOf(*model),
                              [this, model, held](const absl::StatusOr<ModelRef>& read) {
                                if (!read.ok()) return EndReading(*model, held, read.status());
                                states_[model->id].ids[held.size()] = (*read)->content->id;
                                ReadNext(model, held);
                              });
}

void ModelLoader::EndReading(const ServedModel& model, const std::vector<ModelRef>& held,
                             const absl::Status& status) {
  State& state = states_[model.id];
  std::vector<OnFetched> waiting = std::exchange(state.waiting, {});
  absl::StatusOr<std::vector<ModelRef>> answer;
  if (status.ok()) {
    state.unloaded = false;
    ApplyKeepLoaded(model);
    answer = ModelsOfCalls(model).value_or(std::vector<ModelRef>());
  } else {
    answer = WithContext(status, absl::StrCat("cannot load the model ", Quote(model.name)));
  }
  for (OnFetched& on_fetched : waiting) on_fetched(answer);
  for (const ModelRef& it : held) models_.EndJob(*it);
}

ModelRef ModelLoader::InMemory(const ServedModel& model, size_t reader) const {
  const auto state = states_.find(model.id);
  if (state == states_.end() || reader >= state->second.ids.size()) return nullptr;
  return models_.Find(StoreOwnerOf(model), state->second.ids[reader]).value_or(nullptr);
}

std::optional<std::vector<ModelRef>> ModelLoader::ModelsOfCalls(const ServedModel& model) const {
  std::vector<ModelRef> models;
  models.reserve(model.body->model_calls.size());
  for (const int32_t call : model.body->model_calls) {
    models.push_back(InMemory(model, ReaderOfCall(model.body->nodes[call])));
    if (models.back() == nullptr) return std::nullopt;
  }
  return models;
}

void ModelLoader::Load(const Caller& caller, const std::string& name, Done done) {
  std::function<void()> load = [this, caller, name, done = std::move(done)] {
    const absl::StatusOr<ServedRef> model = catalog_.Find(caller.user, name);
    if (!model.ok()) return done(model.status());
    states_[(*model)->id].unloaded = false;
    WarmUp(*this, *model, {caller}, done);
  };
  const NamedModel* known = catalog_.Lookup(caller.user, name).value_or(nullptr);
  const bool is_published = known != nullptr && known->owner != kRepositoryOwner;
  refresh_ == nullptr || is_published ? load() : refresh_(name, std::move(load));
}

absl::Status ModelLoader::Unload(const Caller& caller, std::string_view name) {
  ASSIGN_OR_RETURN(const NamedModel* model, catalog_.Lookup(caller.user, name));
  if (!caller.is_admin()) RETURN_IF_ERROR(CheckOwner(*model, caller.user, "unload"));
  for (const auto& [number, version] : model->versions) {
    Free(*version);
    states_[version->id].unloaded = true;
  }
  return absl::OkStatus();
}

bool ModelLoader::WasUnloaded(const ServedModel& model) const {
  const auto state = states_.find(model.id);
  return state != states_.end() && state->second.unloaded;
}

std::set<int32_t> ModelLoader::DevicesOf(const ServedModel& model) const {
  std::set<int32_t> devices;
  for (const ModelRef& part : models_.List(StoreOwnerOf(model))) devices.merge(ReadyDevices(*part));
  return devices;
}

bool ModelLoader::IsCurrent(const ServedModel& model) const {
  const NamedModel* named = catalog_.Own(model.owner, model.name);
  return named != nullptr && named->current != 0 &&
         named->versions.at(named->current)->id == model.id;
}

void ModelLoader::ApplyKeepLoaded(const ServedModel& model) {
  const bool keep = IsCurrent(model) && catalog_.Own(model.owner, model.name)->keep_loaded;
  for (const ModelRef& part : models_.List(StoreOwnerOf(model))) part->keep_loaded = keep;
}

void ModelLoader::OnSwitched(const ServedRef& current, const ServedRef& replaced) {
  if (current != nullptr) ApplyKeepLoaded(*current);
  if (replaced == nullptr || replaced == current) return;
  ApplyKeepLoaded(*replaced);
  executor_.PostAfter(kReplacedGrace, [this, weak = std::weak_ptr(replaced)] {
    const ServedRef model = weak.lock();
    if (model != nullptr && !IsCurrent(*model)) Free(*model);
  });
}

void ModelLoader::Free(const ServedModel& model) {
  // Those that wait for it count on the models that have been read so far.
  const auto state = states_.find(model.id);
  if (state == states_.end() || !state->second.waiting.empty()) return;
  const std::string owner = StoreOwnerOf(model);
  for (const ModelRef& part : models_.List(owner)) models_.Unload(owner, part->content->id);
}

void ModelLoader::Retire(ServedRef model, std::function<void()> on_gone) {
  retired_.push_back({std::move(model), std::move(on_gone)});
}

void ModelLoader::Sweep() {
  for (Retired& it : std::exchange(retired_, {})) {
    if (it.model.use_count() > 1) {
      retired_.push_back(std::move(it));
      continue;
    }
    Free(*it.model);
    states_.erase(it.model->id);
    if (it.on_gone != nullptr) it.on_gone();
  }
}

void ModelLoader::Maintain() {
  Sweep();
  executor_.PostAfter(kSweepPeriod, [this] { Maintain(); });
}

}  // namespace gpuyard::server
