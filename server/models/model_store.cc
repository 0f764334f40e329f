#include "server/models/model_store.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kRoomPatience{10};
constexpr std::chrono::milliseconds kRoomPause{20};
constexpr std::chrono::seconds kUpkeepPeriod{1};

bool HasLostWeights(const WeightSet& set) {
  return std::ranges::any_of(set.weights, [](const JobInput::Held& weight) {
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
                       WorkerLauncher launcher, std::filesystem::path worker_program,
                       std::chrono::seconds hang_timeout)
    : executor_(executor),
      pool_(pool),
      machine_(machine),
      launcher_(std::move(launcher)),
      worker_program_(std::move(worker_program)),
      hang_timeout_(hang_timeout) {
  executor_.PostAfter(kUpkeepPeriod, [this] { Maintain(); });
}

void ModelStore::ProbeRuntime() {
  std::call_once(probed_, [this] { obstacles_ = ProbeOnnxRuntime(worker_program_); });
}

const std::string& ModelStore::ObstacleOn(int32_t device) const {
  return pool_.inventory().devices[device].card ? obstacles_.on_card : obstacles_.on_cpu;
}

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
  model->last_used = executor_.Now();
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
  for (const std::shared_ptr<ModelWorker>& worker : model.workers) worker->Stop();
  models_.erase({model.owner, model.content->id});
}

absl::StatusOr<std::shared_ptr<ModelWorker>> ModelStore::StartWorker(Model& model, int32_t device,
                                                                     BlockRef reservation) {
  ASSIGN_OR_RETURN(std::shared_ptr<ModelWorker> worker,
                   ModelWorker::Start(executor_, launcher_, device,
                                      pool_.inventory().devices[device], std::move(reservation)));
  workers_.push_back(worker);
  return model.workers.emplace_back(std::move(worker));
}

void ModelStore::ForEachBlock(int32_t memory,
                              absl::FunctionRef<void(const BlockRef&, bool kept)> visit) const {
  for (const auto& [key, model] : models_) {
    // A job that waits for memory holds on to its model's files.
    if (memory == kHostMemory) visit(model->content->block, model->keep_loaded || model->jobs > 0);
    for (const std::shared_ptr<ModelWorker>& worker : model->workers) {
      if (worker->usable() && machine_.MemoryOf(worker->device()) == memory) {
        visit(worker->reservation(), model->keep_loaded);
      }
    }
    for (const WeightSet& set : model->weight_sets) {
      for (const JobInput::Held& weight : set.weights) {
        if (weight.block != nullptr && machine_.MemoryOf(weight.device) == memory) {
          visit(weight.block, model->keep_loaded);
        }
      }
    }
  }
}

void ModelStore::ListEvictable(const ModelRef& model, int32_t memory,
                               std::vector<Evictable>& list) {
  for (const std::shared_ptr<ModelWorker>& worker : model->workers) {
    if (!worker->usable() || machine_.MemoryOf(worker->device()) != memory) continue;
    list.push_back(
        {false, worker->last_used, worker->reservation()->bytes, [worker] { worker->Stop(); }});
  }
  for (WeightSet& set : model->weight_sets) {
    int64_t bytes = 0;
    for (const JobInput::Held& weight : set.weights) {
      if (weight.block != nullptr && machine_.MemoryOf(weight.device) == memory) {
        bytes += weight.block->bytes;
      }
    }
    if (bytes > 0) list.push_back({false, set.last_used, bytes, [&set] { set.weights.clear(); }});
  }
  if (memory == kHostMemory && model->jobs == 0) {
    list.push_back(
        {true, model->last_used, model->content->block->bytes, [this, model] { Remove(*model); }});
  }
}

bool ModelStore::Evict(int32_t memory, int64_t bytes, Urgency urgency) {
  int64_t leaving = 0;
  for (const std::shared_ptr<ModelWorker>& worker : workers_) {
    if (!worker->usable() && worker->reservation() != nullptr &&
        machine_.MemoryOf(worker->device()) == memory) {
      leaving += worker->reservation()->bytes;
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
  for (const auto& [key, model] : models_) {
    std::erase_if(model->weight_sets, [](const WeightSet& set) { return set.weights.empty(); });
  }
  return leaving > 0;
}

// Nothing of ours stays on a GPU that we do not use, or that the ledger has forgotten.
void ModelStore::Maintain() {
  const auto has_gone = [](const auto& worker) { return worker->reservation() == nullptr; };
  std::erase_if(workers_, has_gone);
  // Nothing predicts a whole model's time, so it gets longer.
  for (const auto& worker : workers_) worker->Supervise(10 * hang_timeout_.count());
  for (const auto& [key, model] : models_) {
    const auto is_stale = [&, &model = model](Clock::time_point last_used) {
      return !model->keep_loaded && model->jobs == 0 &&
             executor_.Now() - last_used >= Pool::kIdleGpuWorkerLifetime;
    };
    std::erase_if(model->workers, has_gone);
    for (const std::shared_ptr<ModelWorker>& worker : model->workers) {
      if (is_stale(worker->last_used) || worker->reservation()->slab->lost) worker->Stop();
    }
    std::erase_if(model->weight_sets, [&](const WeightSet& set) {
      return is_stale(set.last_used) || HasLostWeights(set);
    });
  }
  executor_.PostAfter(kUpkeepPeriod, [this] { Maintain(); });
}

}  // namespace gpuyard::server
