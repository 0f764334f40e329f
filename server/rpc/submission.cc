// One SubmitJob call, which puts a job on the disk with all that it needs. If its request id has
// made a job already, it reads the inputs only to compare them with that job's.
#include "server/jobs/fingerprint.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/job_listing.h"
#include "server/rpc/services.h"
#include "server/rpc/stored_models.h"
#include "server/rpc/stored_request.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

// For a result's report, beside its outputs.
constexpr int64_t kReportBytesPerNode = 200;
constexpr int64_t kMostCountedBytes = int64_t{1} << 60;

// One thing happens at a time, in the order of the methods: a read, an action or a piece of work on
// the disk. So nothing needs a lock, and the call lives until one of them ends it.
class Submission final : public grpc::ServerReadReactor<v1::SubmitJobRequest> {
 public:
  Submission(Core& core, grpc::CallbackServerContext& context, v1::SubmitJobResponse& response)
      : core_(core), context_(context), response_(response) {}

  void Begin() {
    absl::StatusOr<Caller> caller =
        IdentifyOwner(core_, context_, Identity::kLasting, "submit detached jobs");
    if (!caller.ok()) return End(caller.status());
    caller_ = *std::move(caller);
    const absl::Status opened =
        core_.streams.Open(ticket_, [this](const absl::Status& cause) { End(cause); });
    opened.ok() ? Read(first_) : End(opened);
  }

  void OnReadDone(bool ok) override {
    if (!ticket_.Moved(next_.chunk().data().size())) return;
    if (request_.graph != nullptr)
      return OnDisk([this, ok] { return WriteChunk(ok); }, &Submission::ReadOn);
    if (const absl::Status read = ReadStart(); !read.ok()) return End(read);
    core_.loop->Post([this] { Plan(); });
  }

  void OnDone() override { delete this; }

 private:
  struct ResidentInput {
    std::string node;
    int32_t feed = 0;
    std::string id;
    TensorType type;
  };

  v1::RunRequest& start() { return *first_.mutable_start(); }

  void Read(v1::SubmitJobRequest& message) {
    ticket_.Expect();
    StartRead(&message);
  }

  void OnDisk(std::function<absl::Status()> work, void (Submission::*next)()) {
    core_.book.disk().Run([this, work = std::move(work), next] {
      const absl::Status status = work();
      status.ok() ? (this->*next)() : End(status);
    });
  }

  absl::Status ReadStart() {
    RETURN_IF_ERROR(ParsingError(first_.unknown_fields()));
    if (!first_.start().has_graph() || !start().keep().empty() ||
        std::ranges::any_of(start().inputs(), &v1::Tensor::has_segment_id)) {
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
    ASSIGN_OR_RETURN(request_, ReadRunRequest(start(), caller_, core_.graphs));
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

  const DetachedJob* Earlier() { return FindJobOfRequest(core_, caller_, job_.request_id); }

  // A job that could never run is refused now, while its caller is there to hear of it.
  void Plan() {
    id_was_taken_ = Earlier() != nullptr;
    if (id_was_taken_) return ReadOn();
    absl::Status status = core_.book.CheckOpen();
    status.Update(core_.gate.CheckQuota(caller_));
    if (!status.ok()) return End(status);
    core_.jobs.PlanOnly(request_, [this](const absl::StatusOr<PlannedJob>& planned) {
      const absl::Status reserved = Reserve(planned);
      if (!reserved.ok()) return End(reserved);
      OnDisk([this] { return CreateFiles(); }, &Submission::ReadOn);
    });
  }

  absl::Status Reserve(const absl::StatusOr<PlannedJob>& planned) {
    const Graph& graph = *request_.graph;
    // What follows a whole model may have no plan until that has run.
    if (graph.model_calls.empty() || ErrorReason(planned.status()) != "SHAPE_NOT_STATIC") {
      RETURN_IF_ERROR(planned.status());
    }
    RETURN_IF_ERROR(core_.gate.CheckQuota(caller_));
    number_ = core_.next_job_id++;
    job_.id = core_.JobName(number_);
    const auto count = [this](int64_t bytes) {
      job_.disk_bytes = std::min(job_.disk_bytes + bytes, kMostCountedBytes);
    };
    count(static_cast<int64_t>(start().ByteSizeLong()) + kReportBytesPerNode * job_.nodes);
    for (const StreamedFeed& upload : uploads_) count(upload.bytes);
    RETURN_IF_ERROR(FindResidents());
    for (const ResidentInput& resident : residents_) count(ByteSize(resident.type));
    if (planned.ok()) {
      const Program& program = *planned->plan->program;
      for (const int32_t task : program.outputs)
        count(std::max<int64_t>(program.tasks[task].bytes, 0));
    }
    for (const int32_t call : graph.model_calls) {
      const Attributes attributes(graph.nodes[call].attributes, graph.nodes[call].op->attributes);
      ASSIGN_OR_RETURN(const ModelRef model,
                       core_.models.Find(caller_.user, attributes.Text("model")));
      const std::string& id = model->content->id;
      if (job_.models.emplace(id, model->content->bytes).second) {
        models_.emplace_back(model->content, core_.book.KnownModel(id));
      }
    }
    ASSIGN_OR_RETURN(room_, core_.book.Reserve(job_));
    return absl::OkStatus();
  }

  absl::Status FindResidents() {
    const Graph& graph = *request_.graph;
    for (const v1::Tensor& input : start().inputs()) {
      if (!input.has_resident_id()) continue;
      ASSIGN_OR_RETURN(const Resident* resident,
                       core_.scheduler.residents().Find(caller_.user, input.resident_id()));
      const int32_t feed = graph.nodes[graph.node_by_name.at(input.name())].feed;
      residents_.push_back({input.name(), feed, resident->id, resident->type});
    }
    return absl::OkStatus();
  }

  absl::Status CreateFiles() {
    for (const auto& [content, known] : std::exchange(models_, {})) {
      RETURN_IF_ERROR(StoreModel(*content, known, core_.book.PathOf(job_.id, content->id)));
    }
    ASSIGN_OR_RETURN(writer_,
                     BundleWriter::Create(core_.book.RequestPath(job_.id), job_.disk_bytes));
    return absl::OkStatus();
  }

  void ReadOn() {
    for (; uploaded_ < uploads_.size() && received_ == uploads_[uploaded_].bytes; ++uploaded_) {
      received_ = 0;
    }
    uploaded_ < uploads_.size() ? Read(next_) : OnUploaded();
  }

  absl::Status WriteChunk(bool ok) {
    const StreamedFeed& upload = uploads_[uploaded_];
    const absl::Cord& data = next_.chunk().data();
    if (!ok || !next_.has_chunk() || std::ssize(data) > upload.bytes - received_) {
      return BrokenUpload(*request_.graph, upload, received_,
                          ok ? "a message other than a fitting chunk came" : "the stream ended");
    }
    for (const std::string_view piece : data.Chunks()) {
      if (digests_.has_value()) digests_->Append(upload.feed, piece);
      if (!id_was_taken_) RETURN_IF_ERROR(writer_.Append(piece));
    }
    received_ += std::ssize(data);
    return absl::OkStatus();
  }

  void OnUploaded() {
    if (digests_.has_value()) job_.fingerprint_by_ids = computation_.Fingerprint(*digests_);
    if (!id_was_taken_) return CopyResidents();
    // The resident inputs of a repeat may be gone by now, so their ids are tried first.
    core_.loop->Post([this] {
      const DetachedJob* earlier = Earlier();
      if (earlier == nullptr || Repeats(job_, *earlier)) return Conclude();
      const absl::Status found = FindResidents();
      found.ok() ? CopyResidents() : End(found);
    });
  }

  void CopyResidents() {
    if (context_.IsCancelled()) return End(absl::CancelledError());
    if (copied_ == residents_.size()) {
      return OnDisk([this] { return Commit(); }, &Submission::ConcludeOnLoop);
    }
    core_.loop->Post([this, &input = residents_[copied_++]] {
      const auto tensor = core_.scheduler.residents().Find(caller_.user, input.id);
      if (!tensor.ok()) return End(tensor.status());
      core_.copier.ToHost(**tensor, [this, &input](const absl::StatusOr<HostBytes>& data) {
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
    return id_was_taken_ ? absl::OkStatus() : writer_.Commit(StoredRequest()).status();
  }

  // The resident inputs have become streamed ones, after the others.
  std::string StoredRequest() {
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
    core_.loop->Post([this] { Conclude(); });
  }

  // Of calls that upload side by side under one request id, the first to get here makes the job.
  void Conclude() {
    const DetachedJob* earlier = Earlier();
    if (earlier == nullptr) return Add();
    if (!earlier->stored) return core_.book.AfterPendingWrites([this] { Conclude(); });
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
    core_.book.Add(job_, number_, [this](const absl::Status& status) {
      status.ok() ? Answer(number_) : End(status);
    });
  }

  void Answer(uint64_t number) {
    *response_.mutable_job() = DescribeJob(core_, caller_, number);
    End(absl::OkStatus());
  }

  void End(const absl::Status& status) {
    if (room_ != nullptr) core_.book.Discard(job_);
    Finish(ToGrpcStatus(status));
  }

  Core& core_;
  grpc::CallbackServerContext& context_;
  v1::SubmitJobResponse& response_;
  Caller caller_;
  OpenStreams::Ticket ticket_;
  v1::SubmitJobRequest first_;
  v1::SubmitJobRequest next_;
  JobRequest request_;

  // These are for a request that has an id.
  Computation computation_;
  std::optional<InputDigests> digests_;
  bool id_was_taken_ = false;

  StoredJob job_;
  uint64_t number_ = 0;
  std::shared_ptr<void> room_;  // While the job's files are this call's to remove.
  BundleWriter writer_;
  std::vector<std::pair<std::shared_ptr<const ModelContent>, std::filesystem::path>> models_;
  std::vector<StreamedFeed> uploads_;
  size_t uploaded_ = 0;
  int64_t received_ = 0;
  std::vector<ResidentInput> residents_;
  size_t copied_ = 0;
};

}  // namespace

grpc::ServerReadReactor<v1::SubmitJobRequest>* StartSubmission(Core& core,
                                                               grpc::CallbackServerContext& context,
                                                               v1::SubmitJobResponse& response) {
  auto* submission = new Submission(core, context, response);
  submission->Begin();
  return submission;
}

}  // namespace gpuyard::server
