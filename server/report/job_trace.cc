// The format knows processes and threads. Here a device is a process and its lanes are the threads,
// and the job has a process of its own, above them.

#include "server/report/job_trace.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "server/report/report.h"
#include "server/report/stage_summary.h"

namespace gpuyard::server {
namespace {

// Viewers sort tracks by these numbers, and a thread's must be unique in the whole trace.
struct Track {
  int32_t process;
  int32_t thread;
};
constexpr Track kJobTrack = {1, 1};

Track TrackOf(const Stage& stage) {
  const int32_t process = stage.device + 2;
  return {process, 1000 * process + static_cast<int32_t>(stage.lane)};
}

// Names hold no control characters, and are UTF-8.
std::string JsonName(std::string_view name) {
  return absl::StrCat("\"", absl::StrReplaceAll(name, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

int64_t WholeNanoseconds(double seconds) { return std::llround(std::max(seconds, 0.0) * 1e9); }

std::string MicrosecondsJson(int64_t nanoseconds) {
  return absl::StrCat(nanoseconds / 1000, ".", absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
}

// What all runs of a stage have in common.
struct StageFacts {
  std::string name;
  std::string arguments;
};

StageFacts DescribeStage(const Program& program, const Stage& stage) {
  const auto [name, names, copied_bytes, written_bytes] = SummarizeStage(program, stage);
  return {JsonName(name),
          absl::StrFormat(
              R"("nodes":%s,"steps":%d,"written_bytes":%d,"copied_bytes":%d,"predicted_ms":%.6g)",
              JsonName(absl::StrJoin(names, ", ")), stage.steps.size(), written_bytes, copied_bytes,
              stage.seconds * 1e3)};
}

int64_t CountStagesRun(const JobResult& result) {
  const Plan& plan = *result.planned.plan;
  const int64_t repeated = plan.loop.has_value() ? plan.loop->end - plan.loop->first : 0;
  return std::ssize(plan.stages) + (result.iterations - 1) * repeated;
}

class TraceWriter {
 public:
  TraceWriter(const JobResult& result, const Machine& machine)
      : result_(result), plan_(*result.planned.plan), machine_(machine) {}

  JobTrace Write(std::string_view job_name, int64_t budget) && {
    NameTrack(kJobTrack, absl::StrCat("job ", job_name), "queue and run");
    AddSlice(kJobTrack, R"("waiting")", 0, result_.wait_seconds, "");
    AddSlice(kJobTrack, R"("running")", result_.wait_seconds, result_.run_seconds,
             absl::StrFormat(R"("iterations":%d,"predicted_ms":%.6g,)", result_.iterations,
                             result_.planned.predicted_seconds * 1e3));
    size_t shown = 0;
    while (shown < result_.spans.size() && std::ssize(json_) < budget)
      AddSpan(result_.spans[shown++]);

    std::string warning;
    const int64_t total = CountStagesRun(result_);
    const bool full = shown < result_.spans.size() || shown >= JobResult::kMaxSpans;
    if (full && std::cmp_less(shown, total)) {
      warning = absl::StrCat("the trace was cut short: it has the first ", shown, " of ", total,
                             " stages");
      AddEvent("i", kJobTrack, JsonName(warning),
               absl::StrCat(R"("s":"g","ts":)", MicrosecondsJson(last_stage_end_)));
    }
    return {std::move(json_ += "\n]}\n"), std::move(warning)};
  }

 private:
  void AddSpan(const JobResult::Span& span) {
    const Stage& stage = plan_.stages[span.stage];
    const Track track = TrackOf(stage);
    if (!track_ends_.contains(track.thread)) {
      NameTrack(track, DeviceLabel(machine_.devices[stage.device]),
                kLaneNames[static_cast<size_t>(stage.lane)]);
    }
    const auto [facts, fresh] = facts_.try_emplace(span.stage);
    if (fresh) facts->second = DescribeStage(*plan_.program, stage);
    std::string arguments = facts->second.arguments + ",";
    if (plan_.Repeats(span.stage))
      absl::StrAppend(&arguments, R"("iteration":)", span.iteration, ",");
    AddSlice(track, facts->second.name, span.start_seconds, span.seconds, arguments);
    last_stage_end_ = std::max(last_stage_end_, track_ends_[track.thread]);
  }

  void NameTrack(Track track, std::string_view process, std::string_view thread) {
    const auto named = [](std::string_view name) {
      return absl::StrCat(R"("args":{"name":)", JsonName(name), "}");
    };
    AddEvent("M", track, R"("process_name")", named(process));
    AddEvent("M", track, R"("thread_name")", named(thread));
  }

  // Perfetto drops a slice that overlaps the one before it, even by a rounding error.
  void AddSlice(Track track, std::string_view name, double start_seconds, double seconds,
                std::string_view arguments) {
    int64_t& end = track_ends_[track.thread];
    const int64_t start = std::max(end, WholeNanoseconds(start_seconds));
    end = std::max(start, WholeNanoseconds(start_seconds + seconds));
    AddEvent("X", track, name,
             absl::StrCat(R"("ts":)", MicrosecondsJson(start), R"(,"dur":)",
                          MicrosecondsJson(end - start), R"(,"args":{)", arguments,
                          R"("measured_ms":)", seconds * 1e3, "}"));
  }

  // `name` and `fields` are JSON already.
  void AddEvent(std::string_view phase, Track track, std::string_view name,
                std::string_view fields) {
    absl::StrAppend(&json_, json_.empty() ? "{\"traceEvents\":[\n" : ",\n", R"({"ph":")", phase,
                    R"(","pid":)", track.process, R"(,"tid":)", track.thread, R"(,"name":)", name,
                    ",", fields, "}");
  }

  const JobResult& result_;
  const Plan& plan_;
  const Machine& machine_;
  std::string json_;
  std::map<int32_t, StageFacts> facts_;
  std::map<int32_t, int64_t> track_ends_;  // In nanoseconds, by thread.
  int64_t last_stage_end_ = 0;
};

}  // namespace

JobTrace TraceJob(const JobResult& result, const Machine& machine, std::string_view job_name,
                  int64_t budget) {
  return TraceWriter(result, machine).Write(job_name, budget);
}

}  // namespace gpuyard::server
