#include "client/cli/input_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "client/cli/conversion.h"
#include "client/cpp/access.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/small_input.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

using ArrayFileOpener =
    absl::StatusOr<std::unique_ptr<ArrayFile>> (*)(const std::filesystem::path&);

// Null for any other name, which is read as .npy.
ArrayFileOpener OpenerFor(std::string_view path) {
  if (absl::EndsWithIgnoreCase(path, ".npz")) return OpenNpz;
  if (absl::EndsWithIgnoreCase(path, ".safetensors")) return OpenSafetensors;
  return absl::EndsWithIgnoreCase(path, ".json") ? OpenJsonArrays : nullptr;
}

absl::StatusOr<std::shared_ptr<const ArrayFile>> OpenArrayFile(const std::string& path) {
  absl::StatusOr<std::unique_ptr<ArrayFile>> file = OpenerFor(path)(path);
  if (!file.ok()) return WithContext(file.status(), path);
  return *std::move(file);
}

std::string ArrayNamesText(const std::vector<std::string>& names) {
  const auto quoted = [](std::string* out, const std::string& name) { *out += Quote(name); };
  return names.empty() ? "none" : Abbreviate(absl::StrJoin(names, ", ", quoted), 400);
}

struct FedNode {
  bool is_input = false;       // Otherwise it is a Constant, which may be fed too.
  std::optional<DType> dtype;  // One that is missing or unknown is for the server to refuse.
};

std::map<std::string, FedNode> FedNodes(const Graph& graph) {
  std::map<std::string, FedNode> nodes;
  for (const v1::Node& node : internal::Access::State(graph)->message.nodes()) {
    const bool is_input = absl::EqualsIgnoreCase(node.op(), "Input");
    if (!is_input && !absl::EqualsIgnoreCase(node.op(), "Constant")) continue;
    nodes[node.name()].is_input = is_input;
    std::optional<DType>& dtype = nodes[node.name()].dtype;
    const auto attribute = node.attributes().fields().find("dtype");
    if (attribute == node.attributes().fields().end()) continue;
    if (const auto parsed = ParseDType(attribute->second.string_value()); parsed.ok())
      dtype = *parsed;
  }
  return nodes;
}

}  // namespace

void AddInputFlag(Command command, InputFlags& flags) {
  const auto add = [&flags](const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos && OpenerFor(word) != nullptr) {
      flags.whole.push_back(word);
    } else if (equals == std::string::npos || equals == 0 || equals + 1 == word.size()) {
      return absl::InvalidArgumentError(Quote(word) + " is not NAME=FILE");
    } else if (!flags.named.emplace(word.substr(0, equals), word.substr(equals + 1)).second) {
      return absl::InvalidArgumentError(Quote(word.substr(0, equals)) + " is given twice");
    }
    return absl::OkStatus();
  };
  command.ParsedEach("--input", "NAME=FILE", add,
                     "Feed an Input node from .npy, .npz, .safetensors or .json; once for each");
}

absl::StatusOr<InputFiles::Source> InputFiles::OpenNamed(const std::string& name,
                                                         const std::string& text) {
  Source source{text};
  std::optional<std::string> asked;
  for (size_t colon = text.find(':'); colon != std::string::npos && !asked;
       colon = text.find(':', colon + 1)) {
    if (OpenerFor(text.substr(0, colon)) == nullptr) continue;
    source.path = text.substr(0, colon);
    asked = text.substr(colon + 1);
  }
  if (OpenerFor(source.path) == nullptr) return source;
  ASSIGN_OR_RETURN(source.file, OpenArrayFile(source.path));
  const std::vector<std::string> arrays = source.file->Names();
  source.array = asked.value_or(arrays.size() == 1 ? arrays[0] : name);
  if (std::ranges::count(arrays, source.array) > 0) return source;
  return InvalidFile(absl::StrCat(source.path, " has no array ", Quote(source.array), "; it has ",
                                  ArrayNamesText(arrays), ". Choose one with --input ", name, "=",
                                  source.path, ":ARRAY"));
}

absl::StatusOr<InputFiles> InputFiles::Open(const InputFlags& flags) {
  InputFiles files;
  for (const auto& [name, text] : flags.named) {
    ASSIGN_OR_RETURN(files.sources_[name], OpenNamed(name, text));
  }
  for (const std::string& path : flags.whole) {
    ASSIGN_OR_RETURN(const auto file, OpenArrayFile(path));
    for (const std::string& array : file->Names()) {
      if (array.empty()) {
        return InvalidFile(absl::StrCat(path, " does not name its array; use --input NAME=", path));
      }
      const auto [other, is_new] = files.sources_.emplace(array, Source{path, file, array, false});
      if (is_new || other->second.named) continue;
      return InvalidFile(absl::StrCat(other->second.path, " and ", path, " both have an array ",
                                      Quote(array), "; choose one with --input ", array, "=FILE"));
    }
  }
  return files;
}

std::vector<std::string> InputFiles::Names() const {
  std::vector<std::string> names;
  names.reserve(sources_.size());
  for (const auto& [name, source] : sources_) names.push_back(name);
  return names;
}

absl::StatusOr<Inputs> InputFiles::Read(const Graph& graph, bool for_plan) const {
  std::map<std::string, FedNode> nodes = FedNodes(graph);
  Inputs inputs;
  for (const auto& [name, source] : sources_) {
    if (!nodes[name].is_input && !source.named) continue;
    const std::optional<DType> dtype = nodes[name].dtype;
    // A small input may decide a shape, so a plan needs its elements. A pipe cannot be read twice.
    std::error_code absent;
    if (for_plan && source.file == nullptr &&
        std::filesystem::is_regular_file(source.path, absent)) {
      ASSIGN_OR_RETURN(TensorType type, ReadNpyType(source.path));
      type.dtype = dtype.value_or(type.dtype);
      if (!internal::IsSmall(type)) {
        inputs[name] = std::move(type);
        continue;
      }
    }
    absl::StatusOr<Tensor> tensor =
        source.file == nullptr ? ReadNpy(source.path)
                               : source.file->Read(source.array, dtype.value_or(DType::kFloat32));
    if (source.file == nullptr) RETURN_IF_ERROR(tensor.status());  // It names the file itself.
    if (tensor.ok() && dtype.has_value()) tensor = Converted(*std::move(tensor), *dtype);
    if (!tensor.ok()) {
      return WithContext(tensor.status(),
                         absl::StrCat(source.path, source.array.empty() ? "" : ":", source.array));
    }
    inputs[name] = *std::move(tensor);
  }
  return inputs;
}

}  // namespace gpuyard::cli
