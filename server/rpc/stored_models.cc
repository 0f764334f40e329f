#include "server/rpc/stored_models.h"

#include "common/status_macros.h"
#include "server/rpc/from_proto.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

class ModelRestorer : public std::enable_shared_from_this<ModelRestorer> {
 public:
  using Key = std::pair<std::string, std::string>;  // An owner and an id.
  using OnDone = std::function<void(const absl::Status&)>;

  // After a restart, many jobs want the same model at once.
  static std::map<Key, std::vector<OnDone>>& Waiting() {
    static auto& waiting = *new std::map<Key, std::vector<OnDone>>;
    return waiting;
  }

  ModelRestorer(Core& core, Key key) : core_(core), key_(std::move(key)) {}

  void Start(std::filesystem::path path) {
    core_.book.disk().Run([this, self = shared_from_this(), path = std::move(path)] {
      core_.loop->Post([this, self, bytes = Open(path)] {
        if (!bytes.ok()) return End(bytes.status());
        core_.models.AllocateOnHost({{*bytes}}, [this, self](const auto& blocks) {
          blocks.ok() ? Fill(blocks->front()) : End(blocks.status());
        });
      });
    });
  }

 private:
  absl::StatusOr<int64_t> Open(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(reader_, BundleReader::Open(path));
    v1::ModelUpload upload;
    if (!upload.ParseFromString(reader_.TakeMessage())) upload.Clear();
    return ReadModelFiles(upload, files_);
  }

  void Fill(BlockRef block) {
    core_.book.disk().Run([this, self = shared_from_this(), block = std::move(block)] {
      core_.loop->Post([this, self, content = Read(block)] {
        if (content.ok()) core_.models.Add(key_.first, "a detached job's", *content);
        End(content.status());
      });
    });
  }

  absl::StatusOr<std::shared_ptr<const ModelContent>> Read(const BlockRef& block) {
    for (const ModelContent::File& file : files_) {
      RETURN_IF_ERROR(reader_.Read({block->data() + file.offset, static_cast<size_t>(file.bytes)}));
    }
    core_.models.ProbeRuntime();
    return ReadModel(files_, block);
  }

  void End(const absl::Status& status) const {
    const auto entry = Waiting().extract(key_);
    for (const OnDone& on_done : entry.mapped()) on_done(status);
  }

  Core& core_;
  const Key key_;
  BundleReader reader_;
  std::vector<ModelContent::File> files_;
};

}  // namespace

absl::Status StoreModel(const ModelContent& content, const std::filesystem::path& known,
                        const std::filesystem::path& path) {
  if (!known.empty() && link(known.c_str(), path.c_str()) == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(BundleWriter writer, BundleWriter::Create(path, content.bytes));
  v1::ModelUpload upload;  // With no name, since users may share the file.
  for (const ModelContent::File& file : content.files) {
    v1::ModelFile& entry = *upload.add_files();
    entry.set_name(file.name);
    entry.set_size_bytes(file.bytes);
    entry.set_sha256(file.sha256);
    RETURN_IF_ERROR(
        writer.Append({reinterpret_cast<const char*>(content.block->data() + file.offset),
                       static_cast<size_t>(file.bytes)}));
  }
  return writer.Commit(upload.SerializeAsString()).status();
}

void RestoreModel(Core& core, const std::string& owner, const std::string& id,
                  std::filesystem::path path, std::function<void(const absl::Status&)> on_done) {
  if (core.models.Find(owner, id).ok()) return on_done(absl::OkStatus());
  std::vector<ModelRestorer::OnDone>& waiting = ModelRestorer::Waiting()[{owner, id}];
  waiting.push_back(std::move(on_done));
  if (waiting.size() > 1) return;
  std::make_shared<ModelRestorer>(core, std::pair(owner, id))->Start(std::move(path));
}

}  // namespace gpuyard::server
