// Reads graphs from JSON.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <google/protobuf/json/json.h>

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/graph_outline.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/node_state.h"
#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// Twice the largest message, so that a wrong file does not fill the memory.
constexpr size_t kMaxFileBytes = size_t{512} << 20;

absl::Status RefuseFile(std::string_view file, std::string_view cause) {
  return InvalidArgument("INVALID_GRAPH", absl::StrCat(file, ": ", cause));
}

// Protobuf says "invalid JSON in TYPE @ FIELD, near LINE:COLUMN (offset N): CAUSE", with
// spaces added at random. If that ever changes, its whole message is passed on.
absl::Status ExplainParseError(const absl::Status& error, std::string_view text,
                               std::string_view file) {
  std::string message(error.message());
  absl::RemoveExtraAsciiWhitespace(&message);
  constexpr std::string_view kOffset = "(offset ";
  const size_t start = message.find(kOffset);
  const size_t end = message.find("): ", start);
  size_t offset = 0;
  if (end == std::string::npos ||
      !absl::SimpleAtoi(message.substr(start + kOffset.size(), end - start - kOffset.size()),
                        &offset)) {
    return RefuseFile(file, Abbreviate(message, 400));
  }
  std::string cause = Abbreviate(message.substr(end + 3), 200);
  if (const size_t field = message.find(" @ "); field < start) {
    const std::string path = message.substr(field + 3, message.rfind(", near", start) - field - 3);
    cause = absl::StrCat("in ", Abbreviate(path, 200), ": ", cause);
  }
  const int64_t line = 1 + std::ranges::count(text.substr(0, offset), '\n');
  return internal::AtLocation(InvalidArgument("INVALID_GRAPH", cause),
                              absl::StrCat(file, ":", line));
}

absl::StatusOr<Graph> ParseGraph(std::string_view text, const std::string& file) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  if (absl::StripAsciiWhitespace(text).empty()) return RefuseFile(file, "it is empty");
  if (text.find('\0') != std::string_view::npos) {
    return RefuseFile(file, "it is binary or UTF-16, but a graph file is JSON saved as UTF-8");
  }
  ASSIGN_OR_RETURN(std::vector<std::string> locations, internal::OutlineGraph(text, file));

  auto graph = std::make_shared<internal::GraphState>();
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(text, &graph->message);
  if (!parsed.ok()) return ExplainParseError(parsed, text, file);
  graph->file = file;
  graph->output_names.assign(graph->message.outputs().begin(), graph->message.outputs().end());
  for (int i = 0; i < std::min<int>(graph->message.nodes_size(), locations.size()); ++i) {
    graph->locations[graph->message.nodes(i).name()] = std::move(locations[i]);
  }
  return internal::Access::Wrap<Graph>(std::move(graph));
}

absl::StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  constexpr size_t kStep = 64 << 10;
  std::string text;
  while (text.size() <= kMaxFileBytes) {
    const size_t start = text.size();
    text.resize(start + kStep);
    ASSIGN_OR_RETURN(const size_t count,
                     file.Read(std::as_writable_bytes(std::span(text).subspan(start))));
    text.resize(start + count);
    // Binary data is refused by its start.
    if (count < kStep || text.find('\0', start) != std::string::npos) return text;
  }
  return InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat("a graph file may have at most ", BytesText(kMaxFileBytes),
                                      "; pass large arrays as inputs"),
                         {{"limit", "graph_file_bytes"}});
}

}  // namespace

absl::StatusOr<Graph> Graph::FromFile(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> text = ReadText(path);
  if (!text.ok()) return WithContext(text.status(), path.string());
  return ParseGraph(*text, path.string());
}

absl::StatusOr<Graph> Graph::FromJson(std::string_view text) { return ParseGraph(text, "<json>"); }

}  // namespace gpuyard
