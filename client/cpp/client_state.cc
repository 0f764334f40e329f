#include "client/cpp/client_state.h"

#include <absl/strings/ascii.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>

#include "common/input_file.h"
#include "common/replace_file.h"
#include "common/state_folder.h"
#include "common/status_macros.h"

namespace gpuyard::internal {
namespace {

constexpr FileOptions kStateFileOptions{.mode = 0600, .sync = true};

absl::Status MakeStateFolders(const std::filesystem::path& file) {
  if (file.empty()) return absl::NotFoundError("neither HOME nor XDG_STATE_HOME is set");
  std::filesystem::path folder;
  for (const std::filesystem::path& part : file.parent_path()) {
    folder /= part;
    if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
      return absl::ErrnoToStatus(errno, "cannot make its folder");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadState(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  std::array<char, 4096> text{};
  ASSIGN_OR_RETURN(const size_t size, file.Read(std::as_writable_bytes(std::span(text))));
  return std::string(absl::StripAsciiWhitespace({text.data(), size}));
}

}  // namespace

std::filesystem::path ClientStatePath(const std::filesystem::path& name) {
  const std::filesystem::path folder = DefaultStateFolder();
  return folder.empty() ? folder : folder / "client" / name;
}

absl::StatusOr<std::string> ReadOrCreateState(const std::filesystem::path& path,
                                              std::string_view line) {
  if (auto stored = ReadState(path); !absl::IsNotFound(stored.status())) return stored;
  RETURN_IF_ERROR(MakeStateFolders(path));
  absl::Status created = CreateFile(path, {line, "\n"}, kStateFileOptions);
  if (!created.ok() && !absl::IsAlreadyExists(created)) return created;
  return ReadState(path);
}

absl::Status ReplaceState(const std::filesystem::path& path, std::string_view line) {
  RETURN_IF_ERROR(MakeStateFolders(path));
  return ReplaceFile(path, {line, "\n"}, kStateFileOptions);
}

}  // namespace gpuyard::internal
