#include "server/detached/submission.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "server/detached/job_listing.h"
#include "server/detached/stored_request.h"
#include "server/models/model_names.h"

namespace gpuyard::server {
namespace {

// For a result's report, beside its outputs.
constexpr int64_t kReportBytes = 1024;
constexpr int64_t kReportBytesPerNode = 200;
constexpr int64_t kMostCountedBytes = int64_t{1} << 60;

// One thing happens at a time, in the order of the methods: the upload, an action or a piece of
// work on the disk. So nothing needs a lock, and it lives until one of them ends it.
class Submission {
 public:
  Submission(DetachedJobs& owner, SubmitCall call)
      : owner_(owner), parts_(owner.parts()), call_(std::move(call)), caller_(call_.caller) {}

  void Begin(std::unique_ptr<Submission> self) {
    self_ = std::move(self);
    if (const absl::Status read = ReadStart(); !read.ok()) return End(read);
    parts_.executor.Post([this] { Plan(); });
  }

 private:
  struct ResidentInput {
    std::string node;
    int32_t feed = 0;
    std::string id;
    TensorType type;
  };

  v1::RunRequest& start() const { return call_.start; }

  void OnDisk(std::function<absl::Status()> work, void (Submission::*next)()) {
    parts_.store.disk().Run([this, work = std::move(work), next] {
      const absl::Status status = work();
      status.ok() ? (this->*next)() : End(status);
    });
  }

  absl::Status ReadStart() {
    if (!start().has_graph() || !start().keep().empty() ||
        std::ranges::any_of(start().inputs(), &v1::Tensor::has_segment_id) ||
        std::ranges::any_of(start().inputs(), &v1::Tensor::has_filling_segment_id)) {
      return InvalidArgument("INVALID_REQUEST",
                             "a SubmitJob call must begin with a `start` that has a `graph`, and "
                             "uses neither `keep` nor shared memory");
    }
    const auto& names = start().output_names();
    if (!names.empty() && (names.size() != start().graph().outputs_size() ||
                           std::ssize(std::set(names.begin(), names.end())) != names.size())) {
      return InvalidArgument("INVALID_REQUEST",
                             "output_names must give each output a name of its own");
    }
    start().clear_accept_shared_memory();
    // The stored job has no caller to say which task this server is.
    if (caller_.task.has_value()) {
      for (v1::Node& node : *start().mutable_graph()->mutable_nodes()) {
        node.set_device(HintForTask(node.device(), caller_.task));
      }
      start().mutable_options()->set_default_device(
          HintForTask(start().options().default_device(), caller_.task));
    }
    ASSIGN_OR_RETURN(request_, ReadRunRequest(start(), caller_, parts_.graphs));
    // A repeated output counts once, which would shift the names after it.
    if (!names.empty() && std::ssize(request_.graph->outputs) != names.size()) {
      return InvalidArgument("INVALID_REQUEST",
                             "with output_names, the graph must list each output once; pass a "
                             "repeated one through an Identity node");
    }
    uploads_ = StreamedFeeds(start(), request_);
    job_ = {.owner = caller_.user,
            .request_id = start().request_id(),
            .priority = request_.priority,
            .nodes = std::ssize(request_.graph->nodes)};
    if (!job_.request_id.empty()) {
      computation_ = ComputationOf(start(), request_);
      digests_.emplace(request_);
    }
    return absl::OkStatus();
  }

  const DetachedJob* Earlier() { return FindJobOfRequest(owner_, caller_, job_.request_id); }

  // A job that could never run is refused now, while its caller is there to hear of it.
  void Plan() {
    id_was_taken_ = Earlier() != nullptr;
    if (id_was_taken_) return ReadInputs();
    absl::Status status = parts_.store.CheckOpen();
    status.Update(parts_.jobs.CheckLimits(caller_));
    if (!status.ok()) return End(status);
    number_ = parts_.jobs.NewId();
    parts_.jobs.Add(number_, caller_.user);
    has_place_ = true;
    parts_.jobs.Plan(request_, [this](const absl::StatusOr<PlannedJob>& planned) {
      const absl::Status reserved = Reserve(planned);
      if (!reserved.ok()) return End(reserved);
      OnDisk([this] { return CreateFiles(); }, &Submission::ReadInputs);
    });
  }

  absl::Status Reserve(const absl::StatusOr<PlannedJob>& planned) {
    const Graph& graph = *request_.graph;
    // What follows a whole model may have no plan until that has run.
    if (graph.model_calls.empty() || ErrorReason(planned.status()) != "SHAPE_NOT_STATIC") {
      RETURN_IF_ERROR(planned.status());
    }
    job_.id = parts_.jobs.NameOf(number_);
    const auto count = [this](int64_t bytes) {
      job_.disk_bytes = std::min(job_.disk_bytes + bytes, kMostCountedBytes);
    };
    count(static_cast<int64_t>(start().ByteSizeLong()) + kReportBytes +
          kReportBytesPerNode * job_.nodes);
    for (const StreamedFeed& upload : uploads_) count(upload.bytes);
    RETURN_IF_ERROR(FindResidents());
    for (const ResidentInput& resident : residents_) count(ByteSize(resident.type));
    if (planned.ok()) {
      const Program& program = *planned->plan->program;
      for (const int32_t task : program.outputs) {
        const TensorType& type = program.tasks[task].type;
        if (std::ranges::count(type.shape, kUnknownSize) == 0) count(ByteSize(type));
      }
    }
    for (const int32_t call : graph.model_calls) {
      // A named model is on the disk already, and its name is looked up when the job runs.
      if (CallsByName(graph.nodes[call])) continue;
      const Attributes attributes(graph.nodes[call].attributes, graph.nodes[call].op->attributes);
      ASSIGN_OR_RETURN(const ModelRef model,
                       parts_.models.Find(caller_.user, attributes.Text("model")));
      const std::string& id = model->content->id;
      if (job_.models.emplace(id, model->content->bytes).second) {
        models_.emplace_back(model->content, parts_.store.KnownModel(id));
      }
    }
    ASSIGN_OR_RETURN(room_, parts_.store.Reserve(job_));
    return absl::OkStatus();
  }

  absl::Status FindResidents() {
    const Graph& graph = *request_.graph;
    for (const v1::Tensor& input : start().inputs()) {
      if (!input.has_resident_id()) continue;
      ASSIGN_OR_RETURN(const Resident* resident,
                       parts_.residents.Find(caller_.user, input.resident_id()));
      const int32_t feed = graph.nodes[graph.node_by_name.at(input.name())].feed;
      residents_.push_back({input.name(), feed, resident->id, resident->type});
    }
    return absl::OkStatus();
  }

  absl::Status CreateFiles() {
    for (const auto& [content, known] : std::exchange(models_, {})) {
      RETURN_IF_ERROR(StoreModel(*content, known, parts_.store.PathOf(job_.id, content->id)));
    }
    ASSIGN_OR_RETURN(writer_,
                     BundleWriter::Create(parts_.store.RequestPath(job_.id), job_.disk_bytes));
    return absl::OkStatus();
  }

  void ReadInputs() {
    Upload upload = UploadOfFeeds(request_.graph, uploads_);
    upload.write = [this](size_t part, int64_t /*offset*/, const absl::Cord& data,
                          const Done& then) {
      parts_.store.disk().Run([this, part, &data, then] { then(WriteChunk(part, data)); });
    };
    upload.on_end = [this](const absl::Status& status) {
      status.ok() ? OnUploaded() : End(status);
    };
    // This object may be gone by the time that the call returns.
    std::exchange(call_.read, nullptr)(std::move(upload));
  }

  absl::Status WriteChunk(size_t part, const absl::Cord& data) {
    for (const std::string_view piece : data.Chunks()) {
      if (digests_.has_value()) digests_->Append(uploads_[part].feed, piece);
      if (!id_was_taken_) RETURN_IF_ERROR(writer_.Append(piece));
    }
    return absl::OkStatus();
  }

  void OnUploaded() {
    if (digests_.has_value()) job_.fingerprint_by_ids = computation_.Fingerprint(*digests_);
    if (!id_was_taken_) return CopyResidents();
    // The resident inputs of a repeat may be gone by now, so their ids are tried first.
    parts_.executor.Post([this] {
      const DetachedJob* earlier = Earlier();
      if (earlier == nullptr || Repeats(job_, *earlier)) return Conclude();
      const absl::Status found = FindResidents();
      found.ok() ? CopyResidents() : End(found);
    });
  }

  void CopyResidents() {
    if (call_.is_cancelled()) return End(absl::CancelledError());
    if (copied_ == residents_.size()) {
      return OnDisk([this] { return Commit(); }, &Submission::ConcludeOnLoop);
    }
    parts_.executor.Post([this, &input = residents_[copied_++]] {
      const auto tensor = parts_.residents.Find(caller_.user, input.id);
      if (!tensor.ok()) return End(tensor.status());
      parts_.copier.ToHost(**tensor, [this, &input](const absl::StatusOr<HostBytes>& data) {
        if (!data.ok()) return End(data.status());
        OnDisk([this, &input, data = *data] { return WriteResident(input, data.text()); },
               &Submission::CopyResidents);
      });
    });
  }

  absl::Status WriteResident(const ResidentInput& input, std::string_view bytes) {
    if (digests_.has_value()) digests_->SetValue(input.feed, input.type, bytes);
    return id_was_taken_ ? absl::OkStatus() : writer_.Append(bytes);
  }

  absl::Status Commit() {
    if (digests_.has_value()) job_.fingerprint = computation_.Fingerprint(*digests_);
    return id_was_taken_ ? absl::OkStatus() : writer_.Commit(MessageToStore()).status();
  }

  // The resident inputs have become streamed ones, after the others.
  std::string MessageToStore() {
    auto& inputs = *start().mutable_inputs();
    inputs.erase(
        std::remove_if(inputs.begin(), inputs.end(), std::mem_fn(&v1::Tensor::has_resident_id)),
        inputs.end());
    for (const ResidentInput& resident : residents_) {
      v1::Tensor& input = *inputs.Add();
      input.set_name(resident.node);
      input.set_dtype(DTypeName(resident.type.dtype));
      input.mutable_shape()->Assign(resident.type.shape.begin(), resident.type.shape.end());
      input.set_streamed(true);
    }
    return start().SerializeAsString();
  }

  void ConcludeOnLoop() {
    parts_.executor.Post([this] { Conclude(); });
  }

  // Of calls that upload side by side under one request id, the first to get here makes the job.
  void Conclude() {
    const DetachedJob* earlier = Earlier();
    if (earlier == nullptr) return Add();
    if (!earlier->stored) return parts_.store.AfterPendingWrites([this] { Conclude(); });
    if (Repeats(job_, *earlier)) return Answer(earlier->number);
    End(RequestIdReused(job_.request_id, absl::StrCat("made the job ", earlier->id),
                        {{"job", earlier->id}}));
  }

  void Add() {
    if (id_was_taken_) {
      return End(absl::UnavailableError(
          "the earlier job with this request id went during the call; call again"));
    }
    room_ = nullptr;
    owner_.Add(job_, number_, [this](const absl::Status& status) {
      has_place_ = !status.ok();
      status.ok() ? Answer(number_) : End(status);
    });
  }

  void Answer(uint64_t number) { End(DescribeJob(owner_, caller_, number)); }

  void End(absl::StatusOr<v1::Job> answer) {
    const std::unique_ptr<Submission> self = std::move(self_);
    if (room_ != nullptr) parts_.store.Discard(job_, std::move(room_));
    if (has_place_)
      parts_.executor.Post([&jobs = parts_.jobs, number = number_] { jobs.Remove(number); });
    call_.answer(std::move(answer));
  }

  DetachedJobs& owner_;
  const DetachedJobs::Parts& parts_;
  SubmitCall call_;
  const Caller caller_;
  std::unique_ptr<Submission> self_;
  JobRequest request_;

  // These are for a request that has an id.
  Computation computation_;
  std::optional<InputDigests> digests_;
  bool id_was_taken_ = false;

  StoredJob job_;
  uint64_t number_ = 0;
  bool has_place_ = false;  // In the job table, and this call must give it up.
  JobStore::Room room_;     // While the job's files are this call's to remove.
  BundleWriter writer_;
  std::vector<std::pair<std::shared_ptr<const ModelContent>, std::filesystem::path>> models_;
  std::vector<StreamedFeed> uploads_;
  std::vector<ResidentInput> residents_;
  size_t copied_ = 0;
};

}  // namespace

void SubmitDetached(DetachedJobs& jobs, SubmitCall call) {
  auto submission = std::make_unique<Submission>(jobs, std::move(call));
  Submission& begun = *submission;
  begun.Begin(std::move(submission));
}

}  // namespace gpuyard::server
