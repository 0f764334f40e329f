#include "server/monitor/metrics.h"

#include <absl/strings/str_cat.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/summary.h>
#include <prometheus/text_serializer.h>

#include "gpuyard/errors.h"
#include "server/base/await_action.h"
#include "server/monitor/findings.h"

namespace gpuyard::server {
namespace {

using prometheus::Labels;

// The values of one moment. An unknown one has no series.
class Snapshot {
 public:
  void Gauge(const char* name, const char* help, const Labels& labels,
             std::optional<double> value) {
    Add(prometheus::BuildGauge(), name, help, labels, value);
  }
  void Counter(const char* name, const char* help, const Labels& labels,
               std::optional<double> value) {
    Add(prometheus::BuildCounter(), name, help, labels, value);
  }
  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  template <typename Builder>
  void Add(Builder builder, const char* name, const char* help, const Labels& labels,
           std::optional<double> value) {
    if (value) builder.Name(name).Help(help).Register(registry_).Add(labels).Increment(*value);
  }

  prometheus::Registry registry_;
};

Labels With(Labels labels, const char* name, std::string value) {
  labels[name] = std::move(value);
  return labels;
}

Labels LabelsOf(const DeviceInfo& device) {
  return {{"device", device.name}, {"uuid", device.uuid}};
}

void AddDevice(const StatusSources& sources, int32_t index, Snapshot& out) {
  const DeviceInfo& device = sources.device(index);
  const Labels labels = LabelsOf(device);
  Labels facts = With(labels, "model", device.model);
  facts.insert(
      {{"type", device.is_gpu ? "GPU" : "CPU"}, {"emulated", device.emulated ? "true" : "false"}});
  out.Gauge("gpuyard_device_info", "What the device is.", facts, 1);
  const DeviceState::Kind state = StateOf(sources, index).kind;
  for (size_t kind = 0; kind < DeviceState::kNames.size(); ++kind) {
    out.Gauge("gpuyard_device_state", "1 for the state that the device is in.",
              With(labels, "state", DeviceState::kNames[kind]), kind == state);
  }
  out.Gauge("gpuyard_device_jobs", "Jobs that have work left on the device.", labels,
            sources.scheduler.sharing().JobsOn(index));
  out.Gauge("gpuyard_device_memory_capacity_bytes", "Its memory; all CPU devices share one.",
            labels, device.memory_bytes);
  const auto memory = [&](const char* use, std::optional<double> bytes) {
    out.Gauge("gpuyard_device_memory_bytes", "Memory in use: live, cached or outside.",
              With(labels, "use", use), bytes);
  };
  memory("live", sources.pool.LedgerOf(index).live());
  memory("cached", sources.pool.LedgerOf(index).cached());
  if (device.is_gpu) memory("outside", sources.readings.Of(index).outside_bytes);
  out.Counter("gpuyard_worker_faults_total", "Workers that crashed or met a fatal error.", labels,
              sources.pool.WorkerFaults(index));
}

void AddSensors(const GpuReading& reading, const Labels& labels, Snapshot& out) {
  out.Gauge("gpuyard_gpu_temperature_celsius", "Its temperature.", labels,
            reading.temperature_celsius);
  out.Gauge("gpuyard_gpu_power_watts", "The power that it draws.", labels, reading.power_watts);
  out.Gauge("gpuyard_gpu_power_limit_watts", "The most that it may draw.", labels,
            reading.power_limit_watts);
  for (const auto& [kind, count] : {std::pair("corrected", reading.ecc_corrected),
                                    std::pair("uncorrected", reading.ecc_uncorrected)}) {
    out.Counter("gpuyard_gpu_ecc_errors_total", "ECC errors since the driver was loaded.",
                With(labels, "kind", kind), count);
  }
  const SpeedReadings& speed = reading.speed;
  const auto clock = [&](const char* name, std::optional<int32_t> now,
                         std::optional<int32_t> most) {
    const Labels its = With(labels, "clock", name);
    if (now) out.Gauge("gpuyard_gpu_clock_hertz", "Its clocks.", its, *now * 1e6);
    if (most) out.Gauge("gpuyard_gpu_max_clock_hertz", "Its highest clocks.", its, *most * 1e6);
  };
  clock("compute", speed.clock_mhz, speed.max_clock_mhz);
  clock("memory", speed.memory_clock_mhz, speed.max_memory_clock_mhz);
  for (const char* cause : kThrottleCauses) {
    if (!speed.throttle_causes.has_value()) break;
    out.Gauge("gpuyard_gpu_throttled", "1 for each cause that holds its clocks down.",
              With(labels, "cause", cause), std::ranges::count(*speed.throttle_causes, cause));
  }
  out.Counter("gpuyard_gpu_energy_joules_total", "Energy used since the driver was loaded.", labels,
              speed.energy_joules);
  for (const auto& [direction, rate] : {std::pair("rx", speed.pcie_rx_bytes_per_second),
                                        std::pair("tx", speed.pcie_tx_bytes_per_second)}) {
    out.Gauge("gpuyard_gpu_pcie_bytes_per_second", "What it receives and sends over PCIe.",
              With(labels, "direction", direction), rate);
  }
  out.Gauge("gpuyard_gpu_pcie_generation", "Its PCIe link's generation.", labels,
            speed.pcie_generation);
  out.Gauge("gpuyard_gpu_pcie_lanes", "Its PCIe link's width.", labels, speed.pcie_lanes);
}

void AddCard(const StatusSources& sources, int32_t gpu, Snapshot& out) {
  const Labels labels = LabelsOf(sources.device(gpu));
  const GpuReading& reading = sources.readings.Of(gpu);
  out.Gauge("gpuyard_gpu_readable", "1 if the driver gives readings.", labels,
            reading.error.empty());
  if (reading.utilization_percent.has_value()) {
    out.Gauge("gpuyard_gpu_utilization_ratio", "The share of the last moments spent computing.",
              labels, *reading.utilization_percent / 100.0);
  }
  if (sources.IsFirstOnItsCard(gpu)) AddSensors(reading, labels, out);
  if (const std::string& card = sources.device(gpu).card->parent_uuid; !card.empty()) {
    out.Gauge("gpuyard_gpu_mig_info", "The card of a MIG instance.",
              With(labels, "parent_uuid", card), 1);
  }
  out.Counter("gpuyard_gpu_xid_errors_total", "Xid errors.", labels, reading.xid_count);
  if (reading.processes.has_value()) {
    out.Gauge("gpuyard_gpu_unleased_processes", "Programs that compute on it with no lease.",
              labels, UnleasedProcesses(sources, gpu).size());
  }
}

void AddJobQueue(const StatusSources& sources, Clock::time_point now, Snapshot& out) {
  const std::vector<JobRecord> jobs = sources.scheduler.ActiveJobs();
  int waiting = 0;
  double longest = 0;
  for (const JobRecord& job : jobs) {
    if (job.state != JobRecord::State::kWaiting) continue;
    ++waiting;
    longest = std::max(longest, ToSeconds(now - job.arrival));
  }
  const char* help = "Jobs that are waiting or running.";
  out.Gauge("gpuyard_jobs", help, {{"state", "waiting"}}, waiting);
  out.Gauge("gpuyard_jobs", help, {{"state", "running"}}, std::ssize(jobs) - waiting);
  out.Gauge("gpuyard_job_longest_wait_seconds", "The age of the oldest waiting job.", {}, longest);
}

void AddLeases(const StatusSources& sources, Snapshot& out) {
  const std::vector<const Lease*> leases = sources.leases.List();
  using enum Lease::State;
  for (const auto& [name, state] :
       {std::pair("waiting", kWaiting), std::pair("held", kHeld), std::pair("ending", kEnding)}) {
    out.Gauge("gpuyard_leases", "Leases that are waiting, held or ending.", {{"state", name}},
              std::ranges::count(leases, state, &Lease::state));
  }
  const WallTime now = std::chrono::system_clock::now();
  double longest = 0;
  for (const Lease* lease : leases) {
    if (lease->state == kWaiting) longest = std::max(longest, ToSeconds(now - lease->create_time));
  }
  out.Gauge("gpuyard_lease_longest_wait_seconds", "The age of the oldest waiting lease.", {},
            longest);
}

// Counts events as they happen, and looks at all else when scraped.
class Collector final : public Metrics {
 public:
  Collector(Executor& executor, const Monitor& monitor) : executor_(executor), monitor_(monitor) {
    // A series that is born at 1 shows no increase.
    for (const char* state : {"done", "failed", "cancelled"})
      ended_[state] = &jobs_.Add({{"state", state}});
  }

  void OnJobEnded(const JobRecord& job) {
    const std::string_view state = JobStateName(job);
    ended_.at(state)->Increment();
    if (state == "failed") failures_.Add({{"reason", ErrorReason(job.status)}}).Increment();
    if (!job.fallback_cause.empty()) fallbacks_.Increment();
    job_wait_.Observe(job.wait_seconds);
    if (job.status.ok()) job_time_.Observe(job.wait_seconds + job.run_seconds);
  }

  void OnLeaseChanged(const Lease& lease) {
    if (lease.state == Lease::State::kHeld) {
      grants_.Increment();
      lease_wait_.Observe(std::max(0.0, ToSeconds(*lease.grant_time - lease.create_time)));
    } else if (!lease.grant_time.has_value()) {
      abandoned_.Increment();
    }
  }

  std::string Scrape() override {
    const Clock::time_point start = Clock::now();
    auto families = AwaitAction(executor_, [this] { return TakeSnapshot(); });
    std::ranges::move(events_.Collect(), std::back_inserter(families));
    std::string text = prometheus::TextSerializer().Serialize(families);
    scrapes_.Increment();
    scraped_bytes_.Increment(static_cast<double>(text.size()));
    scrape_time_.Observe(1e6 * ToSeconds(Clock::now() - start));
    return text;
  }

 private:
  std::vector<prometheus::MetricFamily> TakeSnapshot() const {
    const StatusSources& sources = monitor_.sources;
    Snapshot out;
    out.Gauge("gpuyard_build_info", "The server's release.", {{"version", GPUYARD_VERSION}}, 1);
    for (int32_t device = 0; device < sources.device_count(); ++device)
      AddDevice(sources, device, out);
    for (const int32_t gpu : sources.Cards()) AddCard(sources, gpu, out);
    AddJobQueue(sources, executor_.Now(), out);
    AddLeases(sources, out);
    for (const Finding& finding : Diagnose(monitor_, executor_.Now())) {
      out.Gauge("gpuyard_findings", "What `gpuyard doctor` would report.",
                {{"code", finding.code}, {"severity", Finding::kSeverityNames[finding.severity]}},
                1);
    }
    return out.Collect();
  }

  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(events_);
  }

  prometheus::Histogram& Times(const char* name, const char* help) {
    const prometheus::Histogram::BucketBoundaries seconds = {
        0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600, 14400};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(events_).Add({}, seconds);
  }

  Executor& executor_;
  const Monitor& monitor_;
  prometheus::Registry events_;
  prometheus::Family<prometheus::Counter>& jobs_ =
      Counters("gpuyard_jobs_ended_total", "Jobs, by how they ended.");
  std::map<std::string_view, prometheus::Counter*> ended_;
  prometheus::Family<prometheus::Counter>& failures_ =
      Counters("gpuyard_job_failures_total", "Failed jobs, by their error's reason.");
  prometheus::Counter& fallbacks_ =
      Counters("gpuyard_cpu_fallbacks_total", "Jobs whose heavy work fell to the CPU.").Add({});
  prometheus::Histogram& job_wait_ =
      Times("gpuyard_job_wait_seconds", "From a job's arrival to its start.");
  prometheus::Histogram& job_time_ =
      Times("gpuyard_job_duration_seconds", "From a successful job's arrival to its result.");
  prometheus::Counter& grants_ =
      Counters("gpuyard_leases_granted_total", "Leases granted.").Add({});
  prometheus::Counter& abandoned_ =
      Counters("gpuyard_leases_abandoned_total", "Leases that left the queue with no GPU.").Add({});
  prometheus::Histogram& lease_wait_ =
      Times("gpuyard_lease_wait_seconds", "From a request to its grant.");
  // These have the names that prometheus-cpp's own server gives them.
  prometheus::Counter& scrapes_ = Counters("exposer_scrapes_total", "Scrapes.").Add({});
  prometheus::Counter& scraped_bytes_ =
      Counters("exposer_transferred_bytes_total", "Bytes scraped, before compression.").Add({});
  prometheus::Summary& scrape_time_ =
      prometheus::BuildSummary()
          .Name("exposer_request_latencies")
          .Help("The time that scrapes take, in microseconds.")
          .Register(events_)
          .Add({}, prometheus::Summary::Quantiles{{0.5, 0.05}, {0.9, 0.01}, {0.99, 0.001}});
};

}  // namespace

std::shared_ptr<Metrics> Metrics::Start(Executor& executor, const Monitor& monitor) {
  auto collector = std::make_shared<Collector>(executor, monitor);
  executor.Post([collector, &sources = monitor.sources] {
    sources.scheduler.Subscribe([collector](const JobRecord& it) { collector->OnJobEnded(it); });
    sources.leases.Subscribe([collector](const Lease& it) { collector->OnLeaseChanged(it); });
  });
  return collector;
}

}  // namespace gpuyard::server
