#include "common/replace_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>

namespace gpuyard {

absl::Status ReplaceFile(const std::filesystem::path& path,
                         std::initializer_list<std::string_view> pieces) {
  const std::filesystem::path draft =
      path.parent_path() / absl::StrCat(".gpuyard-", absl::Hex(std::random_device()()), ".tmp");
  std::FILE* file = std::fopen(draft.c_str(), "wbxe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot write it");
  const auto put = [&](std::string_view bytes) {
    return bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  };
  int error = std::ranges::all_of(pieces, put) ? 0 : errno;
  if (std::fclose(file) != 0 && error == 0) error = errno;
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return absl::OkStatus();
  std::remove(draft.c_str());
  return absl::ErrnoToStatus(error, "cannot write it");
}

}  // namespace gpuyard
