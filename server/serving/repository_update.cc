#include "server/serving/repository_update.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/serving/repository_files.h"
#include "server/serving/warm_up.h"

namespace gpuyard::server {
namespace {

// Goes through the versions from the newest, until it has as many as the policy wants. One thing
// happens at a time: an action, or work on the disk.
class Updater : public std::enable_shared_from_this<Updater> {
 public:
  Updater(const CatalogParts& parts, FolderUpdate update,
          std::function<void(KnownVersions, bool)> on_done)
      : parts_(parts),
        update_(std::move(update)),
        name_(update_.folder.filename()),
        on_done_(std::move(on_done)) {}

  void Begin() {
    if (const NamedModel* model = parts_.catalog.Own(kRepositoryOwner, name_)) before_ = *model;
    absl::Status refusal = CheckModelName(name_);
    refusal.Update(CheckNameFree());
    if (!refusal.ok()) return Refuse(refusal);
    if (!update_.exists) return Commit();
    const auto read = [this]() -> absl::Status {
      ASSIGN_OR_RETURN(folder_, ReadModelFolder(update_.folder));
      return absl::OkStatus();
    };
    parts_.store.disk().Run(read, [self = shared_from_this()](const absl::Status& status) {
      if (!status.ok()) self->NoteProblem(0, status);
      self->TryNext();
    });
  }

 private:
  absl::Status CheckNameFree() {
    const NamedModel* holder = parts_.catalog.Reserved(name_);
    if (holder == nullptr || holder->owner == kRepositoryOwner) return absl::OkStatus();
    worth_retrying_ = update_.exists;
    return absl::AlreadyExistsError(
        absl::StrCat(holder->owner, " has shared a model of that name; rename the folder, or run ",
                     "`gpuyard models remove ", name_, " --release-name`"));
  }

  void Refuse(const absl::Status& cause) {
    if (update_.exists && update_.load) {
      LogWarning(absl::StrCat("not served: ", cause.message()), {{"model", name_}});
    }
    End();
  }

  void NoteProblem(int64_t number, const absl::Status& cause) {
    problems_[number] = cause.message();
    worth_retrying_ = worth_retrying_ || !IsLasting(cause);
  }

  // Whether only a change to the files can help.
  static bool IsLasting(const absl::Status& cause) {
    return absl::IsInvalidArgument(cause) || absl::IsNotFound(cause);
  }

  void Keep(int64_t number) {
    versions_[number] = before_.versions.at(number);
    known_[number] = update_.known[number];
  }

  void TryNext() {
    while (!folder_.versions.empty() && std::ssize(versions_) < folder_.config.latest_versions) {
      const auto next = folder_.versions.extract(std::prev(folder_.versions.end()));
      const int64_t number = next.key();
      const KnownVersion known = update_.known[number];
      if (!before_.versions.contains(number) || known.stamp != next.mapped()) {
        return Read(number, next.mapped());
      }
      if (update_.load && !known.loaded) return Load(before_.versions.at(number), known.stamp);
      Keep(number);
    }
    Commit();
  }

  void Read(int64_t number, const std::string& stamp) {
    const auto read = [this, number]() -> absl::Status {
      ASSIGN_OR_RETURN(draft_, ReadRepositoryVersion(update_.folder, number, folder_.config,
                                                     parts_.models, parts_.store.disk()));
      return absl::OkStatus();
    };
    parts_.store.disk().Run(read, [self = shared_from_this(), number, stamp](const auto& status) {
      if (!status.ok()) return self->Fail(number, status, /*keep_old=*/true);
      self->draft_->sharing =
          self->parts_.catalog.SharingOf(std::string(kRepositoryOwner), self->name_);
      const ServedRef version = std::move(self->draft_);
      self->update_.load ? self->Load(version, stamp) : self->Accept(version, {stamp, false});
    });
  }

  void Load(const ServedRef& version, const std::string& stamp) {
    WarmUp(parts_.loader, version,
           {.caller = {.user = std::string(kRepositoryOwner), .role = Role::kAdmin}},
           [self = shared_from_this(), version, stamp](const absl::Status& status) {
             if (status.ok()) return self->Accept(version, {stamp, true});
             if (ErrorReason(status) == "SHUTTING_DOWN") return;
             const auto old = self->before_.versions.find(version->version);
             const bool is_served = old != self->before_.versions.end() && old->second == version;
             if (!is_served) self->parts_.loader.Retire(version);
             const bool is_broken = is_served && IsLasting(status);
             if (is_broken) self->broken_.insert(version->version);
             self->Fail(version->version, status, !is_broken);
           });
  }

  void Accept(const ServedRef& version, const KnownVersion& known) {
    versions_[version->version] = version;
    known_[version->version] = known;
    TryNext();
  }

  void Fail(int64_t number, const absl::Status& cause, bool keep_old) {
    NoteProblem(number, cause);
    if (keep_old && before_.versions.contains(number)) Keep(number);
    TryNext();
  }

  void Commit() {
    if (versions_.empty() && update_.exists) {
      for (const auto& [number, version] : before_.versions) {
        if (!broken_.contains(number)) Keep(number);
      }
    }
    const auto change = [this]() -> absl::StatusOr<std::optional<NameStore::Edit>> {
      RETURN_IF_ERROR(CheckNameFree());
      const NamedModel* now = parts_.catalog.Own(kRepositoryOwner, name_);
      const bool is_listed = !versions_.empty() || !problems_.empty();
      if (now == nullptr && !is_listed) return std::nullopt;
      const int64_t newest = versions_.empty() ? 0 : versions_.rbegin()->first;
      // A name is kept from users for good only once callers may have come to rely on it.
      const int64_t last = std::max(newest, before_.last_version);
      return NameStore::Edit{{.owner = std::string(kRepositoryOwner),
                              .name = name_,
                              .shared = true,
                              .reserved = is_listed || last > 0,
                              .current = newest,
                              .last_version = last,
                              .versions = versions_,
                              .problems = problems_}};
    };
    parts_.store.Apply(change, [self = shared_from_this()](const absl::Status& status) {
      if (absl::IsAlreadyExists(status)) {
        for (const auto& [number, version] : self->versions_) self->parts_.loader.Retire(version);
        self->known_.clear();
        return self->Refuse(status);
      }
      self->LogChanges();
      self->End();
    });
  }

  void LogChanges() {
    for (const auto& [number, version] : versions_) {
      if (before_.versions.contains(number) && before_.versions.at(number) == version) continue;
      LogInfo("serving from the repository", {{"model", name_}, {"version", number}});
      if (version->ignored.empty()) continue;
      LogWarning(absl::StrCat("these settings of config.pbtxt are ignored: ",
                              absl::StrJoin(version->ignored, ", ")),
                 {{"model", name_}, {"version", number}});
    }
    for (const auto& [number, version] : before_.versions) {
      if (!versions_.contains(number))
        LogInfo("no longer serving", {{"model", name_}, {"version", number}});
    }
    for (const auto& [number, problem] : problems_) {
      if (before_.problems[number] == problem) continue;
      LogWarning(absl::StrCat("not served: ", problem),
                 {{"model", name_}, {"version", number == 0 ? "" : absl::StrCat(number)}});
    }
  }

  void End() {
    parts_.loader.executor().Post([self = shared_from_this()] {
      self->on_done_(std::move(self->known_), self->worth_retrying_);
    });
  }

  const CatalogParts parts_;
  FolderUpdate update_;
  const std::string name_;
  const std::function<void(KnownVersions, bool)> on_done_;
  NamedModel before_;
  ModelFolder folder_;  // With the versions that are still to be tried.
  std::shared_ptr<ServedModel> draft_;

  std::map<int64_t, ServedRef> versions_;
  std::map<int64_t, std::string> problems_;
  std::set<int64_t> broken_;  // They were served unloaded, and have now failed to load.
  KnownVersions known_;
  bool worth_retrying_ = false;
};

}  // namespace

void UpdateFromFolder(const CatalogParts& parts, FolderUpdate update,
                      std::function<void(KnownVersions, bool worth_retrying)> on_done) {
  std::make_shared<Updater>(parts, std::move(update), std::move(on_done))->Begin();
}

}  // namespace gpuyard::server
