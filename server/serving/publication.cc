#include "server/serving/publication.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"
#include "server/base/log.h"
#include "server/graph/attributes.h"
#include "server/jobs/fingerprint.h"
#include "server/serving/output_ports.h"
#include "server/serving/served_graphs.h"
#include "server/serving/warm_up.h"

namespace gpuyard::server {
namespace {

// These two are for each user. Every version's graph stays in the server's memory.
constexpr int64_t kMaxVersionsAndNames = 1000;
constexpr int64_t kMaxGraphBytes = int64_t{256} << 20;
// For a version's ports, and the ends of its files.
constexpr int64_t kDescriptionBytes = 4096;

absl::Status CheckUserLimits(const Catalog& catalog, const std::string& user, int64_t graph_bytes) {
  int64_t count = 1;
  for (const NamedModel* model : catalog.ListAll()) {
    if (model->owner != user) continue;
    count += std::max<int64_t>(std::ssize(model->versions), 1);
    for (const auto& [number, version] : model->versions) graph_bytes += version->graph_bytes;
  }
  if (count <= kMaxVersionsAndNames && graph_bytes <= kMaxGraphBytes) return absl::OkStatus();
  const bool too_many = count > kMaxVersionsAndNames;
  return InvalidArgument(
      "LIMIT_EXCEEDED",
      absl::StrCat(too_many ? absl::StrCat("a user may have ", kMaxVersionsAndNames,
                                           " versions of models and reserved names")
                            : absl::StrCat("the graphs that a user has published may take ",
                                           BytesText(kMaxGraphBytes), " of the server's memory"),
                   "; remove old versions with `gpuyard models remove NAME:VERSION`"),
      {{"limit", too_many ? "model_versions" : "published_graph_bytes"}});
}

// One thing happens at a time, in the order of the methods: an action, or work on the disk.
class Publication : public std::enable_shared_from_this<Publication> {
 public:
  Publication(const CatalogParts& parts, PublishRequest request,
              Publisher::OnPublished on_published)
      : parts_(parts), request_(std::move(request)), on_published_(std::move(on_published)) {}

  void Begin() {
    const absl::StatusOr<std::optional<NamedModel>> model = NextState();
    if (!model.ok() || !model->has_value()) return End(model.status());
    const NamedModel* before = parts_.catalog.Own(user(), request_.name);
    const bool has_current = before != nullptr && before->current != 0;
    draft_ = {.id = RandomHex(kVersionIdBytes),
              .name = request_.name,
              .owner = user(),
              .device = request_.device.value_or(
                  has_current ? before->versions.at(before->current)->device : ""),
              .batching = request_.batching,
              .max_batch_size = request_.max_batch_size};
    if (request_.graph == nullptr) return AfterModels(AddContent(nullptr, request_.model_id));
    parts_.loader.Bind({user(), request_.graph}, [self = shared_from_this()](const auto& bound) {
      self->AfterModels(bound.ok() ? self->TakeBound(*bound) : bound.status());
    });
  }

  void Cancel() {
    cancelled_ = true;
    if (cancel_warm_up_ != nullptr) cancel_warm_up_();
  }

 private:
  using Step = void (Publication::*)();

  const std::string& user() const { return request_.caller.user; }

  Done Then(Step next) {
    return [self = shared_from_this(), next](const absl::Status& status) {
      if (!status.ok()) return self->End(status);
      self->cancelled_ ? self->End(absl::CancelledError()) : (*self.*next)();
    };
  }

  // The name with this version as its current one, but without the version itself. It is empty if
  // an earlier call with the same request has made that version.
  absl::StatusOr<std::optional<NamedModel>> NextState() {
    RETURN_IF_ERROR(parts_.store.CheckOn());
    if (const StoredVersion* earlier = parts_.store.FindRequest(user(), request_.request_id)) {
      number_ = earlier->version;
      if (earlier->fingerprint == request_.fingerprint) return std::nullopt;
      return RequestIdReused(
          request_.request_id,
          absl::StrCat("published version ", earlier->version, " of ", Quote(earlier->name)), {});
    }
    const NamedModel* own = parts_.catalog.Own(user(), request_.name);
    // Only a private model that had the name first may go on beside a shared one.
    if (const NamedModel* other = parts_.catalog.Reserved(request_.name);
        other != nullptr && own == nullptr) {
      RETURN_IF_ERROR(CheckOwner(*other, user(), "publish under"));
    }
    NamedModel model = own != nullptr ? *own : NamedModel{user(), request_.name};
    RETURN_IF_ERROR(SetShared(parts_.catalog, request_.shared, model));
    model.keep_loaded = request_.keep_loaded.value_or(model.keep_loaded);
    if (request_.version != 0 && request_.version <= model.last_version) {
      return MakeError(absl::StatusCode::kAlreadyExists, "VERSION_TAKEN",
                       absl::StrCat("the model ", Quote(model.name), " has had versions up to ",
                                    model.last_version, "; give a higher one, or none"),
                       {{"name", model.name}, {"version", absl::StrCat(request_.version)}});
    }
    number_ = std::max(request_.version, model.last_version + 1);
    model.current = model.last_version = number_;
    RETURN_IF_ERROR(CheckUserLimits(parts_.catalog, user(), draft_.graph_bytes));
    return model;
  }

  // Without a `model`, it is the caller's upload of that id.
  absl::Status AddContent(ModelRef model, const std::string& id) {
    if (model == nullptr) {
      ASSIGN_OR_RETURN(model, parts_.models.Find(user(), id));
    }
    const auto known = std::ranges::find(stored_.models, model->content->id);
    places_.push_back(known - stored_.models.begin());
    if (known != stored_.models.end()) return absl::OkStatus();
    stored_.models.push_back(model->content->id);
    contents_.push_back(model->content);
    draft_.size_bytes += model->content->bytes;
    return absl::OkStatus();
  }

  // A version never changes, so it gets its own copy of each named model that its graph calls.
  absl::Status TakeBound(const ModelNames::Bound& bound) {
    for (const ServedRef& called : bound.versions) {
      if (called->owner == kRepositoryOwner && request_.caller.is_admin()) continue;
      RETURN_IF_ERROR(CheckOwner({called->owner, called->name}, user(), "publish a copy of"));
    }
    request_.graph = bound.graph;
    for (size_t i = 0; i < bound.models.size(); ++i) {
      const Node& call = bound.graph->nodes[bound.graph->model_calls[i]];
      const Attributes attributes(call.attributes, call.op->attributes);
      RETURN_IF_ERROR(AddContent(bound.models[i], attributes.Text("model")));
    }
    return absl::OkStatus();
  }

  void AfterModels(const absl::Status& status) {
    if (!status.ok()) return End(status);
    parts_.store.disk().Run([this] { return Describe(); }, Then(&Publication::WriteModels));
  }

  absl::Status Describe() {
    if (request_.graph != nullptr) {
      RETURN_IF_ERROR(TakeGraph(*request_.graph, places_, request_.outputs, draft_));
    } else {
      const ModelContent& content = *contents_[0];
      ASSIGN_OR_RETURN(GraphDefinition body,
                       BodyOfModel(content.inputs, content.outputs, request_.run, draft_));
      ASSIGN_OR_RETURN(draft_.body, CheckGraph(std::move(body), "body:" + draft_.id));
    }
    for (const auto& content : contents_) {
      const ModelContent::File& file = content->files[0];
      ASSIGN_OR_RETURN(
          onnx_file::Model parsed,
          ParseOnnx({reinterpret_cast<const char*>(content->block->data() + file.offset),
                     static_cast<size_t>(file.bytes)}));
      draft_.dynamically_quantized = draft_.dynamically_quantized || IsDynamicallyQuantized(parsed);
    }
    for (const Tensor& constant : draft_.body->constants) {
      draft_.size_bytes += std::ssize(constant.bytes());
    }
    std::vector<std::shared_ptr<const ModelContent>> called;
    for (const int32_t call : draft_.body->model_calls) {
      called.push_back(contents_[ReaderOfCall(draft_.body->nodes[call])]);
    }
    AddRowProof(std::move(called), draft_);
    return AddCallGraph(draft_);
  }

  void WriteModels() {
    stored_.id = draft_.id;
    stored_.owner = user();
    stored_.name = request_.name;
    stored_.request_id = request_.request_id;
    stored_.fingerprint = request_.fingerprint;
    stored_.row_proof = draft_.row_proof;
    stored_.row_reason = draft_.row_reason;
    stored_.disk_bytes = draft_.graph_bytes + kDescriptionBytes;
    for (const auto& content : contents_) stored_.disk_bytes += content->bytes;
    if (const absl::Status room = parts_.store.Reserve(stored_); !room.ok()) return End(room);
    has_files_ = true;
    parts_.store.disk().Run(
        [this] { return parts_.store.files().WriteModels(draft_.id, contents_); },
        Then(&Publication::Load));
  }

  // It is read back from the disk, as it will be after a restart.
  void Load() {
    contents_.clear();
    draft_.readers = parts_.store.files().ReadersOf(stored_);
    trial_ = std::make_shared<const ServedModel>(draft_);
    WarmUp(parts_.loader, trial_, {request_.caller, request_.deadline, &cancel_warm_up_},
           Then(&Publication::FindPorts));
  }

  void FindPorts() {
    if (request_.graph == nullptr) return WriteGraph();
    FindOutputPorts(
        parts_.loader.jobs(), trial_, request_.caller,
        [self = shared_from_this()](const absl::StatusOr<std::vector<OnnxPort>>& ports) {
          if (ports.ok()) self->draft_.outputs = *ports;
          self->Then (&Publication::WriteGraph)(ports.status());
        });
  }

  void WriteGraph() {
    const auto write = [this]() -> absl::Status {
      RETURN_IF_ERROR(AddCallGraph(draft_));
      return parts_.store.files().WriteGraph(draft_);
    };
    parts_.store.disk().Run(write, Then(&Publication::Switch));
  }

  void Switch() {
    const auto change = [this]() -> absl::StatusOr<std::optional<NameStore::Edit>> {
      ASSIGN_OR_RETURN(std::optional<NamedModel> model, NextState());
      if (!model.has_value()) return std::nullopt;
      draft_.version = stored_.version = number_;
      draft_.publish_time = stored_.publish_time = std::chrono::system_clock::now();
      draft_.sharing = parts_.catalog.SharingOf(user(), request_.name);
      model->versions[number_] = std::make_shared<const ServedModel>(draft_);
      return NameStore::Edit{*std::move(model), stored_};
    };
    parts_.store.Apply(change, [self = shared_from_this()](const absl::Status& status) {
      if (status.ok() && self->draft_.version != 0) self->NotePublished();
      self->End(status);
    });
  }

  void NotePublished() {
    has_files_ = false;
    LogInfo("model published", {{"model", request_.name}, {"version", number_}, {"user", user()}});
    // An upload that has never run was most likely made only for this.
    for (const std::string& id : stored_.models) {
      const ModelRef upload = parts_.models.Find(user(), id).value_or(nullptr);
      if (upload != nullptr && upload->last_used == upload->uploaded && upload->jobs == 0 &&
          !upload->keep_loaded) {
        parts_.models.Unload(user(), id);
      }
    }
  }

  void End(const absl::Status& status) {
    if (has_files_) {
      parts_.store.Discard(stored_);
      if (trial_ != nullptr) parts_.loader.Retire(std::move(trial_));
    }
    if (status.ok()) return on_published_(number_);
    on_published_(WithContext(status, absl::StrCat("cannot publish ", Quote(request_.name))));
  }

  const CatalogParts parts_;
  PublishRequest request_;
  const Publisher::OnPublished on_published_;
  bool cancelled_ = false;
  std::function<void()> cancel_warm_up_;

  std::vector<std::shared_ptr<const ModelContent>> contents_;
  std::vector<size_t> places_;  // Among those, for each model call.
  ServedModel draft_;
  ServedRef trial_;  // The draft, as it was loaded.
  StoredVersion stored_;
  bool has_files_ = false;  // They are this call's to remove.
  int64_t number_ = 0;
};

}  // namespace

Publisher::Cancel StartPublication(const CatalogParts& parts, PublishRequest request,
                                   Publisher::OnPublished on_published) {
  const auto publication =
      std::make_shared<Publication>(parts, std::move(request), std::move(on_published));
  publication->Begin();
  return [weak = std::weak_ptr(publication)] {
    if (const auto held = weak.lock()) held->Cancel();
  };
}

absl::Status SetShared(const Catalog& catalog, std::optional<bool> shared, NamedModel& model) {
  model.shared = shared.value_or(model.shared);
  if (!model.shared) return absl::OkStatus();
  model.reserved = true;
  const NamedModel* holder = catalog.Reserved(model.name);
  return holder == nullptr ? absl::OkStatus()
                           : CheckOwner(*holder, model.owner, "share a model under");
}

}  // namespace gpuyard::server
