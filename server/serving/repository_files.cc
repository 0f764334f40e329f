#include "server/serving/repository_files.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/serving/configured_body.h"
#include "server/serving/served_graphs.h"
#include "server/serving/stored_version.h"

namespace gpuyard::server {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxConfigBytes = 1 << 20;
constexpr int64_t kMaxOnnxFileBytes = (int64_t{2} << 30) - 1;
constexpr std::chrono::minutes kSparseFileQuietTime{10};

// Sorted, and without hidden names, which is what tools give the files that they are still writing.
absl::StatusOr<std::set<std::string>> NamesIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::string name = it->path().filename();
    if (!name.starts_with('.')) names.insert(std::move(name));
  }
  if (!error) return names;
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", folder.string()));
}

// Links are followed, so `seen` keeps it out of circles.
void ListUnder(const fs::path& path, std::set<std::pair<dev_t, ino_t>>& seen,
               std::string& listing) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return;
  absl::StrAppend(&listing, path.string(), "\n");
  if (!S_ISDIR(facts.st_mode)) {
    // A copy may keep its source's time of modification, but not its time of change.
    return absl::StrAppend(&listing, facts.st_size, " ", facts.st_ino, " ", facts.st_ctim.tv_sec,
                           ".", facts.st_ctim.tv_nsec, "\n");
  }
  if (!seen.emplace(facts.st_dev, facts.st_ino).second) return;
  for (const std::string& name : NamesIn(path).value_or(std::set<std::string>())) {
    ListUnder(path / name, seen, listing);
  }
}

absl::StatusOr<int64_t> SizeOfFile(const fs::path& path) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  if (!error) return bytes;
  return absl::ErrnoToStatus(error.value(), "cannot read " + Quote(path.filename().string()));
}

// Some tools give a file its full size first, and what they have yet to write reads as zeros. A
// whole file may have holes too, so it is doubted only for a while.
absl::Status CheckFilled(const fs::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0) return absl::OkStatus();  // Reading it will say why.
  const off_t hole = lseek(file.get(), 0, SEEK_HOLE);
  const std::chrono::seconds age(std::time(nullptr) - facts.st_mtim.tv_sec);
  if (hole < 0 || hole >= facts.st_size || std::chrono::abs(age) >= kSparseFileQuietTime) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat(
      Quote(path.filename().string()),
      " has parts that were never written, so its copy may not be complete; if it is, wait ",
      kSparseFileQuietTime.count(), " minutes, or copy it with `cp --sparse=never`"));
}

absl::Status ReadInto(const fs::path& path, std::span<std::byte> place) {
  const std::string context = "cannot read " + Quote(path.filename().string());
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return WithContext(file.status(), context);
  const absl::StatusOr<size_t> count = file->Read(place);
  if (!count.ok()) return WithContext(count.status(), context);
  return *count == place.size() ? absl::OkStatus()
                                : absl::UnavailableError(context + ": it is being written");
}

absl::StatusOr<std::string> ReadWholeFile(const fs::path& path, int64_t most_bytes) {
  ASSIGN_OR_RETURN(const int64_t size, SizeOfFile(path));
  if (size > most_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(path.filename().string()), " is larger than ", BytesText(most_bytes)));
  }
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(ReadInto(path, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

// A version's ONNX model, as it was when it was first read.
struct OnnxSource {
  std::vector<ModelContent::File> files;
  std::vector<fs::path> paths;
  std::vector<std::string> stamps;
  int64_t block_bytes = 0;

  absl::Status Add(std::string name, const fs::path& path, std::string stamp) {
    ASSIGN_OR_RETURN(const int64_t bytes, SizeOfFile(path));
    RETURN_IF_ERROR(CheckFilled(path));
    files.push_back({std::move(name), block_bytes, bytes});
    paths.push_back(path);
    stamps.push_back(std::move(stamp));
    block_bytes += BufferBytes(bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<const ModelContent>> Read(BlockRef block) const {
    std::vector<ModelContent::File> read = files;
    for (size_t i = 0; i < read.size(); ++i) {
      const std::span place(block->data() + read[i].offset, read[i].bytes);
      const absl::Status status = ReadInto(paths[i], place);
      if (StampOf(paths[i]) != stamps[i]) {
        return MakeError(absl::StatusCode::kUnavailable, "MODEL_NOT_SERVED",
                         "its files in the model repository are being changed; call again");
      }
      RETURN_IF_ERROR(status);
      read[i].sha256 = Digest({reinterpret_cast<const char*>(place.data()), place.size()});
    }
    return ReadModel(std::move(read), std::move(block));
  }
};

ModelReader ReaderOf(std::shared_ptr<const OnnxSource> source, ModelStore& models, Disk& disk) {
  return [source = std::move(source), &models, &disk](const std::string& owner,
                                                      const OnModel& on_model) {
    const auto on_room = [=, &models, &disk](const absl::StatusOr<std::vector<BlockRef>>& blocks) {
      if (!blocks.ok()) return on_model(blocks.status());
      disk.Run([=, &models, block = blocks->front()]() mutable {
        models.ProbeRuntime();
        models.executor().Post([=, &models, content = source->Read(std::move(block))] {
          content.ok() ? on_model(models.Add(owner, "", *content)) : on_model(content.status());
        });
      });
    };
    models.AllocateOnHost({{source->block_bytes}}, on_room);
  };
}

}  // namespace

std::string StampOf(const fs::path& path) {
  std::set<std::pair<dev_t, ino_t>> seen;
  std::string listing;
  ListUnder(path, seen, listing);
  return listing.empty() ? "" : Digest(listing);
}

absl::StatusOr<std::map<std::string, std::string>> StampModels(const fs::path& root) {
  ASSIGN_OR_RETURN(const std::set<std::string> names, NamesIn(root));
  std::map<std::string, std::string> stamps;
  for (const std::string& name : names) {
    std::error_code ignored;
    if (fs::is_directory(root / name, ignored)) stamps[name] = StampOf(root / name);
  }
  return stamps;
}

absl::StatusOr<ModelFolder> ReadModelFolder(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> names, NamesIn(folder));
  ModelFolder model;
  std::string text;
  if (names.contains("config.pbtxt")) {
    ASSIGN_OR_RETURN(text, ReadWholeFile(folder / "config.pbtxt", kMaxConfigBytes));
    absl::StatusOr<TritonConfig> config = ParseTritonConfig(text);
    RETURN_IF_ERROR(WithContext(config.status(), "config.pbtxt"));
    model.config = *std::move(config);
  }
  const TritonConfig& config = model.config;
  if (!config.name.empty() && config.name != folder.filename()) {
    return absl::InvalidArgumentError(absl::StrCat("config.pbtxt has the name ", Quote(config.name),
                                                   ", which is not that of its folder"));
  }
  for (const std::string& name : names) {
    int64_t number = 0;
    std::error_code ignored;
    if (!absl::SimpleAtoi(name, &number) || number < 1 || absl::StrCat(number) != name ||
        !fs::is_directory(folder / name, ignored)) {
      continue;
    }
    if (config.specific_versions.has_value() && !config.specific_versions->contains(number))
      continue;
    model.versions[number] = Digest(text) + StampOf(folder / name);
  }
  if (!model.versions.empty()) return model;
  return absl::NotFoundError(config.specific_versions.has_value()
                                 ? "it has none of the versions that its version_policy names"
                                 : "it has no folder for a version, such as 1/model.onnx");
}

absl::StatusOr<std::shared_ptr<ServedModel>> ReadRepositoryVersion(const fs::path& folder,
                                                                   int64_t number,
                                                                   const TritonConfig& config,
                                                                   ModelStore& models, Disk& disk) {
  fs::path path = folder / absl::StrCat(number) / config.model_file;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) path /= "model.onnx";
  const auto source = std::make_shared<OnnxSource>();
  RETURN_IF_ERROR(source->Add("", path, StampOf(path)));
  ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(path, kMaxOnnxFileBytes));
  ASSIGN_OR_RETURN(onnx_file::Model parsed, ParseOnnx(bytes));
  ASSIGN_OR_RETURN(const std::set<std::string> locations, ExternalLocations(parsed));
  for (const std::string& location : locations) {
    const fs::path data = path.parent_path() / location;
    RETURN_IF_ERROR(source->Add(location, data, StampOf(data)));
  }
  auto version = std::make_shared<ServedModel>(
      ServedModel{.id = RandomHex(kVersionIdBytes),
                  .name = folder.filename(),
                  .version = number,
                  .owner = std::string(kRepositoryOwner),
                  .publish_time = std::chrono::system_clock::now(),
                  .readers = {ReaderOf(source, models, disk)},
                  .dynamically_quantized = IsDynamicallyQuantized(parsed)});
  for (const ModelContent::File& file : source->files) version->size_bytes += file.bytes;
  const auto outlined = std::make_shared<ModelContent>();
  outlined->inputs = OnnxInputs(parsed);
  outlined->outputs = OnnxOutputs(parsed);
  outlined->outline = work::OutlineOf(parsed, {{"", bytes}});
  RETURN_IF_ERROR(Configure(config, outlined->inputs, outlined->outputs, *version));
  AddRowProof({outlined}, *version);
  return version;
}

}  // namespace gpuyard::server
