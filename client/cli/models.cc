// gpuyard models, gpuyard models load, and gpuyard models unload

#include "client/cli/models.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cpp/messages.h"
#include "client/cpp/named_model_client.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr size_t kShownIdLength = 12;
constexpr size_t kShortestIdPrefix = 4;

struct ModelFlags {
  std::string file;
  bool keep_loaded = false;
  bool no_keep_loaded = false;
  std::vector<std::string> names_or_ids;
  bool all_users = false;
};

struct Listing {
  std::vector<v1::Model> uploads;
  std::vector<v1::NamedModel> named;
};

absl::StatusOr<Listing> ReadListing(const Session& session, bool all_users) {
  Listing listing;
  ASSIGN_OR_RETURN(listing.named,
                   internal::NamedModelClient(*session.nodes).List(session.call, all_users));
  absl::StatusOr<std::vector<v1::Model>> uploads = session.models().List(session.call);
  // A viewer may see the shared models, and can have no uploads.
  if (absl::IsPermissionDenied(uploads.status())) return listing;
  ASSIGN_OR_RETURN(listing.uploads, std::move(uploads));
  return listing;
}

void PrintModels(const std::vector<ModelInfo>& models) {
  internal::Table table({"ID", "NAME", "SIZE", "READY ON", "KEPT", "IDLE FOR", "ONLY WHOLE, FOR"});
  for (const ModelInfo& model : models) {
    table.AddRow({model.id.substr(0, kShownIdLength), model.name, BytesText(model.size_bytes),
                  absl::StrJoin(model.replicas, " "), model.keep_loaded ? "yes" : "",
                  internal::SpanText(std::chrono::system_clock::now() - model.last_use_time),
                  Abbreviate(absl::StrJoin(model.unsupported_ops, ", "), 60)});
  }
  std::cout << table;
}

absl::Status ListModels(const CommonFlags& common, const ModelFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  if (common.json) {
    ASSIGN_OR_RETURN(const Json models, ModelsJson(session, flags.all_users));
    std::cout << Dump(models) << '\n';
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Listing listing, ReadListing(session, flags.all_users));
  const auto& [uploads, named] = listing;
  if (uploads.empty() && named.empty()) std::cout << "You have no models on the server.\n";
  if (!named.empty()) PrintNamedModels(named);
  if (!named.empty() && !uploads.empty()) std::cout << "\nUploads:\n";
  if (!uploads.empty()) PrintModels(internal::ToEach(uploads, internal::ToModelInfo));
  return absl::OkStatus();
}

absl::Status LoadModel(const CommonFlags& common, const ModelFlags& flags) {
  ASSIGN_OR_RETURN(const Model model, Model::FromFile(flags.file));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  std::optional<bool> keep_loaded;
  if (flags.keep_loaded || flags.no_keep_loaded) keep_loaded = flags.keep_loaded;
  ASSIGN_OR_RETURN(const v1::Model loaded, session.models().Load(session.call, model, keep_loaded));
  std::cout << (common.json ? Dump({{"model", MessageJson(loaded)}}) : loaded.id()) << '\n';
  return absl::OkStatus();
}

absl::StatusOr<ModelInfo> FindModel(std::vector<ModelInfo> models, const std::string& wanted) {
  std::erase_if(models, [&](const ModelInfo& model) {
    return model.name != wanted &&
           (wanted.size() < kShortestIdPrefix || !model.id.starts_with(wanted));
  });
  if (models.size() == 1) return models[0];
  return MakeError(absl::StatusCode::kNotFound, "MODEL_NOT_FOUND",
                   absl::StrCat("you have ", models.empty() ? "no model" : "several models",
                                " with the name or id ", Quote(wanted),
                                ", so nothing was unloaded; `gpuyard models` lists their ids"),
                   {{"model", wanted}});
}

absl::Status UnloadModels(const CommonFlags& common, const ModelFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const std::vector<v1::Model> messages, session.models().List(session.call));
  const std::vector<ModelInfo> models = internal::ToEach(messages, internal::ToModelInfo);
  std::map<std::string, std::string> names;  // By id.
  for (const std::string& wanted : flags.names_or_ids) {
    ASSIGN_OR_RETURN(const ModelInfo model, FindModel(models, wanted));
    names[model.id] = model.name.empty() ? model.id : model.name;
  }
  Json unloaded = Json::array();
  for (const auto& [id, name] : names) {
    RETURN_IF_ERROR(session.models().Unload(session.call, id));
    unloaded.push_back(id);
    if (!common.json) std::cout << "Unloaded " << internal::Printable(name) << ".\n";
  }
  if (common.json) std::cout << Dump({{"unloaded", std::move(unloaded)}}) << '\n';
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ModelsJson(const Session& session, bool all_users) {
  ASSIGN_OR_RETURN(const Listing listing, ReadListing(session, all_users));
  return Json{{"models", MessagesJson(listing.uploads)},
              {"named_models", MessagesJson(listing.named)}};
}

void AddModelCommands(Command program) {
  auto& flags = program.Keep<ModelFlags>();
  const auto list = [&flags](const CommonFlags& common) { return ListModels(common, flags); };
  const Command models = program.Add("models", "List, publish or upload models", list);
  models.Add("list", "List named models and your uploads, which is the default", list)
      .Switch("--all-users", flags.all_users, "For admins: also list others' private named models");
  AddNamedModelCommands(models);
  const Command load =
      models.Add("load", "Upload one ahead of its first job, and print its id",
                 [&flags](const CommonFlags& common) { return LoadModel(common, flags); });
  load.Text("FILE", "", flags.file, "An ONNX model").Required();
  const Flag keep =
      load.Switch("--keep-loaded", flags.keep_loaded, "Do not evict it when memory is short");
  load.Switch("--no-keep-loaded", flags.no_keep_loaded, "Undo an earlier --keep-loaded")
      .Excludes(keep);
  models
      .Add("unload", "Free the memory of uploads, once their jobs have ended",
           [&flags](const CommonFlags& common) { return UnloadModels(common, flags); })
      .List("MODEL", "", flags.names_or_ids, "A name, or the start of an id")
      .Required();
}

}  // namespace gpuyard::cli
