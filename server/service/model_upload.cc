#include "server/service/model_upload.h"

#include <absl/strings/str_cat.h>

#include "gpuyard/errors.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

// One thing happens at a time: the wait for memory, the upload, or the check of what has come.
struct ModelReceiver : std::enable_shared_from_this<ModelReceiver> {
  explicit ModelReceiver(ModelStore& store) : models(store) {}

  void Allocate(int64_t bytes, UploadReader read) {
    models.AllocateOnHost({{bytes}},
                          [self = shared_from_this(), read = std::move(read)](const auto& blocks) {
                            if (!blocks.ok()) return self->on_model(blocks.status());
                            self->block = blocks->front();
                            read(self->MakeUpload());
                          });
  }

  Upload MakeUpload() {
    Upload upload;
    for (const ModelContent::File& file : files) upload.sizes.push_back(file.bytes);
    upload.write = [this](size_t part, int64_t offset, const absl::Cord& data, const Done& then) {
      CopyChunk(data, block->data() + files[part].offset + offset);
      then(absl::OkStatus());
    };
    upload.blame = [this](size_t part, std::string_view /*problem*/) {
      return InvalidArgument("INVALID_REQUEST",
                             absl::StrCat("the chunks of file number ", part + 1,
                                          " do not add up to its ", files[part].bytes, " bytes"));
    };
    upload.on_end = [self = shared_from_this()](const absl::Status& status) {
      if (!status.ok()) return self->End(status);
      self->models.executor().Offload([self] {
        self->models.ProbeRuntime();
        self->End(ReadModel(std::move(self->files), std::move(self->block)));
      });
    };
    return upload;
  }

  void End(absl::StatusOr<std::shared_ptr<const ModelContent>> content) {
    block = nullptr;
    models.executor().Post([self = shared_from_this(), content = std::move(content)] {
      if (!content.ok()) return self->on_model(content.status());
      const ModelRef model = self->models.Add(self->owner, self->name, *content);
      model->keep_loaded = model->keep_loaded || self->keep_loaded;
      self->on_model(model);
    });
  }

  ModelStore& models;
  std::string owner;
  std::string name;
  bool keep_loaded = false;
  OnModel on_model;
  std::vector<ModelContent::File> files;
  BlockRef block;
};

}  // namespace

void ReceiveModel(ModelStore& models, std::string owner, const v1::ModelUpload& start,
                  UploadReader read, OnModel on_model) {
  const auto receiver = std::make_shared<ModelReceiver>(models);
  receiver->owner = std::move(owner);
  receiver->name = start.name();
  receiver->keep_loaded = start.keep_loaded();
  receiver->on_model = std::move(on_model);
  const absl::StatusOr<int64_t> bytes = ReadModelFiles(start, receiver->files);
  if (!bytes.ok()) return receiver->End(bytes.status());
  models.executor().Post(
      [receiver, bytes = *bytes, read = std::move(read)] { receiver->Allocate(bytes, read); });
}

}  // namespace gpuyard::server
