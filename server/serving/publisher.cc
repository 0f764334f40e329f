#include "server/serving/publisher.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/serving/publication.h"
#include "server/serving/warm_up.h"

namespace gpuyard::server {

void Publisher::Start() {
  std::vector<ServedRef> kept;
  for (const NamedModel* model : catalog_.ListAll()) {
    if (model->keep_loaded && model->current != 0)
      kept.push_back(model->versions.at(model->current));
  }
  LoadInTurn(std::move(kept));
}

void Publisher::LoadInTurn(std::vector<ServedRef> versions) {
  if (versions.empty()) return;
  const ServedRef version = std::move(versions.back());
  versions.pop_back();
  WarmUp(loader_, version, {.caller = {version->owner}},
         [this, name = version->name, rest = std::move(versions)](const absl::Status& status) {
           if (ErrorReason(status) == "SHUTTING_DOWN") return;
           if (!status.ok()) LogWarning(status.message(), {{"model", name}});
           LoadInTurn(rest);
         });
}

Publisher::Cancel Publisher::Publish(PublishRequest request, OnPublished on_published) {
  return StartPublication({models_, catalog_, loader_, store_}, std::move(request),
                          std::move(on_published));
}

absl::StatusOr<NamedModel> Publisher::Updated(const Caller& caller, const std::string& name,
                                              const Settings& settings) const {
  ASSIGN_OR_RETURN(const NamedModel* before, catalog_.Lookup(caller.user, name));
  RETURN_IF_ERROR(CheckOwner(*before, caller.user, "change"));
  NamedModel model = *before;
  if (settings.current.has_value()) {
    ASSIGN_OR_RETURN(const ServedRef version, catalog_.Find(caller.user, name, *settings.current));
    model.current = version->version;
  }
  model.keep_loaded = settings.keep_loaded.value_or(model.keep_loaded);
  RETURN_IF_ERROR(SetShared(catalog_, settings.shared, model));
  return model;
}

Publisher::Cancel Publisher::Update(const Caller& caller, const std::string& name,
                                    const Settings& settings, Done done) {
  const NameStore::Change change = [=, this]() -> absl::StatusOr<std::optional<NameStore::Edit>> {
    ASSIGN_OR_RETURN(NamedModel model, Updated(caller, name, settings));
    return NameStore::Edit{std::move(model)};
  };
  const absl::StatusOr<NamedModel> model = Updated(caller, name, settings);
  const bool loads = settings.current.has_value() || settings.keep_loaded.value_or(false);
  Cancel cancel = [] {};
  if (!model.ok() || !loads || model->current == 0) {
    store_.Apply(change, std::move(done));
    return cancel;
  }
  WarmUp(loader_, model->versions.at(model->current), {caller, settings.deadline, &cancel},
         [this, change, done = std::move(done)](const absl::Status& status) {
           status.ok() ? store_.Apply(change, done) : done(status);
         });
  return cancel;
}

absl::StatusOr<NamedModel> Publisher::Removed(const Caller& caller, const Removal& removal) const {
  const std::string& name = removal.name;
  if (!caller.is_admin() &&
      (removal.release_name || (!removal.owner.empty() && removal.owner != caller.user))) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_ADMIN",
                     "only an admin can remove another user's model, or release a name",
                     {{"role", "admin"}});
  }
  if (removal.version < 0 || (removal.version != 0 && removal.release_name)) {
    return InvalidArgument(
        "INVALID_REQUEST",
        "a version must be above 0, and a name is released with all its versions");
  }
  const NamedModel* before = removal.release_name ? catalog_.Reserved(name) : nullptr;
  if (!removal.owner.empty()) {
    before = catalog_.Own(removal.owner, name);
    if (before == nullptr) {
      return MakeError(absl::StatusCode::kNotFound, "MODEL_NAME_NOT_FOUND",
                       absl::StrCat(Quote(removal.owner), " has no model named ", Quote(name)));
    }
  }
  if (before == nullptr) {
    ASSIGN_OR_RETURN(before, catalog_.Lookup(caller.user, name));
  }
  if (!caller.is_admin()) RETURN_IF_ERROR(CheckOwner(*before, caller.user, "remove"));
  if (before->owner == kRepositoryOwner &&
      (!before->versions.empty() || !before->problems.empty())) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_MODEL_OWNER",
                     absl::StrCat(Quote(name),
                                  " is in the server's model repository; remove its "
                                  "folder there"),
                     {{"name", name}, {"owner", before->owner}});
  }
  NamedModel model = *before;
  if (removal.version != 0) {
    if (model.versions.erase(removal.version) + model.problems.erase(removal.version) == 0) {
      return MakeError(absl::StatusCode::kNotFound, "MODEL_NAME_NOT_FOUND",
                       absl::StrCat("the model ", Quote(name), " has no version ", removal.version),
                       {{"name", name}, {"version", absl::StrCat(removal.version)}});
    }
    if (removal.version == model.current && !model.versions.empty()) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "VERSION_IN_USE",
                       absl::StrCat("version ", removal.version, " of ", Quote(name),
                                    " is the current one; roll back to another first, or remove "
                                    "the whole model"),
                       {{"name", name}, {"version", absl::StrCat(removal.version)}});
    }
    if (removal.version == model.current) model.current = 0;
    if (!model.versions.empty() || !model.problems.empty()) return model;
  }
  return NamedModel{.owner = model.owner,
                    .name = name,
                    .reserved = model.reserved && !removal.release_name,
                    .last_version = model.last_version};
}

void Publisher::Remove(const Caller& caller, Removal removal, Done done) {
  store_.Apply(
      [this, caller,
       removal = std::move(removal)]() -> absl::StatusOr<std::optional<NameStore::Edit>> {
        ASSIGN_OR_RETURN(NamedModel model, Removed(caller, removal));
        if (model.owner != caller.user) {
          LogAdminAction(caller.user, "remove model", model.name, model.owner);
        }
        return NameStore::Edit{std::move(model)};
      },
      std::move(done));
}

}  // namespace gpuyard::server
