#include "client/cpp/model_upload.h"

#include <absl/strings/cord.h>

#include <algorithm>
#include <utility>

#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr int64_t kModelChunkBytes = int64_t{1} << 20;
// A model may be evicted again before its job arrives.
constexpr size_t kUploadsPerModel = 3;

// Gives the parts of one try at an upload.
class ModelSender {
 public:
  ModelSender(const ModelState& model, bool keep_loaded) : model_(model), keep_(keep_loaded) {}

  absl::StatusOr<bool> Next(v1::UploadModelRequest* part) {
    if (!std::exchange(started_, true)) {
      *part->mutable_start() = model_.upload;
      part->mutable_start()->set_keep_loaded(keep_);
      return true;
    }
    for (; left_ == 0; ++opened_) {
      if (opened_ == model_.upload.files_size()) return false;
      absl::StatusOr<InputFile> file = InputFile::Open(model_.paths[opened_]);
      if (!file.ok()) return WithContext(file.status(), model_.paths[opened_].string());
      file_ = *std::move(file);
      left_ = model_.upload.files(opened_).size_bytes();
    }
    // A file that has changed fails its digest on the server.
    std::string chunk(std::min(left_, kModelChunkBytes), '\0');
    RETURN_IF_ERROR(file_->Read(std::as_writable_bytes(std::span(chunk))).status());
    left_ -= std::ssize(chunk);
    part->mutable_chunk()->set_data(absl::Cord(std::move(chunk)));
    return true;
  }

 private:
  const ModelState& model_;
  const bool keep_;
  bool started_ = false;
  int opened_ = 0;
  std::optional<InputFile> file_;
  int64_t left_ = 0;
};

}  // namespace

absl::StatusOr<v1::Model> UploadModel(Connection& connection, const ModelState& model,
                                      bool keep_loaded, const Call& call) {
  v1::UploadModelResponse response;
  RETURN_IF_ERROR(connection.Retry(call, [&](const Attempt& attempt) {
    ModelSender sender(model, keep_loaded);
    const auto next = [&](v1::UploadModelRequest* part) { return sender.Next(part); };
    return WaitingFor(connection.channel().UploadModel(attempt, next, &response),
                      "the server at " + connection.address() + " to take the model");
  }));
  return std::move(*response.mutable_model());
}

absl::Status RequireFiles(const ModelState& model) {
  if (!model.upload.files().empty()) return absl::OkStatus();
  return InvalidArgument("INVALID_REQUEST",
                         Quote(model.upload.name()) + " is on the server already, by name");
}

absl::Status SendWithModels(Connection& connection, const GraphState& graph, const Call& call,
                            absl::FunctionRef<absl::Status()> send) {
  for (size_t uploads = 0;; ++uploads) {
    absl::Status status = send();
    if (!absl::IsNotFound(status) || uploads == kUploadsPerModel * graph.models.size())
      return status;
    const auto missing = graph.models.find(ErrorField(status, "model"));
    if (missing == graph.models.end()) return status;
    RETURN_IF_ERROR(UploadModel(connection, *missing->second, false, call).status());
  }
}

}  // namespace gpuyard::internal
