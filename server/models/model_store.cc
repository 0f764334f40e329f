#include "server/models/model_store.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/models/ways.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kRoomPatience{10};
constexpr std::chrono::milliseconds kRoomPause{20};
constexpr std::chrono::seconds kUpkeepPeriod{1};
// The time that a client has, after an upload, to send the job that it uploaded the model for.
constexpr std::chrono::seconds kUploadGrace{2};

bool HasLostWeights(const WeightSet& set) {
  return std::ranges::any_of(set.weights, [](const WeightSet::Held& weight) {
    return weight.block != nullptr && weight.block->slab->lost;
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ModelContent>> ReadModel(std::vector<ModelContent::File> files,
                                                              BlockRef block) {
  auto content = std::make_shared<ModelContent>();
  OnnxDataFiles by_name;
  std::string listing;
  for (const ModelContent::File& file : files) {
    const std::string_view bytes(reinterpret_cast<const char*>(block->data() + file.offset),
                                 file.bytes);
    if (Digest(bytes) != file.sha256) {
      return InvalidModel(absl::StrCat(file.name.empty() ? "its file" : Quote(file.name),
                                       " does not match its sha256; was it being written?"));
    }
    by_name[file.name] = bytes;
    absl::StrAppend(&listing, file.sha256, " ", file.name, "\n");
    content->bytes += file.bytes;
  }
  ASSIGN_OR_RETURN(onnx_file::Model parsed, ParseOnnx(by_name.at("")));
  absl::Status status = ExternalLocations(parsed).status();
  ForEachOnnxTensor(parsed, [&](const onnx_file::Tensor& tensor) {
    if (IsExternal(tensor)) status.Update(ExternalBytes(tensor, by_name).status());
  });
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(content->imported, ImportModel(parsed, by_name));
  content->outline = work::OutlineOf(parsed, by_name);
  content->id = Digest(listing);
  content->files = std::move(files);
  content->block = std::move(block);
  content->inputs = OnnxInputs(parsed);
  content->outputs = OnnxOutputs(parsed);
  return content;
}

ModelStore::ModelStore(Executor& executor, Pool& pool, const Machine& machine,
                       WorkerLauncher launcher, std::filesystem::path worker_program)
    : executor_(executor),
      pool_(pool),
      machine_(machine),
      launcher_(std::move(launcher)),
      worker_program_(std::move(worker_program)),
      obstacles_(pool.inventory().devices.size()) {
  executor_.PostAfter(kUpkeepPeriod, [this] { Maintain(); });
}

void ModelStore::ProbeRuntime() {
  std::call_once(probed_,
                 [this] { obstacles_ = ProbeOnnxRuntime(worker_program_, pool_.inventory()); });
}

const std::string& ModelStore::ObstacleOn(int32_t device) const { return obstacles_[device]; }

void ModelStore::AllocateOnHost(std::vector<Ledger::Request> requests, OnRoom on_room) {
  AllocateBy(executor_.Now() + kRoomPatience, std::move(requests), std::move(on_room));
}

void ModelStore::AllocateBy(Clock::time_point deadline, std::vector<Ledger::Request> requests,
                            OnRoom on_room) {
  Ledger& ledger = pool_.host_ledger();
  int64_t bytes = 0;
  for (const Ledger::Request& request : requests) bytes += request.bytes;
  if (bytes <= ledger.available()) return on_room(ledger.Allocate(requests));
  if (bytes > ledger.capacity() || executor_.Now() > deadline) {
    const std::string& device = machine_.devices[machine_.first_cpu()].name;
    return on_room(
        MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                  absl::StrCat("out of memory on ", device, ": it needs ", BytesText(bytes),
                               ", but ", BytesText(ledger.available()),
                               " is free; free some tensors or models, or raise --host-memory"),
                  {{"device", device},
                   {"needed_bytes", absl::StrCat(bytes)},
                   {"available_bytes", absl::StrCat(ledger.available())}}));
  }
  Evict(kHostMemory, bytes - ledger.available(), Urgency::kIdle);
  executor_.PostAfter(kRoomPause, [this, deadline, requests = std::move(requests),
                                   on_room = std::move(on_room)]() mutable {
    AllocateBy(deadline, std::move(requests), std::move(on_room));
  });
}

ModelRef ModelStore::Add(const std::string& owner, std::string name,
                         std::shared_ptr<const ModelContent> content) {
  ModelRef& model = models_[{owner, content->id}];
  if (model == nullptr) {
    model = std::make_shared<Model>();
    // A guess, until one has been loaded.
    model->load_seconds = 0.2 + static_cast<double>(content->bytes) / 500e6;
    model->content = std::move(content);
    model->owner = owner;
  }
  model->name = std::move(name);
  model->unloaded = false;
  model->last_used = model->uploaded = executor_.Now();
  return model;
}

absl::StatusOr<ModelRef> ModelStore::Find(const std::string& owner, const std::string& id) const {
  const auto found = models_.find({owner, id});
  if (found != models_.end() && !found->second->unloaded) return found->second;
  return MakeError(absl::StatusCode::kNotFound, "MODEL_NOT_FOUND",
                   absl::StrCat("the server has no model ", Quote(id), " of yours; upload it"),
                   {{"model", id}});
}

std::vector<ModelRef> ModelStore::List(const std::string& owner) const {
  std::vector<ModelRef> list;
  for (auto it = models_.lower_bound({owner, ""}); it != models_.end() && it->first.first == owner;
       ++it) {
    if (!it->second->unloaded) list.push_back(it->second);
  }
  return list;
}

void ModelStore::Unload(const std::string& owner, const std::string& id) {
  const absl::StatusOr<ModelRef> model = Find(owner, id);
  if (!model.ok()) return;
  (*model)->unloaded = true;
  (*model)->keep_loaded = false;
  if ((*model)->jobs == 0) Remove(**model);
}

void ModelStore::BeginJob(Model& model) {
  ++model.jobs;
  std::erase_if(model.weight_sets, HasLostWeights);
}

void ModelStore::EndJob(Model& model) {
  model.last_used = executor_.Now();
  if (--model.jobs == 0 && model.unloaded) Remove(model);
}

void ModelStore::Remove(Model& model) {
  for (const std::shared_ptr<Replica>& replica : model.replicas) replica->Stop();
  models_.erase({model.owner, model.content->id});
}

void ModelStore::Inline(std::shared_ptr<const Graph> graph, InliningOptions options,
                        OnInlined on_inlined) {
  std::string key = graph->id + options.Key();
  if (const auto* known = inlined_.Find(key)) return on_inlined(*known);
  executor_.Offload([this, key = std::move(key), graph = std::move(graph),
                     options = std::move(options), on_inlined = std::move(on_inlined)]() mutable {
    executor_.Post([this, key = std::move(key), made = InlineModels(*graph, options),
                    on_inlined = std::move(on_inlined)]() mutable {
      if (!made.ok()) return on_inlined(made.status());
      const auto inlined = std::make_shared<const InlinedGraph>(*std::move(made));
      inlined_.Insert(key, inlined, inlined->graph->Weight());
      on_inlined(inlined);
    });
  });
}

absl::StatusOr<std::shared_ptr<Replica>> ModelStore::StartReplica(const ModelRef& model,
                                                                  int32_t device, bool uses_tf32,
                                                                  BlockRef reservation,
                                                                  uint64_t job) {
  if (const std::shared_ptr<Replica> too_small = model->ReplicaOn(device, uses_tf32)) {
    too_small->Stop();
  }
  ASSIGN_OR_RETURN(std::shared_ptr<Replica> replica,
                   Replica::Start(pool_, launcher_, device, std::move(reservation)));
  const DeviceInfo& info = pool_.inventory().devices[device];
  const Block& block = *model->content->block;
  LoadModel load{.most_bytes = replica->bytes() - ModelWorkerOverhead(machine_.devices[device]),
                 .on_card = info.card.has_value(),
                 .allow_tf32 = uses_tf32,
                 .threads = std::max(info.cores.threads, 1)};
  for (const ModelContent::File& file : model->content->files) {
    load.files.push_back({file.name, {block.slab->id, block.offset + file.offset, file.bytes}});
  }
  replica->uses_tf32 = uses_tf32;
  replica->last_used = executor_.Now();
  const auto on_loaded = [this, model, replica, start = executor_.Now()](const StageDone& done) {
    replica->loaded = done;
    if (done.outcome != StageDone::Outcome::kOk) return replica->Stop();
    // It counts from the process's start, since that is what a further replica would cost.
    model->load_seconds = ToSeconds(executor_.Now() - start);
  };
  replica->Run({.job = job,
                .blocks = {&block},
                .on_done = on_loaded,
                .request = std::make_shared<WorkerRequest>(std::move(load))});
  replicas_.push_back(replica);
  return model->replicas.emplace_back(std::move(replica));
}

void ModelStore::ForEachBlock(int32_t memory,
                              absl::FunctionRef<void(const BlockRef&, bool kept)> visit) const {
  for (const auto& [key, model] : models_) {
    // A job that waits for memory holds on to its model's files.
    if (memory == kHostMemory) visit(model->content->block, model->keep_loaded || model->jobs > 0);
    for (const std::shared_ptr<Replica>& replica : model->replicas) {
      if (replica->usable() && machine_.MemoryOf(replica->device()) == memory) {
        visit(replica->reservation(), model->keep_loaded);
      }
    }
    for (const WeightSet& set : model->weight_sets) {
      for (const WeightSet::Held& weight : set.weights) {
        if (weight.block != nullptr && machine_.MemoryOf(weight.device) == memory) {
          visit(weight.block, model->keep_loaded);
        }
      }
    }
  }
}

void ModelStore::ListEvictable(const ModelRef& model, int32_t memory,
                               std::vector<Evictable>& list) {
  for (const std::shared_ptr<Replica>& replica : model->replicas) {
    if (!replica->usable() || machine_.MemoryOf(replica->device()) != memory) continue;
    list.push_back(
        {false, replica->last_used, replica->reservation()->bytes, [replica] { replica->Stop(); }});
  }
  for (WeightSet& set : model->weight_sets) {
    int64_t bytes = 0;
    for (const WeightSet::Held& weight : set.weights) {
      if (weight.block != nullptr && machine_.MemoryOf(weight.device) == memory) {
        bytes += weight.block->bytes;
      }
    }
    if (bytes > 0) list.push_back({false, set.last_used, bytes, [&set] { set.weights.clear(); }});
  }
  if (memory == kHostMemory && model->jobs == 0) {
    // A new upload counts as leaving, so whoever needs its memory waits and asks again.
    const auto evict = [this, model] {
      if (executor_.Now() - model->uploaded >= kUploadGrace) Remove(*model);
    };
    list.push_back({true, model->last_used, model->content->block->bytes, evict});
  }
}

bool ModelStore::Evict(int32_t memory, int64_t bytes, Urgency urgency) {
  int64_t leaving = 0;
  for (const std::shared_ptr<Replica>& replica : replicas_) {
    if (!replica->usable() && replica->reservation() != nullptr &&
        machine_.MemoryOf(replica->device()) == memory) {
      leaving += replica->reservation()->bytes;
    }
  }
  std::vector<Evictable> list;
  for (const auto& [key, model] : models_) {
    const Urgency needed = model->keep_loaded ? Urgency::kKeptToo
                           : model->jobs > 0  ? Urgency::kBusyToo
                                              : Urgency::kIdle;
    if (urgency >= needed) ListEvictable(model, memory, list);
  }
  std::ranges::sort(list, {},
                    [](const Evictable& it) { return std::pair(it.is_upload, it.last_used); });
  for (const Evictable& next : list) {
    if (leaving >= bytes) break;
    next.evict();
    leaving += next.bytes;
  }
  // A lease does not wait for all the jobs that hold a replica.
  for (const std::shared_ptr<Replica>& replica : replicas_) {
    const bool is_there = machine_.MemoryOf(replica->device()) == memory;
    if (urgency == Urgency::kKeptToo && is_there && !replica->usable()) replica->Dismiss();
  }
  for (const auto& [key, model] : models_) {
    std::erase_if(model->weight_sets, [](const WeightSet& set) { return set.weights.empty(); });
  }
  return leaving > 0;
}

// Nothing of ours stays on a GPU that we do not use.
void ModelStore::Maintain() {
  const auto has_gone = [](const auto& replica) { return replica->reservation() == nullptr; };
  std::erase_if(replicas_, has_gone);
  for (const auto& [key, model] : models_) {
    const auto is_stale = [&, &model = model](Clock::time_point last_used) {
      return !model->keep_loaded && model->jobs == 0 &&
             executor_.Now() - last_used >= Pool::kIdleGpuWorkerLifetime;
    };
    std::erase_if(model->replicas, has_gone);
    DropUnusedWays(*model, machine_, executor_.Now());
    for (const std::shared_ptr<Replica>& replica : model->replicas) {
      if (is_stale(replica->last_used)) replica->Stop();
    }
    std::erase_if(model->weight_sets, [&](const WeightSet& set) {
      return is_stale(set.last_used) || HasLostWeights(set);
    });
  }
  executor_.PostAfter(kUpkeepPeriod, [this] { Maintain(); });
}

}  // namespace gpuyard::server
