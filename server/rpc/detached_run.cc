#include "server/rpc/detached_run.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/base/shutting_down.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/stored_models.h"
#include "server/rpc/to_proto.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::milliseconds kReportPeriod{100};
// A job whose result found no room runs again after this, or after ten times its own length.
constexpr double kLeastPauseSeconds = 2;

class DetachedRun final : public JobObserver, public std::enable_shared_from_this<DetachedRun> {
 public:
  DetachedRun(Core& core, const DetachedJob& job)
      : core_(core), number_(job.number), job_(static_cast<const StoredJob&>(job)) {}

  void Start() {
    OnDisk([this] { return Load(); },
           [this](const absl::Status& status) { status.ok() ? RestoreModels() : Fail(status); });
  }

  void OnWaiting(int32_t position, const std::string& detail) override {
    core_.book.Report(number_, {.waiting_for = detail, .queue_position = position});
  }

  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    core_.book.Report(number_, {.running = true});
    if (uploads_.empty()) return;
    OnDisk([this, feeds] { return ReadFeeds(feeds); },
           [this](const absl::Status& status) {
             if (ended_) return;
             if (!status.ok()) return core_.jobs.Cancel(number_, status);
             for (const StreamedFeed& upload : uploads_) {
               core_.scheduler.FeedArrived(number_, upload.feed);
             }
           });
  }

  void OnProgress(const JobProgress& progress) override {
    if (Clock::now() - last_report_ < kReportPeriod) return;
    last_report_ = Clock::now();
    core_.book.Report(
        number_,
        {.running = true, .fraction = progress.fraction, .iterations = progress.iterations});
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    ended_ = true;
    if (!result.ok()) return Fail(result.status());
    if (job_.attempts > 1) {
      result->warnings.push_back(absl::StrCat("the job was started ", job_.attempts,
                                              " times, as the server or a worker stopped, "
                                              "or the disk was full"));
    }
    const Machine& machine = core_.scheduler.machine();
    for (size_t device = 0; device < result->kernel_seconds.size(); ++device) {
      if (result->kernel_seconds[device] > 0)
        outcome_.devices.push_back(machine.devices[device].name);
    }
    outcome_.run_seconds = result->run_seconds;
    result->wait_seconds = std::max(
        0.0, ToSeconds(std::chrono::system_clock::now() - job_.create_time) - result->run_seconds);
    response_.set_job_id(job_.id);
    const ReplyOptions options{kInlineOutputBytes, message_.options().detail(), message_.trace()};
    const std::vector<HostBytes> outputs = WriteResult(*result, machine, options, response_);
    for (int i = 0; i < std::min(message_.output_names_size(), response_.outputs_size()); ++i) {
      response_.mutable_outputs(i)->set_name(message_.output_names(i));
    }
    OnDisk([this, outputs] { return Save(outputs); },
           [this](const absl::Status& status) {
             status.ok() ? core_.book.Finish(number_, outcome_) : Fail(status);
           });
  }

 private:
  void OnDisk(std::function<absl::Status()> work, std::function<void(const absl::Status&)> then) {
    core_.book.disk().Run(
        [self = shared_from_this(), work = std::move(work), then = std::move(then)]() mutable {
          absl::Status status = std::exchange(work, nullptr)();
          self->core_.loop->Post([self, then, status = std::move(status)] { then(status); });
        });
  }

  absl::Status Load() {
    ASSIGN_OR_RETURN(reader_, BundleReader::Open(core_.book.RequestPath(job_.id)));
    if (!message_.ParseFromString(reader_.TakeMessage())) message_.Clear();
    ASSIGN_OR_RETURN(request_, ReadRunRequest(message_, {job_.owner}, core_.graphs));
    request_.detached = true;
    uploads_ = StreamedFeeds(message_, request_);
    if (uploads_.empty()) reader_ = {};
    return absl::OkStatus();
  }

  void RestoreModels() {
    if (core_.book.Find(number_)->end_time.has_value()) return Fail(absl::CancelledError());
    if (core_.gate.closed()) return Fail(ShuttingDown());
    if (job_.models.empty())
      return core_.jobs.Submit(number_, std::move(request_), shared_from_this());
    const std::string id = job_.models.extract(job_.models.begin()).key();
    RestoreModel(core_, job_.owner, id, core_.book.PathOf(job_.id, id),
                 [self = shared_from_this()](const absl::Status& status) {
                   status.ok() ? self->RestoreModels() : self->Fail(status);
                 });
  }

  absl::Status ReadFeeds(const std::vector<HostBytes>& feeds) {
    for (const StreamedFeed& upload : uploads_) {
      const std::span<std::byte> place = feeds[upload.feed].bytes;
      RETURN_IF_ERROR(reader_.Read(place));
      reader_.Skip(upload.bytes - std::ssize(place));
    }
    return absl::OkStatus();
  }

  absl::Status Save(const std::vector<HostBytes>& outputs) {
    const std::string message = response_.SerializeAsString();
    int64_t bytes = std::ssize(message);
    for (const HostBytes& output : outputs) bytes += std::ssize(output.bytes);
    const std::filesystem::path path = core_.book.ResultPath(job_.id);
    ASSIGN_OR_RETURN(BundleWriter writer, BundleWriter::Create(path, bytes));
    absl::StatusOr<int64_t> size = 0;
    for (const HostBytes& output : outputs) {
      const absl::Status written = writer.Append(output.text());
      if (!written.ok()) size = written;
    }
    if (size.ok()) size = writer.Commit(message);
    if (!size.ok()) unlink(path.c_str());
    outcome_.result_bytes = size.value_or(0);
    return size.status();
  }

  void Fail(const absl::Status& status) {
    const std::string reason = ErrorReason(status);
    std::string cause = absl::StrCat("waiting to start again, as ", status.message());
    if (reason == "SHUTTING_DOWN" || reason == "DISK_FULL" || reason == "STATE_NOT_STORED") {
      if (reason != "SHUTTING_DOWN") LogWarning(status.message(), {{"job", job_.id}});
      const double pause = std::max(kLeastPauseSeconds, 10 * outcome_.run_seconds);
      return core_.book.Retry(number_, std::move(cause), FromSeconds(pause));
    }
    if (reason == "INPUTS_LOST" || reason == "MODEL_NOT_FOUND") {
      return core_.book.Retry(number_, std::move(cause), std::nullopt);
    }
    core_.book.Finish(number_, {.status = status});
  }

  Core& core_;
  const uint64_t number_;
  StoredJob job_;
  BundleReader reader_;
  v1::RunRequest message_;  // The request's inline inputs point into it.
  JobRequest request_;
  std::vector<StreamedFeed> uploads_;
  Clock::time_point last_report_;
  bool ended_ = false;
  v1::RunResponse response_;
  JobBook::Outcome outcome_;
};

}  // namespace

void StartAttempt(Core& core, const DetachedJob& job) {
  std::make_shared<DetachedRun>(core, job)->Start();
}

}  // namespace gpuyard::server
