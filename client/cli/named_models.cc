// gpuyard models publish, show, rollback, set and remove

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>

#include "client/cli/message_json.h"
#include "client/cli/models.h"
#include "client/cpp/messages.h"
#include "client/cpp/named_model_client.h"
#include "client/cpp/terminal_text.h"
#include "client/cpp/timestamps.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// A switch, and one that undoes it.
struct Toggle {
  bool on = false;
  bool off = false;

  std::optional<bool> value() const { return on || off ? std::optional(on) : std::nullopt; }
};

struct NameFlags {
  std::string file;
  std::string name;
  Toggle shared;
  Toggle keep_loaded;
  std::optional<std::string> device;
  std::optional<int64_t> version;
  std::string batching = "auto";
  std::optional<int64_t> max_batch_size;
  bool split = false;
  bool whole = false;
  std::string owner;
  bool release_name = false;
};

internal::NamedModelClient NamesOf(const Session& session) {
  return internal::NamedModelClient(*session.nodes);
}

std::string AgeText(const google::protobuf::Timestamp& time) {
  return internal::SpanText(std::chrono::system_clock::now() - internal::ToTime(time)) + " ago";
}

std::string PortsText(const google::protobuf::RepeatedPtrField<v1::ModelPort>& ports) {
  const auto write = [](std::string* out, const ModelPort& port) {
    absl::StrAppend(out, port.name, ": ", port.dtype, port.shape ? ShapeText(*port.shape) : "");
  };
  return ports.empty() ? "none" : absl::StrJoin(internal::ToModelPorts(ports), ", ", write);
}

absl::Status PrintChange(const CommonFlags& common, const v1::NamedModel& model,
                         std::string_view sentence) {
  std::cout << (common.json ? Dump({{"model", MessageJson(model)}}) : internal::Printable(sentence))
            << '\n';
  return absl::OkStatus();
}

std::string AudienceText(const v1::NamedModel& model) {
  return model.shared() ? "Every user can call it." : "Only you can call it.";
}

absl::Status PublishModel(const CommonFlags& common, const NameFlags& flags) {
  const bool is_graph = absl::EndsWithIgnoreCase(flags.file, ".json");
  if (common.local) {
    return InvalidArgument("INVALID_REQUEST",
                           "a --local server ends with this command, and its models with it; "
                           "publish to a running server");
  }
  if (is_graph && (flags.split || flags.whole)) {
    return InvalidArgument("INVALID_REQUEST", "--split and --whole are for an ONNX model");
  }
  const PublishOptions options{.shared = flags.shared.value(),
                               .keep_loaded = flags.keep_loaded.value(),
                               .device = flags.device,
                               .version = flags.version.value_or(0),
                               .batching = flags.batching == "auto"     ? Batching::kAuto
                                           : flags.batching == "always" ? Batching::kAlways
                                                                        : Batching::kNever,
                               .max_batch_size = flags.max_batch_size.value_or(0)};
  const auto publish = [&](const auto& source) -> absl::Status {
    RETURN_IF_ERROR(source.status());
    ASSIGN_OR_RETURN(const Session session, Session::Open(common));
    ASSIGN_OR_RETURN(const v1::NamedModel model,
                     NamesOf(session).Publish(session.call, *source, flags.name, options));
    return PrintChange(common, model,
                       absl::StrCat("Published version ", model.current_version(), " of ",
                                    model.name(), ". ", AudienceText(model)));
  };
  const ModelRun run = flags.split   ? ModelRun::kSplit
                       : flags.whole ? ModelRun::kWhole
                                     : ModelRun::kAuto;
  return is_graph ? publish(Graph::FromFile(flags.file))
                  : publish(Model::FromFile(flags.file, run));
}

void PrintVersions(const v1::NamedModel& model) {
  internal::Table table(
      {"VERSION", "PUBLISHED", "SIZE", "DEVICE", "READY ON", "CALLS", "FAILED", "RUNS"});
  for (const v1::ModelVersion& it : model.versions()) {
    table.AddRow(
        {absl::StrCat(it.version(), it.version() == model.current_version() ? " (current)" : ""),
         AgeText(it.publish_time()), BytesText(it.size_bytes()), it.device(),
         absl::StrJoin(it.replicas(), " "), absl::StrCat(it.stats().calls()),
         absl::StrCat(it.stats().failures()), absl::StrCat(it.stats().executions())});
  }
  if (!table.empty()) std::cout << '\n' << table;
}

absl::Status ShowModel(const CommonFlags& common, const NameFlags& flags) {
  ASSIGN_OR_RETURN(const auto wanted, internal::ModelName::Parse(flags.name));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  // Unlike a call for one model, the list has all nodes' figures, and models that are not served.
  ASSIGN_OR_RETURN(const auto models, NamesOf(session).List(session.call, /*all_users=*/false));
  const auto model = std::ranges::find(models, wanted.name, &v1::NamedModel::name);
  const v1::ModelVersion* version =
      model == models.end()
          ? nullptr
          : internal::FindVersion(*model,
                                  wanted.version == 0 ? model->current_version() : wanted.version);
  if (model == models.end() || (version == nullptr && wanted.version != 0)) {
    RETURN_IF_ERROR(NamesOf(session).Get(session.call, flags.name).status());
    return absl::UnavailableError("the model has only just been published; ask again");
  }
  if (common.json) return PrintChange(common, *model, "");
  const auto line = [](std::string_view label, const std::string& text) {
    if (!text.empty()) std::cout << label << internal::Printable(text) << '\n';
  };
  line("Name:     ", model->name());
  line("Owner:    ", absl::StrCat(model->owner(), model->shared() ? ", shared" : ", private",
                                  model->keep_loaded() ? ", kept loaded" : ""));
  if (version != nullptr) {
    line("Inputs:   ", PortsText(version->inputs()));
    line("Outputs:  ", PortsText(version->outputs()));
    line("Batching: ", version->batching_verdict().reason());
    line("Ignored:  ", absl::StrJoin(version->ignored_settings(), ", "));
  }
  for (const std::string& problem : model->problems()) line("Problem:  ", problem);
  PrintVersions(*model);
  return absl::OkStatus();
}

absl::Status RollBackModel(const CommonFlags& common, const NameFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const v1::NamedModel model, NamesOf(session).Rollback(session.call, flags.name));
  return PrintChange(common, model,
                     absl::StrCat("Version ", model.current_version(), " of ", model.name(),
                                  " is now the current one."));
}

Outcome SetModel(const CommonFlags& common, const NameFlags& flags) {
  const UpdateModelOptions options{flags.shared.value(), flags.keep_loaded.value()};
  if (!options.shared.has_value() && !options.keep_loaded.has_value()) {
    Say("error", "give --shared, --private, --keep-loaded or --no-keep-loaded");
    return Outcome(kExitUsage);
  }
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const v1::NamedModel model,
                   NamesOf(session).Update(session.call, flags.name, options));
  return PrintChange(
      common, model,
      absl::StrCat(model.name(), model.keep_loaded() ? " is kept loaded. " : " loads on demand. ",
                   AudienceText(model)));
}

absl::Status RemoveModel(const CommonFlags& common, const NameFlags& flags) {
  RETURN_IF_ERROR(internal::RequireUtf8(flags.owner, "--owner"));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  v1::RemoveNamedModelRequest request;
  request.set_owner(flags.owner);
  request.set_release_name(flags.release_name);
  RETURN_IF_ERROR(NamesOf(session).Remove(session.call, flags.name, request));
  std::cout << (common.json ? Dump({{"removed", flags.name}})
                            : absl::StrCat("Removed ", internal::Printable(flags.name), "."))
            << '\n';
  return absl::OkStatus();
}

void AddSettingFlags(Command command, NameFlags& flags) {
  const Flag shared = command.Switch("--shared", flags.shared.on, "Let every user call it");
  command.Switch("--private", flags.shared.off, "Undo an earlier --shared").Excludes(shared);
  const Flag keep = command.Switch("--keep-loaded", flags.keep_loaded.on,
                                   "Load it when the server starts, and do not evict it");
  command.Switch("--no-keep-loaded", flags.keep_loaded.off, "Undo an earlier --keep-loaded")
      .Excludes(keep);
}

void AddPublishFlags(Command command, NameFlags& flags) {
  command.Text("FILE", "", flags.file, "An ONNX model, or a graph whose name ends in .json")
      .Required();
  command.Text("--name", "NAME", flags.name, "What callers ask for").Required();
  AddSettingFlags(command, flags);
  const auto set_device = [&flags](const std::string& hint) {
    flags.device = hint;
    return absl::OkStatus();
  };
  command.Parsed("--device", "HINT", set_device, "The device hint for calls that give none");
  command.Count("--version", flags.version, "Its number (default: the next)");
  command
      .Text("--batching", "auto|always|never", flags.batching,
            "always vouches that its rows are independent (default: auto)")
      .OneOf({"auto", "always", "never"});
  command.Count("--max-batch-size", flags.max_batch_size, "The most rows that a batch may have");
  const Flag split = command.Switch("--split", flags.split, "Always run it op by op");
  command.Switch("--whole", flags.whole, "Always run it whole, in ONNX Runtime").Excludes(split);
}

}  // namespace

void PrintNamedModels(const std::vector<v1::NamedModel>& models) {
  internal::Table table(
      {"NAME", "VERSION", "OWNER", "SHARED", "SIZE", "READY ON", "KEPT", "CALLS", "NOTE"});
  for (const v1::NamedModel& model : models) {
    const v1::ModelVersion* current = internal::FindVersion(model, model.current_version());
    const v1::ModelVersion& it =
        current != nullptr ? *current : v1::ModelVersion::default_instance();
    std::string note = absl::StrJoin(model.problems(), "; ");
    if (note.empty() && current == nullptr) note = "the name is reserved";
    if (note.empty() && !it.ignored_settings().empty()) {
      note = "ignores " + absl::StrJoin(it.ignored_settings(), ", ");
    }
    const auto if_served = [&](const std::string& text) { return current != nullptr ? text : ""; };
    table.AddRow({model.name(), if_served(absl::StrCat(it.version())), model.owner(),
                  model.shared() ? "yes" : "", if_served(BytesText(it.size_bytes())),
                  absl::StrJoin(it.replicas(), " "), model.keep_loaded() ? "yes" : "",
                  if_served(absl::StrCat(it.stats().calls())), Abbreviate(note, 120)});
  }
  std::cout << table;
}

void AddNamedModelCommands(Command models) {
  auto& flags = models.Keep<NameFlags>();
  const auto add = [&](const char* name, const char* description, auto* action) {
    return models.Add(name, description, [&flags, action](const CommonFlags& common) {
      return action(common, flags);
    });
  };
  AddPublishFlags(add("publish", "Store a new version of a model under a name", PublishModel),
                  flags);
  add("show", "Describe a named model and its versions", ShowModel)
      .Text("NAME", "", flags.name, "NAME or NAME:VERSION")
      .Required();
  add("rollback", "Make an earlier version the current one", RollBackModel)
      .Text("NAME", "", flags.name, "NAME for the version before the current one, or NAME:VERSION")
      .Required();
  const Command set = add("set", "Share a named model, or keep it loaded", SetModel);
  set.Text("NAME", "", flags.name, "One of your named models").Required();
  AddSettingFlags(set, flags);
  const Command remove = add("remove", "Remove a named model, or one version", RemoveModel);
  remove.Text("NAME", "", flags.name, "NAME for all its versions, or NAME:VERSION").Required();
  remove.Text("--owner", "USER", flags.owner, "For admins: whose model it is").NotEmpty();
  remove.Switch("--release-name", flags.release_name,
                "For admins: let others have a name that has been shared");
}

}  // namespace gpuyard::cli
