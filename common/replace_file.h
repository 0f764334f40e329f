// Writes whole files. The errors do not name the path.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace gpuyard {

using FilePieces = std::initializer_list<std::string_view>;

struct FileOptions {
  // These three are for a file that is new. The mode's default is 0666 less the umask. The owner
  // and the group are set only if this process may set them.
  std::optional<mode_t> mode = {};
  std::optional<uid_t> owner = {};
  std::optional<gid_t> group = {};
  // Return only once the file and its name are on disk.
  bool sync = false;
};

// Writes beside `path` and then renames, so that no reader sees half a file. An old file's mode,
// owner, group and ACL carry over. Where they cannot, the new file is less open, and never more.
// A symbolic link stays, and its target is replaced. A pipe or a device is written to.
absl::Status ReplaceFile(const std::filesystem::path& path, FilePieces pieces,
                         const FileOptions& options = {});

// Like ReplaceFile, but it fails with ALREADY_EXISTS if anything is at `path`, even a link.
absl::Status CreateFile(const std::filesystem::path& path, FilePieces pieces,
                        const FileOptions& options = {});

// Writes in place, as a shell's `>` does.
absl::Status OverwriteFile(const std::filesystem::path& path, FilePieces pieces, bool sync);

}  // namespace gpuyard
