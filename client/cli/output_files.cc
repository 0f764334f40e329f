#include "client/cli/output_files.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "client/cli/session.h"
#include "client/cpp/elements.h"
#include "client/cpp/terminal_text.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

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

absl::StatusOr<Tensor> WidenToFloat32(const Tensor& tensor) {
  ASSIGN_OR_RETURN(Tensor wide, Tensor::Allocate({DType::kFloat32, tensor.shape()}));
  int64_t index = 0;
  for (float& value : wide.mutable_values<float>()) {
    value = std::get<float>(internal::ElementAt(tensor, index++));
  }
  return wide;
}

// An output's name comes from a graph, so it must not reach through a link and destroy a file that
// is no array.
bool LinksToOtherData(const std::filesystem::path& path) {
  std::error_code error;
  if (!is_symlink(path, error) || !is_regular_file(path, error)) return false;
  return canonical(path, error).extension() != ".npy" && file_size(path, error) > 0 &&
         !ReadNpyType(path).ok();
}

absl::Status SaveOutput(const std::filesystem::path& path, const Result& result,
                        const std::string& name, const FileOptions& options) {
  if (const auto strings = result.strings.find(name); strings != result.strings.end()) {
    return WriteNpy(path, strings->second.shape, strings->second.values, options);
  }
  Tensor tensor = result.outputs.at(name);
  if (tensor.dtype() == DType::kBFloat16) {
    Say("warning", absl::StrCat(".npy has no bfloat16, so ", Quote(name), " is saved as float32"));
    ASSIGN_OR_RETURN(tensor, WidenToFloat32(tensor));
  }
  return WriteNpy(path, tensor, options);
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

absl::Status CheckTraceFile(const std::filesystem::path& path) {
  if (std::error_code error; std::filesystem::is_directory(path, error))
    return TraceFileError(EISDIR, path);
  if (access(path.c_str(), W_OK) == 0) return absl::OkStatus();
  const std::filesystem::path folder = path.parent_path() / ".";
  if (errno == ENOENT && access(folder.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return TraceFileError(errno, path);
}

absl::Status ResultFiles::SaveOutputs(const std::filesystem::path& folder, const Result& result,
                                      const std::stop_token& stop) {
  // In this order "parts.1" gets its own name before "parts:1" can take it.
  for (const std::string& name : std::set(result.output_names.begin(), result.output_names.end())) {
    if (stop.stop_requested())
      return absl::CancelledError("cancelled before all outputs were saved");
    const std::filesystem::path path = ChoosePath(folder, name);
    FileOptions options{.sync = sync_};
    if (LinksToOtherData(path)) {
      if (unlink(path.c_str()) != 0)
        return absl::ErrnoToStatus(errno, "cannot replace " + path.string());
      options.mode = 0600;  // The name may have stood for a private file.
    }
    RETURN_IF_ERROR(SaveOutput(path, result, name, options));
    Take(path);
    paths_[name] = path.string();
  }
  return absl::OkStatus();
}

absl::Status ResultFiles::SaveTrace(const std::filesystem::path& path, std::string_view trace) {
  const std::string flag = absl::StrCat("--trace ", path.string());
  if (IsTaken(path)) {
    return InvalidArgument("INVALID_REQUEST", flag + " is the file of an output; choose another");
  }
  RETURN_IF_ERROR(WithContext(OverwriteFile(path, {trace}, sync_), flag));
  Take(path);
  return absl::OkStatus();
}

absl::Status ResultFiles::CheckAllOnDisk() const {
  if (not_on_disk_.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(not_on_disk_.string() + " is not a file on a disk");
}

std::filesystem::path ResultFiles::ChoosePath(const std::filesystem::path& folder,
                                              const std::string& name) const {
  const std::string stem = EscapeName(name);
  size_t number = paths_.size();
  const auto numbered = [&] { return folder / (Numbered(stem, number++) + ".npy"); };
  std::filesystem::path path = stem.size() > kMaxStemBytes ? numbered() : folder / (stem + ".npy");
  // Two outputs may have one stem, a link may join two names, and some file systems take "a" and
  // "A" for one name.
  while (IsTaken(path)) path = numbered();
  return path;
}

bool ResultFiles::IsTaken(const std::filesystem::path& path) const {
  struct stat file{};
  return stat(path.c_str(), &file) == 0 && taken_.contains({file.st_dev, file.st_ino});
}

void ResultFiles::Take(const std::filesystem::path& path) {
  if (struct stat file{}; stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode)) {
    taken_.emplace(file.st_dev, file.st_ino);
  } else {
    not_on_disk_ = path;
  }
}

}  // namespace gpuyard::cli
