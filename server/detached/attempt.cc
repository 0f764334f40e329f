#include "server/detached/attempt.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/detached/stored_request.h"
#include "server/detached/stored_result.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::milliseconds kReportPeriod{100};
// A job whose result found no room runs again after this, or after ten times its own length.
constexpr double kLeastPauseSeconds = 2;

class Attempt final : public JobObserver, public std::enable_shared_from_this<Attempt> {
 public:
  Attempt(DetachedJobs& owner, const DetachedJob& job)
      : owner_(owner),
        parts_(owner.parts()),
        number_(job.number),
        job_(static_cast<const StoredJob&>(job)) {}

  void Start() {
    OnDisk([this] { return Load(); },
           [this](const absl::Status& status) { status.ok() ? RestoreModels() : Fail(status); });
  }

  void OnWaiting(int32_t position, const std::string& detail) override {
    parts_.store.Report(number_, {.waiting_for = detail, .queue_position = position});
    // A job that has yet to run cannot be what stops the server.
    if (!admitted_) owner_.SetExcused(number_, true);
    if (!progressed_ && hold_ == nullptr && !unloading_) HoldOrUnload();
    NoteLoaded();
  }

  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    admitted_ = true;
    parts_.store.Report(number_, {.running = true});
    owner_.SetExcused(number_, false);
    NoteLoaded();
    if (stored_.feeds_on_disk().empty()) return;
    OnDisk([this, feeds] { return stored_.ReadFeeds(feeds); },
           [this](const absl::Status& status) {
             if (ended_) return;
             if (!status.ok()) return parts_.jobs.Cancel(number_, status);
             for (const int32_t feed : stored_.feeds_on_disk())
               parts_.jobs.FeedArrived(number_, feed);
           });
  }

  void OnProgress(const JobProgress& progress) override {
    progressed_ = true;
    if (Clock::now() - last_report_ < kReportPeriod) return;
    last_report_ = Clock::now();
    parts_.store.Report(
        number_,
        {.running = true, .fraction = progress.fraction, .iterations = progress.iterations});
  }

  // A job that goes back to the disk has not ended.
  bool TakeRecord(const JobRecord& record) override { return IsUnloaded(record.status); }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    ended_ = true;
    hold_ = nullptr;
    NoteLoaded();
    if (IsUnloaded(result.status())) return owner_.Unload(number_, graph_bytes_ + input_bytes_);
    if (!result.ok()) return Fail(result.status());
    const std::vector<HostBytes> outputs = WriteReply(*result);
    outcome_.result_bytes = StoredResultBytes(reply_, outputs);
    // Not every output's size is known before the job has run.
    const int64_t disk_bytes = stored_.file_bytes() + outcome_.result_bytes;
    if (const absl::Status room = parts_.store.Grow(number_, disk_bytes); !room.ok()) {
      return parts_.store.CouldGrow(number_, disk_bytes) ? Fail(room)
                                                         : owner_.Finish(number_, {room});
    }
    OnDisk(
        [this, outputs] { return StoreResult(parts_.store.ResultPath(job_.id), reply_, outputs); },
        [this](const absl::Status& status) {
          status.ok() ? owner_.Finish(number_, outcome_) : Fail(status);
        });
  }

 private:
  void OnDisk(std::function<absl::Status()> work, Done then) {
    parts_.store.disk().Run(std::move(work), [self = shared_from_this(), then = std::move(then)](
                                                 const absl::Status& status) { then(status); });
  }

  absl::Status Load() {
    ASSIGN_OR_RETURN(request_,
                     stored_.Load(parts_.store.RequestPath(job_.id), job_.owner, parts_.graphs));
    graph_ = request_.graph;
    graph_bytes_ = graph_->Weight();
    input_bytes_ = static_cast<int64_t>(stored_.message().ByteSizeLong());
    return absl::OkStatus();
  }

  void RestoreModels() {
    if (parts_.store.Find(number_)->end_time.has_value()) return Fail(absl::CancelledError());
    if (job_.models.empty())
      return parts_.jobs.Submit(number_, std::move(request_), {}, shared_from_this());
    const auto model = job_.models.extract(job_.models.begin());
    const bool could_fit = model.mapped() < parts_.machine.capacity[kHostMemory];
    owner_.model_restorer().Restore(
        job_.owner, model.key(), parts_.store.PathOf(job_.id, model.key()),
        [self = shared_from_this(), could_fit](const absl::Status& status) {
          if (status.ok()) return self->RestoreModels();
          // The models of the jobs ahead of it may fill the host's memory.
          could_fit&& absl::IsResourceExhausted(status) ? self->Pause(status) : self->Fail(status);
        });
  }

  void NoteLoaded() {
    if (!std::exchange(loaded_, true)) owner_.OnLoaded();
  }

  // The cancellation is posted, since the scheduler is walking its queue.
  void HoldOrUnload() {
    hold_ = owner_.HoldRequest(graph_, graph_bytes_, input_bytes_);
    if (hold_ != nullptr) return;
    unloading_ = true;
    parts_.executor.Post([self = shared_from_this()] {
      if (!self->ended_) self->parts_.jobs.Cancel(self->number_, absl::CancelledError());
    });
  }

  bool IsUnloaded(const absl::Status& status) const {
    return unloading_ && status == absl::CancelledError();
  }

  // Returns the outputs that are not in the reply itself.
  std::vector<HostBytes> WriteReply(JobResult& result) {
    if (job_.attempts > 1) {
      result.warnings.push_back(absl::StrCat("the job was started ", job_.attempts,
                                             " times, as the server or a worker stopped, "
                                             "or the disk was full"));
    }
    for (size_t device = 0; device < result.kernel_seconds.size(); ++device) {
      if (result.kernel_seconds[device] > 0)
        outcome_.devices.push_back(parts_.machine.devices[device].name);
    }
    outcome_.run_seconds = result.run_seconds;
    result.wait_seconds = std::max(
        0.0, ToSeconds(std::chrono::system_clock::now() - job_.create_time) - result.run_seconds);
    reply_.set_job_id(job_.id);
    const v1::RunRequest& message = stored_.message();
    const ReplyOptions options{kInlineOutputBytes, message.options().detail(), message.trace()};
    std::vector<HostBytes> outputs = WriteResult(result, parts_.machine, options, reply_);
    for (int i = 0; i < std::min(message.output_names_size(), reply_.outputs_size()); ++i) {
      reply_.mutable_outputs(i)->set_name(message.output_names(i));
    }
    return outputs;
  }

  void Retry(const absl::Status& cause, std::optional<Clock::duration> pause) {
    NoteLoaded();
    owner_.Retry(number_, absl::StrCat("waiting to start again, as ", cause.message()), pause);
  }

  void Pause(const absl::Status& cause) {
    if (ErrorReason(cause) != "SHUTTING_DOWN") LogWarning(cause.message(), {{"job", job_.id}});
    Retry(cause, FromSeconds(std::max(kLeastPauseSeconds, 10 * outcome_.run_seconds)));
  }

  void Fail(const absl::Status& status) {
    const std::string reason = ErrorReason(status);
    if (reason == "SHUTTING_DOWN" || reason == "DISK_FULL" || reason == "STATE_NOT_STORED")
      return Pause(status);
    if (reason == "INPUTS_LOST" || reason == "MODEL_NOT_FOUND") return Retry(status, std::nullopt);
    NoteLoaded();
    owner_.Finish(number_, {.status = status});
  }

  DetachedJobs& owner_;
  const DetachedJobs::Parts& parts_;
  const uint64_t number_;
  StoredJob job_;
  StoredRequest stored_;
  JobRequest request_;
  std::shared_ptr<const Graph> graph_;
  int64_t graph_bytes_ = 0;
  int64_t input_bytes_ = 0;     // Of those that are in memory.
  std::shared_ptr<void> hold_;  // On the memory for the requests of waiting jobs.
  Clock::time_point last_report_;
  bool loaded_ = false;
  bool admitted_ = false;
  bool progressed_ = false;
  bool unloading_ = false;
  bool ended_ = false;
  v1::RunResponse reply_;
  JobStore::Outcome outcome_;
};

}  // namespace

void StartAttempt(DetachedJobs& jobs, const DetachedJob& job) {
  std::make_shared<Attempt>(jobs, job)->Start();
}

}  // namespace gpuyard::server
