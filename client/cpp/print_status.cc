#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <ostream>

#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"
#include "gpuyard/print.h"

namespace gpuyard {
namespace internal {

std::string ShortName(std::string_view device) {
  return absl::StrReplaceAll(absl::StripPrefix(device, "/device:"),
                             {{"/task:", ""}, {"/device:", "/"}});
}

std::string ShortNames(const std::vector<std::string>& devices) {
  std::string text;
  std::string last_type;
  for (const std::string& device : devices) {
    const std::string name = ShortName(device);
    const std::string type = name.substr(0, name.find(':') + 1);
    if (!text.empty()) text += type == last_type ? ',' : ' ';
    text += type == last_type ? name.substr(type.size()) : name;
    last_type = type;
  }
  return text;
}

std::string JobStateText(const JobInfo& job) {
  if (job.queue_position > 0) return absl::StrCat(job.state, " #", job.queue_position);
  if (job.state != "running") return job.state;
  return absl::StrCat(job.state, " ", static_cast<int>(100 * job.fraction), "%");
}

std::string JobRemark(const JobInfo& job) {
  std::string remark = job.state_cause;
  if (remark.empty() && !job.fallback_cause.empty()) {
    remark = absl::StrCat("fell to the CPU: ", job.fallback_cause);
  }
  if (!job.detached || job.state != "done") return remark;
  const std::string expiry =
      job.expire_time ? absl::StrCat("result expires in ",
                                     SpanText(*job.expire_time - std::chrono::system_clock::now()))
                      : "result kept until fetched";
  return absl::StrCat(expiry, remark.empty() ? "" : "; ", remark);
}

}  // namespace internal

std::ostream& operator<<(std::ostream& out, const std::vector<ServerInfo>& servers) {
  internal::Table table({"TASK", "ADDRESS", "STATE", "VERSION", "JOBS"});
  for (const ServerInfo& it : servers) {
    table.AddRow({absl::StrCat(it.task), it.address, it.state, it.version,
                  it.state == "unreachable" ? "" : absl::StrCat(it.jobs)});
  }
  return out << table;
}

std::ostream& operator<<(std::ostream& out, const std::vector<JobInfo>& jobs) {
  internal::Table table(
      {"ID", "OWNER", "STATE", "PRIORITY", "DEVICES", "AGE", "WAITED", "RAN", "NOTE"});
  const auto now = std::chrono::system_clock::now();
  for (const JobInfo& job : jobs) {
    table.AddRow({job.id, job.owner, internal::JobStateText(job),
                  job.priority == 0 ? "" : absl::StrCat(job.priority),
                  internal::ShortNames(job.devices), internal::SpanText(now - job.create_time),
                  SecondsText(job.wait_seconds),
                  job.run_seconds > 0 ? SecondsText(job.run_seconds) : "",
                  Abbreviate(internal::JobRemark(job), 200)});
  }
  return out << table;
}

std::ostream& operator<<(std::ostream& out, const std::vector<UserUsage>& usage) {
  // A little use must not read as none.
  const auto hours = [](double value) {
    return value == 0 ? "0" : value < 0.001 ? "<0.001" : absl::StrFormat("%.3f", value);
  };
  // `left_out` are the hours for which the figure was unknown.
  const auto at_least = [&](std::optional<double> value, double left_out) -> std::string {
    if (!value.has_value()) return "unknown";
    return absl::StrCat(hours(*value), left_out >= 0.001 ? "+" : "");
  };
  internal::Table table(
      {"USER", "GPU-HOURS", "IN JOBS", "LEASED", "USED", "IDLE", "UNLEASED", "KWH"});
  for (const UserUsage& it : usage) {
    table.AddRow({it.user, hours(it.total_gpu_hours()), hours(it.job_gpu_hours),
                  hours(it.leased_gpu_hours), at_least(it.used_gpu_hours, it.unmeasured_gpu_hours),
                  at_least(it.idle_gpu_hours, it.unmeasured_gpu_hours),
                  hours(it.unleased_gpu_hours), at_least(it.energy_kwh, it.unmetered_gpu_hours)});
  }
  return out << table;
}

std::ostream& operator<<(std::ostream& out, const std::vector<Finding>& findings) {
  for (const Finding& it : findings) {
    out << internal::Printable(absl::StrCat(it.severity, ": ", it.device,
                                            it.device.empty() ? "" : ": ", it.message, " [",
                                            it.code, "]"))
        << "\n  fix: " << internal::Printable(it.fix) << '\n';
  }
  return out;
}

}  // namespace gpuyard
