// One SubmitJob call, which puts a job on the disk with all that it needs.
#include "server/detached/bundle.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/job_listing.h"
#include "server/rpc/services.h"
#include "server/rpc/stored_models.h"

namespace gpuyard::server {
namespace {

// For a result's report, beside its outputs.
constexpr int64_t kReportBytesPerNode = 200;
constexpr int64_t kMostCountedBytes = int64_t{1} << 60;

// A job of the server's own, which brings a resident tensor's bytes to the host.
class TensorCopy final : public JobObserver {
 public:
  explicit TensorCopy(std::function<void(absl::StatusOr<JobResult>)> on_finished)
      : on_finished_(std::move(on_finished)) {}
  bool TakeRecord(const JobRecord& /*record*/) override { return true; }
  void OnFinished(absl::StatusOr<JobResult> result) override { on_finished_(std::move(result)); }

 private:
  const std::function<void(absl::StatusOr<JobResult>)> on_finished_;
};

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
    if (room_ != nullptr) return OnDisk([this, ok] { return WriteChunk(ok); }, &Submission::ReadOn);
    if (const absl::Status read = ReadStart(); !read.ok()) return End(read);
    core_.loop->Post([this] { Plan(); });
  }

  void OnDone() override { delete this; }

 private:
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
    uploads_ = StreamedFeeds(start(), request_);
    return absl::OkStatus();
  }

  // Whether an earlier call with this request id has made the job, in which case this one ends.
  bool AnswerAsRepeat() {
    const DetachedJob* earlier = core_.book.FindRequest(caller_.user, start().request_id());
    if (earlier == nullptr) return false;
    if (earlier->stored) {
      Answer(earlier->number);
    } else {
      End(absl::UnavailableError("an earlier call is storing the job; call again"));
    }
    return true;
  }

  // A job that could never run is refused now, while its caller is there to hear of it.
  void Plan() {
    if (AnswerAsRepeat()) return;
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
    job_ = {.id = core_.JobName(number_),
            .owner = caller_.user,
            .request_id = start().request_id(),
            .priority = request_.priority,
            .nodes = std::ssize(graph.nodes)};
    const auto count = [this](int64_t bytes) {
      job_.disk_bytes = std::min(job_.disk_bytes + bytes, kMostCountedBytes);
    };
    count(static_cast<int64_t>(start().ByteSizeLong()) + kReportBytesPerNode * job_.nodes);
    for (const StreamedFeed& upload : uploads_) count(upload.bytes);
    for (const v1::Tensor& input : start().inputs()) {
      if (!input.has_resident_id()) continue;
      ASSIGN_OR_RETURN(const Resident* resident,
                       core_.scheduler.residents().Find(caller_.user, input.resident_id()));
      residents_.push_back({input.name(), resident->id, resident->type});
      count(ByteSize(resident->type));
    }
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
    uploaded_ < uploads_.size() ? Read(next_) : CopyResidents();
  }

  absl::Status WriteChunk(bool ok) {
    const StreamedFeed& upload = uploads_[uploaded_];
    const absl::Cord& data = next_.chunk().data();
    if (!ok || !next_.has_chunk() || std::ssize(data) > upload.bytes - received_) {
      return BrokenUpload(*request_.graph, upload, received_,
                          ok ? "a message other than a fitting chunk came" : "the stream ended");
    }
    for (const std::string_view piece : data.Chunks()) RETURN_IF_ERROR(writer_.Append(piece));
    received_ += std::ssize(data);
    return absl::OkStatus();
  }

  void CopyResidents() {
    if (context_.IsCancelled()) return End(absl::CancelledError());
    if (copied_ == residents_.size()) {
      return OnDisk([this] { return writer_.Commit(StoredRequest()).status(); }, &Submission::Add);
    }
    const ResidentInput& input = residents_[copied_++];
    v1::RunRequest download;
    v1::Node& node = *download.mutable_graph()->add_nodes();
    node.set_name(input.node);
    node.set_op("Input");
    (*node.mutable_attributes()->mutable_fields())["dtype"].set_string_value(
        DTypeName(input.type.dtype));
    download.mutable_graph()->add_outputs(input.node);
    download.add_inputs()->set_name(input.node);
    download.mutable_inputs(0)->set_resident_id(input.id);
    absl::StatusOr<JobRequest> request = ReadRunRequest(download, caller_, core_.graphs);
    if (!request.ok()) return End(request.status());
    const auto copy = std::make_shared<TensorCopy>([this](absl::StatusOr<JobResult> result) {
      if (!result.ok()) return End(result.status());
      OnDisk(
          [this, data = result->outputs[0].data] {
            return writer_.Append(
                {reinterpret_cast<const char*>(data.bytes.data()), data.bytes.size()});
          },
          &Submission::CopyResidents);
    });
    core_.loop->Post([this, copy, request = *std::move(request)]() mutable {
      core_.jobs.Submit(core_.next_job_id++, std::move(request), copy);
    });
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

  void Add() {
    core_.loop->Post([this] {
      if (AnswerAsRepeat()) return;
      room_ = nullptr;
      core_.book.Add(job_, number_, [this](const absl::Status& status) {
        status.ok() ? Answer(number_) : End(status);
      });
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

  struct ResidentInput {
    std::string node;
    std::string id;
    TensorType type;
  };

  Core& core_;
  grpc::CallbackServerContext& context_;
  v1::SubmitJobResponse& response_;
  Caller caller_;
  OpenStreams::Ticket ticket_;
  v1::SubmitJobRequest first_;
  v1::SubmitJobRequest next_;
  JobRequest request_;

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
