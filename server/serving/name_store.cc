#include "server/serving/name_store.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

constexpr DiskBudget::Terms kModelDisk = {
    .contents = "named models",
    .flag = "--model-disk",
    .limit = "model_disk",
    .remedy =
        "Remove old versions with `gpuyard models remove NAME:VERSION`, or ask an admin to raise "
        "--model-disk."};

ServedRef CurrentOf(const NamedModel* model) {
  return model == nullptr || model->current == 0 ? nullptr : model->versions.at(model->current);
}

}  // namespace

NameStore::NameStore(Store& store, ModelStore& models, Catalog& catalog, ModelLoader& loader,
                     Setup setup)
    : store_(store),
      catalog_(catalog),
      loader_(loader),
      why_off_(std::move(setup.why_off)),
      files_(setup.folder, models, store.files()),
      budget_(kModelDisk, setup.disk_bytes, setup.folder.parent_path()) {
  if (why_off_.empty()) Restore(std::move(setup.stored));
}

void NameStore::Restore(StoredNames stored) {
  files_.RemoveAllBut(stored.versions);
  for (StoredVersion& version : stored.versions) {
    budget_.Add(version.owner, version.disk_bytes);
    auto key = std::tuple(version.owner, version.name, version.version);
    versions_.emplace(std::move(key), std::move(version));
  }
  for (NamedModel& model : stored.names) {
    for (auto it = versions_.lower_bound({model.owner, model.name, 0});
         it != versions_.end() && it->second.owner == model.owner && it->second.name == model.name;
         ++it) {
      const int64_t number = it->second.version;
      const absl::StatusOr<std::shared_ptr<ServedModel>> version = files_.Read(it->second);
      if (version.ok()) {
        (*version)->sharing = catalog_.SharingOf(model.owner, model.name);
        model.versions[number] = *version;
      } else {
        model.problems[number] = version.status().message();
        LogWarning(version.status().message(), {{"model", model.name}, {"version", number}});
      }
    }
    // Callers get an error, and not a version that nobody chose.
    if (!model.versions.contains(model.current)) model.current = 0;
    catalog_.Set(std::move(model));
  }
}

void NameStore::Apply(Change change, Done done) {
  changes_.emplace_back(std::move(change), std::move(done));
  if (changes_.size() == 1) ApplyNext();
}

void NameStore::ApplyNext() {
  const auto end = [this](const absl::Status& status) {
    const Done done = std::move(changes_.front().second);
    changes_.pop_front();
    if (!changes_.empty()) loader_.executor().Post([this] { ApplyNext(); });
    // A version that was removed gives its room back before its remover is answered.
    loader_.Sweep();
    done(status);
  };
  absl::StatusOr<std::optional<Edit>> made = changes_.front().first();
  if (!made.ok() || !made->has_value()) return end(made.status());
  Edit& edit = **made;
  const NamedModel& model = edit.model;
  const bool in_repository = model.owner == kRepositoryOwner;
  const NamedModel* before = catalog_.Own(model.owner, model.name);
  // Of the repository's models, only that they hold their names is stored.
  if (in_repository && before != nullptr && before->reserved == model.reserved &&
      before->last_version == model.last_version) {
    Install(std::move(edit));
    return end(absl::OkStatus());
  }
  const bool stays = model.reserved || !model.versions.empty() || !model.problems.empty();
  std::vector<Statement> statements = {stays ? SaveName(model) : ForgetName(model)};
  if (edit.added.has_value()) statements.push_back(SaveVersion(*edit.added));
  for (const StoredVersion& gone : RemovedBy(model)) statements.push_back(ForgetVersion(gone.id));
  store_.Write(std::move(statements), [this, end, in_repository,
                                       edit = std::move(edit)](const absl::Status& status) mutable {
    // A full disk is no reason not to serve what lies on another.
    if (status.ok() || in_repository) Install(std::move(edit));
    end(NotRecorded("the model", status));
  });
}

std::vector<StoredVersion> NameStore::RemovedBy(const NamedModel& model) const {
  std::vector<StoredVersion> removed;
  for (auto it = versions_.lower_bound({model.owner, model.name, 0});
       it != versions_.end() && it->second.owner == model.owner && it->second.name == model.name;
       ++it) {
    const int64_t number = it->second.version;
    if (!model.versions.contains(number) && !model.problems.contains(number)) {
      removed.push_back(it->second);
    }
  }
  return removed;
}

void NameStore::Install(Edit edit) {
  const NamedModel* before = catalog_.Own(edit.model.owner, edit.model.name);
  const ServedRef replaced = CurrentOf(before);
  const ServedRef current = CurrentOf(&edit.model);
  std::map<int64_t, ServedRef> lost;
  if (before != nullptr) lost = before->versions;
  for (const auto& [number, version] : edit.model.versions) {
    if (lost.contains(number) && lost[number] == version) lost.erase(number);
  }
  for (const StoredVersion& gone : RemovedBy(edit.model)) {
    versions_.erase({gone.owner, gone.name, gone.version});
    const auto served = lost.extract(gone.version);
    served.empty() ? Discard(gone)
                   : loader_.Retire(served.mapped(), [this, gone] { Discard(gone); });
  }
  for (auto& [number, version] : lost) loader_.Retire(std::move(version));
  if (edit.added.has_value()) {
    versions_[{edit.added->owner, edit.added->name, edit.added->version}] = *edit.added;
  }
  catalog_.Set(std::move(edit.model));
  loader_.OnSwitched(current, replaced);
}

absl::Status NameStore::CheckOn() const {
  if (why_off_.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "NAMED_MODELS_OFF",
                   absl::StrCat("this server cannot store named models, since ", why_off_,
                                "; use a server that has a --state-dir of its own"));
}

absl::Status NameStore::Reserve(const StoredVersion& version) {
  loader_.Sweep();
  RETURN_IF_ERROR(budget_.CheckRoom(version.disk_bytes));
  budget_.Add(version.owner, version.disk_bytes);
  return absl::OkStatus();
}

void NameStore::Discard(const StoredVersion& version) {
  budget_.Add(version.owner, -version.disk_bytes);
  disk().Run([this, version] { files_.Remove(version); });
}

const StoredVersion* NameStore::FindRequest(const std::string& owner,
                                            const std::string& request_id) const {
  if (request_id.empty()) return nullptr;
  for (auto it = versions_.lower_bound({owner, "", 0});
       it != versions_.end() && it->second.owner == owner; ++it) {
    if (it->second.request_id == request_id) return &it->second;
  }
  return nullptr;
}

}  // namespace gpuyard::server
