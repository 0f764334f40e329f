#include "server/serving/catalog.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <ranges>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/attributes.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxModelNameBytes = 128;

bool IsListed(const NamedModel& model) {
  return !model.versions.empty() || !model.problems.empty();
}

absl::Status NoSuchVersion(const NamedModel& model, int64_t version) {
  ErrorFieldMap fields = {{"name", model.name}};
  if (version != 0) fields["version"] = absl::StrCat(version);
  const auto problem = version == 0 ? model.problems.begin() : model.problems.find(version);
  if (problem != model.problems.end()) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "MODEL_NOT_SERVED",
        absl::StrCat("the model ", Quote(model.name), " is not served: ", problem->second), fields);
  }
  std::vector<int64_t> numbers;
  numbers.reserve(model.versions.size());
  for (const auto& [number, served] : model.versions) numbers.push_back(number);
  return MakeError(
      absl::StatusCode::kNotFound, "MODEL_NAME_NOT_FOUND",
      absl::StrCat("the model ", Quote(model.name), " has no version ", version, "; it has ",
                   numbers.empty() ? "none" : Abbreviate(absl::StrJoin(numbers, ", "), 200)),
      fields);
}

// Such a call runs as its publisher meant, whoever makes it.
bool IsPlainCall(const Node& call) {
  const Attributes attributes(call.attributes, call.op->attributes);
  return attributes.Text("run") == "auto" && attributes.List("fed").value_or(Integers()).empty();
}

}  // namespace

absl::StatusOr<ServedRef> Catalog::Find(const std::string& user, std::string_view name,
                                        int64_t version) const {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const NamedModel* model, Lookup(user, name));
  const auto found = model->versions.find(version == 0 ? model->current : version);
  if (found == model->versions.end()) return NoSuchVersion(*model, version);
  return found->second;
}

absl::StatusOr<ServedRef> Catalog::Resolve(const std::string& user, const Node& call,
                                           const ServedRef& served) const {
  if (!IsPlainCall(call)) {
    return Invalid(
        R"(a named model runs as it was published, so it takes neither "run" nor "fed")");
  }
  if (served != nullptr) return served;
  const Attributes attributes(call.attributes, call.op->attributes);
  ASSIGN_OR_RETURN(const ModelReference reference, ParseModelReference(attributes.Text("model")));
  ASSIGN_OR_RETURN(ServedRef model, Find(user, reference.name, reference.version));
  if (reference.signature.empty() || reference.signature == model->signature) return model;
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "MODEL_CHANGED",
      absl::StrCat("version ", model->version, " of the model ", Quote(model->name),
                   " has other inputs or outputs than the version that this call was made for; ask "
                   "the server for the model again, or name the older version"),
      {{"name", model->name}, {"version", absl::StrCat(model->version)}});
}

absl::StatusOr<const NamedModel*> Catalog::Lookup(const std::string& user,
                                                  std::string_view name) const {
  if (const NamedModel* own = Own(user, name); own != nullptr && IsListed(*own)) return own;
  const NamedModel* other = Reserved(name);
  if (other != nullptr && other->shared && IsListed(*other)) return other;
  return MakeError(absl::StatusCode::kNotFound, "MODEL_NAME_NOT_FOUND",
                   absl::StrCat("the server has no model named ", Quote(name),
                                " that is yours or is shared; `gpuyard models` lists those"),
                   {{"name", Abbreviate(name, kMaxModelNameBytes)}});
}

std::vector<const NamedModel*> Catalog::List(const std::string& user) const {
  std::vector<const NamedModel*> list;
  for (const auto& [key, model] : models_) {
    if (!IsListed(model) || (model.owner != user && !model.shared)) continue;
    if (Lookup(user, model.name).value_or(nullptr) == &model) list.push_back(&model);
  }
  return list;
}

std::optional<LoneCall> Catalog::AsLoneCall(const JobRequest& request) const {
  const Graph& graph = *request.graph;
  if (graph.model_calls.size() != 1 || graph.nodes.size() != graph.feeds.size() + 1 ||
      !graph.hints.empty()) {
    return std::nullopt;
  }
  const int32_t index = graph.model_calls[0];
  const Node& node = graph.nodes[index];
  if (!CallsByName(node) || node.inputs.size() != graph.feeds.size()) return std::nullopt;
  LoneCall call{Resolve(request.caller.user, node, request.served).value_or(nullptr)};
  if (call.model == nullptr || call.model->inputs.size() != node.inputs.size()) return std::nullopt;
  for (const Port input : node.inputs) {
    if (input.node == kNone) return std::nullopt;
    call.feeds.push_back(graph.nodes[input.node].feed);
  }
  // There are as many inputs as feeds, so none is read twice if each is read.
  const auto is_read = [&](const Feed& feed) { return graph.nodes[feed.node].needed; };
  if (!std::ranges::all_of(graph.feeds, is_read)) return std::nullopt;
  for (const auto& [name, port] : graph.outputs) {
    if (port.node != index || port.output >= std::ssize(call.model->outputs)) return std::nullopt;
    call.outputs.push_back(port.output);
  }
  return call;
}

void Catalog::OnRemoved(std::function<void(const ServedRef&)> listener) {
  listeners_.push_back(std::move(listener));
}

std::vector<const NamedModel*> Catalog::ListAll() const {
  std::vector<const NamedModel*> list;
  list.reserve(models_.size());
  for (const auto& [key, model] : models_) list.push_back(&model);
  return list;
}

const NamedModel* Catalog::Own(std::string_view owner, std::string_view name) const {
  const auto found = models_.find(Key(name, owner));
  return found == models_.end() ? nullptr : &found->second;
}

const NamedModel* Catalog::Reserved(std::string_view name) const {
  const auto found = reserved_.find(name);
  return found == reserved_.end() ? nullptr : Own(found->second, name);
}

void Catalog::Set(NamedModel model) {
  const Key key{model.name, model.owner};
  std::vector<ServedRef> removed;
  if (const NamedModel* before = Own(model.owner, model.name)) {
    for (const auto& [number, served] : before->versions) {
      const auto now = model.versions.find(number);
      if (now == model.versions.end() || now->second != served) removed.push_back(served);
    }
  }
  if (const auto sharing = sharing_.find(key); sharing != sharing_.end()) {
    *sharing->second = model.shared;
  }
  {
    const std::lock_guard lock(mutex_);
    if (model.reserved) {
      reserved_[model.name] = model.owner;
    } else if (const auto it = reserved_.find(model.name);
               it != reserved_.end() && it->second == model.owner) {
      reserved_.erase(it);
    }
    if (model.reserved || IsListed(model)) {
      models_[key] = std::move(model);
    } else {
      models_.erase(key);
      sharing_.erase(key);
    }
  }
  for (const ServedRef& served : removed) {
    for (const auto& listener : listeners_) listener(served);
  }
}

std::shared_ptr<const std::atomic<bool>> Catalog::SharingOf(const std::string& owner,
                                                            const std::string& name) {
  std::shared_ptr<std::atomic<bool>>& sharing = sharing_[{name, owner}];
  if (sharing == nullptr) sharing = std::make_shared<std::atomic<bool>>(false);
  return sharing;
}

absl::Status CheckOwner(const NamedModel& model, const std::string& user, std::string_view action) {
  if (model.owner == user) return absl::OkStatus();
  const std::string owner =
      model.owner == kRepositoryOwner ? "the server's model repository" : model.owner;
  return MakeError(absl::StatusCode::kPermissionDenied, "NOT_MODEL_OWNER",
                   absl::StrCat("the name ", Quote(model.name), " belongs to ", owner,
                                ", so you cannot ", action, " it"),
                   {{"name", model.name}, {"owner", model.owner}});
}

absl::Status CheckModelName(std::string_view name) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (!name.empty() && name.size() <= kMaxModelNameBytes && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, is_allowed)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat(
          Quote(name), " cannot name a model; use up to ", kMaxModelNameBytes,
          " letters, digits, dots, dashes and underscores, starting with a letter or a digit"));
}

absl::StatusOr<ModelReference> ParseModelReference(std::string_view text) {
  using Halves = std::pair<std::string_view, std::string_view>;
  const Halves signed_name = absl::StrSplit(absl::StripPrefix(text, "@"), absl::MaxSplits('#', 1));
  const Halves name = absl::StrSplit(signed_name.first, absl::MaxSplits(':', 1));
  ModelReference reference{.name = name.first, .signature = signed_name.second};
  if (name.first.size() == signed_name.first.size() ||
      (absl::SimpleAtoi(name.second, &reference.version) && reference.version > 0)) {
    return reference;
  }
  return Invalid(Quote(text),
                 R"( names no model; write "@NAME" or "@NAME:VERSION", with a version from 1)");
}

}  // namespace gpuyard::server
