#include "client/cli/output_files.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <set>

#include "client/cli/session.h"
#include "client/cpp/elements.h"
#include "client/cpp/terminal_text.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

// Leaves room for a number and ".npy" in the 255 bytes that file systems allow.
constexpr size_t kMaxStemBytes = 240;

// Turns "split:1" into "split.1". Other names stay apart, since '%' is escaped too.
std::string EscapeName(std::string name) {
  const size_t last = name.find_last_not_of("0123456789");
  if (last != std::string::npos && last + 1 < name.size() && name[last] == ':') name[last] = '.';
  const bool printable = internal::IsPrintable(name);
  std::string stem;
  for (const unsigned char byte : name) {
    const bool plain = printable || (byte >= ' ' && byte <= '~');
    if (plain && byte != '/' && byte != '\\' && byte != '%') {
      stem += static_cast<char>(byte);
    } else {
      absl::StrAppendFormat(&stem, "%%%02X", byte);
    }
  }
  return stem;
}

// No escaped name contains "%~".
std::string Numbered(const std::string& stem, size_t number) {
  return absl::StrCat(Abbreviate(stem, kMaxStemBytes), "%~", number);
}

// 0 if there is no such file.
ino_t Inode(const std::filesystem::path& path) {
  struct stat file{};
  return lstat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

absl::StatusOr<Tensor> WidenToFloat32(const Tensor& tensor) {
  ASSIGN_OR_RETURN(Tensor wide, Tensor::Allocate({DType::kFloat32, tensor.shape()}));
  int64_t index = 0;
  for (float& value : wide.mutable_values<float>()) {
    value = std::get<float>(internal::ElementAt(tensor, index++));
  }
  return wide;
}

absl::Status TraceFileError(int error, const std::filesystem::path& path) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write --trace ", path.string()));
}

}  // namespace

absl::Status PrepareOutputFolder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error ? error.value() : errno,
                             absl::StrCat("cannot use --output-dir ", folder.string()));
}

absl::StatusOr<std::map<std::string, std::string>> SaveOutputs(
    const std::filesystem::path& folder, const std::map<std::string, Tensor>& outputs,
    const std::stop_token& stop) {
  std::map<std::string, std::string> paths;
  std::set<ino_t> written;
  for (auto [name, tensor] : outputs) {
    if (stop.stop_requested())
      return absl::CancelledError("cancelled before all outputs were saved");
    const std::string stem = EscapeName(name);
    std::filesystem::path path = folder / (stem + ".npy");
    // Two outputs may have one stem, and some file systems take "a" and "A" for one name.
    if (stem.size() > kMaxStemBytes || written.contains(Inode(path))) {
      path = folder / (Numbered(stem, paths.size()) + ".npy");
    }
    if (tensor.dtype() == DType::kBFloat16) {
      Say("warning",
          absl::StrCat(".npy has no bfloat16, so ", Quote(name), " is saved as float32"));
      ASSIGN_OR_RETURN(tensor, WidenToFloat32(tensor));
    }
    RETURN_IF_ERROR(WriteNpy(path, tensor));
    if (const ino_t inode = Inode(path); inode != 0) written.insert(inode);
    paths[name] = path.string();
  }
  return paths;
}

absl::Status CheckTraceFile(const std::filesystem::path& path) {
  if (std::error_code error; std::filesystem::is_directory(path, error))
    return TraceFileError(EISDIR, path);
  if (access(path.c_str(), W_OK) == 0) return absl::OkStatus();
  const std::filesystem::path folder = path.parent_path() / ".";
  if (errno == ENOENT && access(folder.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return TraceFileError(errno, path);
}

absl::Status SaveTrace(const std::filesystem::path& path, std::string_view trace) {
  std::ofstream file(path, std::ios::binary);
  file << trace;
  file.close();
  return file ? absl::OkStatus() : TraceFileError(errno, path);
}

}  // namespace gpuyard::cli
