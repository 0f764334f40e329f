#include "server/service/stored_models.h"

#include "common/status_macros.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

// A model's upload takes each chunk before its `write` returns.
absl::Status ReadModelChunks(BundleReader& reader, const Upload& upload) {
  constexpr int64_t kStepBytes = int64_t{1} << 20;
  for (size_t part = 0; part < upload.sizes.size(); ++part) {
    for (int64_t offset = 0; offset < upload.sizes[part]; offset += kStepBytes) {
      std::string chunk(std::min(kStepBytes, upload.sizes[part] - offset), '\0');
      absl::Status status = reader.Read(std::as_writable_bytes(std::span(chunk)));
      RETURN_IF_ERROR(status);
      upload.write(part, offset, absl::Cord(std::move(chunk)),
                   [&](const absl::Status& written) { status = written; });
      RETURN_IF_ERROR(status);
    }
  }
  return absl::OkStatus();
}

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

void ModelRestorer::Restore(const std::string& owner, const std::string& id,
                            std::filesystem::path path, Done on_done) {
  if (models_.Find(owner, id).ok()) return on_done(absl::OkStatus());
  const Key key{owner, id};
  std::vector<Done>& waiting = waiting_[key];
  waiting.push_back(std::move(on_done));
  if (waiting.size() > 1) return;
  disk_.Run([this, key, path = std::move(path)] {
    absl::StatusOr<BundleReader> opened = BundleReader::Open(path);
    if (!opened.ok()) {
      return models_.executor().Post([this, key, status = opened.status()] { End(key, status); });
    }
    const auto reader = std::make_shared<BundleReader>(*std::move(opened));
    v1::ModelUpload start;
    if (!start.ParseFromString(reader->TakeMessage())) start.Clear();
    start.set_name("a detached job's");
    const auto read = [this, reader](Upload upload) {
      disk_.Run([reader, upload = std::move(upload)] {
        upload.on_end(ReadModelChunks(*reader, upload));
      });
    };
    ReceiveModel(models_, key.first, start, read,
                 [this, key](const absl::StatusOr<ModelRef>& model) { End(key, model.status()); });
  });
}

void ModelRestorer::End(const Key& key, const absl::Status& status) {
  const auto entry = waiting_.extract(key);
  for (const Done& on_done : entry.mapped()) on_done(status);
}

}  // namespace gpuyard::server
