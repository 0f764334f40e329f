#include "server/tensors/tensor_store.h"

#include <absl/strings/str_cat.h>

#include <set>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/jobs/stage_error.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

constexpr DiskBudget::Terms kTensorDisk = {
    .contents = "named tensors",
    .flag = "--tensor-disk",
    .limit = "tensor_disk",
    .remedy =
        "Their owners can list them with `gpuyard tensors`, and free them with `gpuyard tensors "
        "free NAME`. An admin can raise --tensor-disk."};
constexpr std::chrono::seconds kRemovalPause{1};

// Even the smallest file takes a block.
int64_t DiskBytesOf(const Resident& tensor) {
  constexpr int64_t kBlockBytes = 4096;
  return std::max(ByteSize(tensor.type), kBlockBytes);
}

absl::Status TensorDamaged(const Resident& tensor, const std::filesystem::path& path) {
  return MakeError(
      absl::StatusCode::kDataLoss, "TENSOR_DAMAGED",
      absl::StrCat("the file of resident tensor ", Quote(tensor.name), ", ", path.string(),
                   " on the server, is missing or damaged; free the ", "tensor and make it again"),
      {{"tensor", tensor.id}});
}

absl::Status WriteTensorFile(const std::filesystem::path& path, const HostBytes& data) {
  ASSIGN_OR_RETURN(BundleWriter writer, BundleWriter::Create(path, std::ssize(data.bytes)));
  RETURN_IF_ERROR(writer.Append(data.text()));
  // The id shows whether a sound file is in another tensor's place.
  return writer.Commit(path.filename().string()).status();
}

}  // namespace

TensorStore::TensorStore(Executor& executor, Store& store, Scheduler& scheduler,
                         TensorCopier& copier, Setup setup)
    : executor_(executor),
      store_(store),
      residents_(scheduler.residents()),
      machine_(scheduler.machine()),
      copier_(copier),
      memory_only_(setup.memory_only),
      folder_(setup.folder),
      why_off_(setup.why_off),
      budget_(kTensorDisk, setup.disk_bytes, folder_.parent_path()) {
  if (memory_only_) return;
  if (why_off_.empty()) RemoveStrayFiles(setup);
  executor_.Post([this, tensors = std::move(setup.tensors)]() mutable {
    residents_.SetStorage(*this);
    for (StoredTensor& stored : tensors) {
      budget_.Add(stored.tensor.owner, DiskBytesOf(stored.tensor));
      residents_.Restore(FromStored(std::move(stored), machine_, executor_.Now()));
    }
  });
}

absl::Status TensorStore::CheckRoom(int64_t bytes) {
  if (why_off_.empty()) {
    return WithContext(budget_.CheckRoom(bytes), "cannot store the named tensor");
  }
  return MakeError(absl::StatusCode::kFailedPrecondition, "NAMED_TENSORS_OFF",
                   absl::StrCat("this server cannot store named tensors, since ", why_off_,
                                "; leave out the name, or use a server that has a --state-dir of "
                                "its own"));
}

void TensorStore::Save(std::span<const Resident> tensors, OnDone on_saved) {
  const auto waiter = std::make_shared<Waiter>(std::move(on_saved));
  for (const Resident& given : tensors) {
    if (memory_only_ || given.name.empty() || !waiter->status.ok()) continue;
    const Resident* tensor = residents_.Get(given.owner, given.id);
    if (tensor == nullptr || tensor->stored) continue;
    // A repeated request finds its tensor on the way to the disk already.
    if (const auto found = saving_.find(given.id); found != saving_.end()) {
      found->second.push_back(waiter);
      continue;
    }
    waiter->status = CheckRoom(DiskBytesOf(given));
    if (!waiter->status.ok()) {
      residents_.Free(given.owner, given.id);
      continue;
    }
    budget_.Add(given.owner, DiskBytesOf(given));
    saving_[given.id] = {waiter};
    WriteFile(*tensor);
  }
}

void TensorStore::WriteFile(const Resident& tensor) {
  copier_.ToHost(tensor, [this, owner = tensor.owner, id = tensor.id](const auto& data) {
    // Clients send a job again after INPUTS_LOST.
    if (!data.ok() && ErrorReason(data.status()) == "TENSOR_LOST") {
      return EndSave(owner, id, InputsLost(ErrorField(data.status(), "device"), "its worker died"));
    }
    if (!data.ok()) return EndSave(owner, id, data.status());
    store_.files().Run([path = folder_ / id, data = *data] { return WriteTensorFile(path, data); },
                       [this, owner, id](const absl::Status& status) {
                         status.ok() ? WriteRow(owner, id) : EndSave(owner, id, status);
                       });
  });
}

void TensorStore::WriteRow(const std::string& owner, const std::string& id) {
  const Resident* tensor = residents_.Get(owner, id);
  if (tensor == nullptr) return EndSave(owner, id, absl::OkStatus());
  store_.Write({SaveTensor(ToStored(*tensor, machine_, executor_.Now()))},
               [this, owner, id](const absl::Status& status) {
                 EndSave(owner, id, NotRecorded("the tensor", status));
               });
}

void TensorStore::EndSave(const std::string& owner, const std::string& id,
                          const absl::Status& status) {
  if (!status.ok()) residents_.Free(owner, id);
  const bool lives = residents_.MarkStored(owner, id);
  const auto entry = saving_.extract(id);
  for (const std::shared_ptr<Waiter>& waiter : entry.mapped()) waiter->status.Update(status);
  if (!lives) RemoveFile(id, [](const absl::Status& /*status*/) {});
}

void TensorStore::Load(const Resident& tensor, OnLoaded on_loaded) {
  std::vector<OnLoaded>& waiting = loading_[tensor.id];
  waiting.push_back(std::move(on_loaded));
  if (waiting.size() > 1) return;
  const auto file = std::make_shared<BundleReader>();
  store_.files().Run(
      [file, id = tensor.id, path = folder_ / tensor.id, bytes = ByteSize(tensor.type)] {
        ASSIGN_OR_RETURN(*file, BundleReader::Open(path));
        const bool is_its = file->TakeMessage() == id && file->bytes_left() == bytes;
        return is_its ? absl::OkStatus() : absl::DataLossError("it is another tensor's file");
      },
      [this, tensor, file](const absl::Status& status) {
        status.ok() ? Upload(tensor, file, tensor.home) : EndLoad(tensor, status);
      });
}

// If its GPU is leased, faulty or full, it goes to the host, like a tensor that has made room.
void TensorStore::Upload(const Resident& tensor, const std::shared_ptr<const BundleReader>& file,
                         int32_t device) {
  const bool to_gpu = device < machine_.first_cpu();
  const auto fill = [this, file](HostBytes place, OnDone on_filled) {
    store_.files().Run([file, place = std::move(place)] { return file->ReadAt(0, place.bytes); },
                       std::move(on_filled));
  };
  copier_.ToDevice({.owner = tensor.owner,
                    .type = tensor.type,
                    .device = device,
                    .may_wait = !to_gpu,
                    .fill = fill},
                   [this, tensor, file, to_gpu](const absl::StatusOr<JobInput::Held>& loaded) {
                     !loaded.ok() && to_gpu ? Upload(tensor, file, machine_.first_cpu())
                                            : EndLoad(tensor, loaded);
                   });
}

void TensorStore::EndLoad(const Resident& tensor, absl::StatusOr<JobInput::Held> loaded) {
  if (absl::IsDataLoss(loaded.status())) {
    loaded = TensorDamaged(tensor, folder_ / tensor.id);
    LogWarning(loaded.status().message(), {{"user", tensor.owner}});
  }
  if (loaded.ok()) residents_.SetMemory(tensor.owner, tensor.id, loaded->block, loaded->device);
  const auto entry = loading_.extract(tensor.id);
  if (residents_.Get(tensor.owner, tensor.id) == nullptr) {
    RemoveFile(tensor.id, [](const absl::Status& /*status*/) {});
  }
  for (const OnLoaded& on_loaded : entry.mapped()) on_loaded(loaded);
}

void TensorStore::Free(const std::string& owner, std::span<const std::string> ids,
                       OnDone on_freed) {
  const auto waiter = std::make_shared<Waiter>(std::move(on_freed));
  for (const std::string& id : ids) {
    residents_.Free(owner, id);
    if (const auto found = removing_.find(id); found != removing_.end()) {
      found->second.push_back(waiter);
    }
  }
}

void TensorStore::Remove(const Resident& tensor) {
  if (!tensor.stored && !saving_.contains(tensor.id)) return;
  budget_.Add(tensor.owner, -DiskBytesOf(tensor));
  removing_.try_emplace(tensor.id);
  RemoveRow(tensor.id);
}

// The file goes even if the row cannot yet, since that may be what makes room.
void TensorStore::RemoveRow(const std::string& id) {
  store_.Write({ForgetTensor(id)}, [this, id](const absl::Status& status) {
    RemoveFile(id, [this, id, status](const absl::Status& /*removed*/) {
      const Waiters waiters = std::exchange(removing_.at(id), {});
      for (const std::shared_ptr<Waiter>& waiter : waiters) {
        waiter->status.Update(NotRecorded("that the tensor is freed", status));
      }
      if (status.ok()) {
        removing_.erase(id);
      } else {
        executor_.PostAfter(kRemovalPause, [this, id] { RemoveRow(id); });
      }
    });
  });
}

// A save or a load that is under way removes the file when it ends.
void TensorStore::RemoveFile(const std::string& id, OnDone on_removed) {
  if (saving_.contains(id) || loading_.contains(id)) return on_removed(absl::OkStatus());
  store_.files().Run(
      [path = folder_ / id] {
        unlink(path.c_str());
        return absl::OkStatus();
      },
      std::move(on_removed));
}

// Those of another database stay, since an admin may have put it aside to mend it.
void TensorStore::RemoveStrayFiles(const Setup& setup) const {
  std::set<std::string_view> wanted;
  for (const StoredTensor& stored : setup.tensors) wanted.insert(stored.tensor.id);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    const std::string id = entry.path().filename();
    if (id.starts_with(setup.node_id) && !wanted.contains(id)) {
      std::filesystem::remove(entry.path(), ignored);
    }
  }
}

}  // namespace gpuyard::server
