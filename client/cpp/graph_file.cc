// Reads graphs from files and from text.

#include <absl/strings/str_cat.h>

#include <utility>

#include "client/cpp/graph_reader.h"
#include "common/input_file.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// Twice the largest message, so that a wrong file does not fill the memory.
constexpr size_t kMaxFileBytes = size_t{512} << 20;
constexpr size_t kPieceBytes = 64 << 10;

absl::Status GraphFileTooLarge() {
  return InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat("a graph file may have at most ", BytesText(kMaxFileBytes),
                                      "; pass large arrays as inputs"),
                         {{"limit", "graph_file_bytes"}});
}

}  // namespace

absl::StatusOr<Graph> Graph::FromFile(const std::filesystem::path& path) {
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return WithContext(file.status(), path.string());
  if (std::cmp_greater(file->remaining().value_or(0), kMaxFileBytes)) {
    return WithContext(GraphFileTooLarge(), path.string());
  }
  std::string piece(kPieceBytes, '\0');
  size_t total = 0;
  absl::Status failure;
  const auto next_piece = [&] {
    const absl::StatusOr<size_t> count = file->Read(std::as_writable_bytes(std::span(piece)));
    total += count.value_or(0);
    failure = total > kMaxFileBytes ? GraphFileTooLarge() : count.status();
    return std::string_view(piece.data(), failure.ok() ? *count : 0);
  };
  absl::StatusOr<Graph> graph = internal::ReadGraphJson(next_piece, path.string());
  if (!failure.ok()) return WithContext(failure, path.string());
  return graph;
}

absl::StatusOr<Graph> Graph::FromJson(std::string_view text) {
  return internal::ReadGraphJson([&] { return std::exchange(text, {}); }, "<json>");
}

}  // namespace gpuyard
