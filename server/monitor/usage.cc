#include "server/monitor/usage.h"

#include <algorithm>
#include <set>

namespace gpuyard::server {
namespace {

using WallClock = std::chrono::system_clock;

// The most that a crash loses.
constexpr std::chrono::seconds kStoreEvery{15};
// No account has such a name.
constexpr const char* kUnseenUser = "(unknown)";

int64_t HourOf(WallTime time) {
  return std::chrono::floor<std::chrono::hours>(time.time_since_epoch()).count();
}

// Counts are a second apart, so a long gap is the clock being set or the machine asleep.
double SecondsBetween(WallTime from, WallTime to) {
  return std::clamp(ToSeconds(to - from), 0.0, 60.0);
}

void AddEnergy(GpuSeconds& sum, double seconds, std::optional<double> watts) {
  if (!watts.has_value()) return;
  sum.metered += seconds;
  sum.joules += *watts * seconds;
}

}  // namespace

UsageMeter::UsageMeter(const StatusSources& sources, Store& store)
    : sources_(sources),
      store_(store),
      counted_until_(WallClock::now()),
      stored_until_(counted_until_) {}

void UsageMeter::Start() {
  sources_.readings.Subscribe([this] {
    std::chrono::abs(WallClock::now() - stored_until_) < kStoreEvery ? CountToNow() : Flush();
  });
  sources_.leases.Subscribe([this](const Lease& lease) {
    if (lease.state == Lease::State::kEnded) CountLease(lease, WallClock::now());
  });
}

void UsageMeter::AddJob(const JobRecord& job) {
  if (job.gpu_seconds <= 0) return;
  GpuSeconds& sum = unstored_[job.owner];
  sum.jobs += job.gpu_seconds;
  const auto is_gpu = [this](int32_t device) { return sources_.device(device).is_gpu; };
  const auto gpus = static_cast<double>(std::ranges::count_if(job.devices, is_gpu));
  for (const int32_t device : job.devices) {
    if (is_gpu(device)) AddEnergy(sum, job.gpu_seconds / gpus, WattsOf(device));
  }
}

void UsageMeter::CountToNow() {
  const WallTime now = WallClock::now();
  for (const Lease* lease : sources_.leases.List()) CountLease(*lease, now);
  for (const int32_t gpu : sources_.Cards())
    CountUnleased(gpu, SecondsBetween(counted_until_, now));
  counted_until_ = now;
}

void UsageMeter::CountLease(const Lease& lease, WallTime now) {
  if (!lease.grant_time.has_value()) return;
  const double elapsed = SecondsBetween(std::max(*lease.grant_time, counted_until_), now);
  for (const int32_t gpu : lease.gpus) {
    GpuSeconds& sum = unstored_[lease.owner];
    const double seconds = PartOf(lease, gpu) * elapsed;
    sum.leased += seconds;
    if (const std::optional<bool> used = IsUsed(lease, gpu))
      (*used ? sum.used : sum.idle) += seconds;
    AddEnergy(sum, seconds, WattsOf(gpu));
  }
}

void UsageMeter::CountUnleased(int32_t gpu, double seconds) {
  std::set<std::string> users;
  for (const GpuProcess& process : UnleasedProcesses(sources_, gpu)) {
    users.insert(process.user.empty() ? kUnseenUser : process.user);
  }
  if (users.empty()) return;
  // They divide the energy that no lease is charged for.
  double part = 1;
  for (const Lease* lease : sources_.leases.LeasesOn(gpu)) part -= PartOf(*lease, gpu);
  std::optional<double> watts = WattsOf(gpu);
  if (watts.has_value()) *watts *= std::max(part, 0.0) / static_cast<double>(users.size());
  for (const std::string& user : users) {
    unstored_[user].unleased += seconds;
    AddEnergy(unstored_[user], seconds, watts);
  }
}

double UsageMeter::PartOf(const Lease& lease, int32_t gpu) const {
  const DeviceInfo& device = sources_.device(gpu);
  const double whole = device.card.has_value() ? device.card->memory_bytes : device.memory_bytes;
  return lease.wish.exclusive() ? 1 : lease.wish.memory_bytes / whole;
}

std::optional<bool> UsageMeter::IsUsed(const Lease& lease, int32_t gpu) const {
  const GpuReading& reading = sources_.readings.Of(gpu);
  const std::optional<int32_t> load = reading.utilization_percent;
  if (load.has_value() && (*load == 0 || lease.wish.exclusive())) return *load > 0;
  if (!reading.processes.has_value()) return std::nullopt;
  const bool is_there = std::ranges::any_of(*reading.processes, [&](const GpuProcess& process) {
    const Lease* its = sources_.leases.LeaseOf(gpu, process.pid);
    return its != nullptr && its->id == lease.id;
  });
  if (is_there && !load.has_value()) return std::nullopt;
  return is_there;
}

// MIG instances all show their card's power, which they divide by their memory.
std::optional<double> UsageMeter::WattsOf(int32_t gpu) const {
  const std::optional<ProbedGpu>& own = sources_.device(gpu).card;
  const std::optional<double> watts = sources_.readings.Of(gpu).power_watts;
  if (!own.has_value() || own->parent_uuid.empty() || !watts.has_value()) return watts;
  double bytes = 0;
  for (const int32_t other : sources_.Cards()) {
    const ProbedGpu& card = *sources_.device(other).card;
    if (card.parent_uuid == own->parent_uuid) bytes += static_cast<double>(card.memory_bytes);
  }
  return *watts * static_cast<double>(own->memory_bytes) / std::max(bytes, 1.0);
}

void UsageMeter::Flush() {
  CountToNow();
  stored_until_ = counted_until_;
  if (unstored_.empty()) return;
  std::vector<Statement> statements;
  statements.reserve(unstored_.size());
  for (const auto& [user, seconds] : std::exchange(unstored_, {})) {
    statements.push_back(
        {"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
         "job_seconds = job_seconds + excluded.job_seconds, "
         "leased_seconds = leased_seconds + excluded.leased_seconds, "
         "unleased_seconds = unleased_seconds + excluded.unleased_seconds, "
         "used_seconds = used_seconds + excluded.used_seconds, "
         "idle_seconds = idle_seconds + excluded.idle_seconds, "
         "metered_seconds = metered_seconds + excluded.metered_seconds, "
         "joules = joules + excluded.joules",
         {HourOf(stored_until_), user, seconds.jobs, seconds.leased, seconds.unleased, seconds.used,
          seconds.idle, seconds.metered, seconds.joules}});
  }
  store_.Write(std::move(statements));
}

void UsageMeter::Read(const Range& range,
                      absl::AnyInvocable<void(absl::StatusOr<Totals>)> on_read) {
  CountToNow();
  const int64_t this_hour = HourOf(counted_until_);
  const int64_t first = range.start.has_value() ? HourOf(*range.start) : 0;
  const bool to_now =
      !range.end.has_value() || *range.end > WallTime(std::chrono::hours(this_hour));
  // What is unstored is added here, so that a reader waits for no disk.
  std::map<std::string, GpuSeconds> unstored;
  if (to_now && first <= this_hour) unstored = unstored_;
  store_.Read(
      {"SELECT user, total(job_seconds), total(leased_seconds), total(unleased_seconds), "
       "total(used_seconds), total(idle_seconds), total(metered_seconds), total(joules) FROM usage "
       "WHERE hour >= ? AND hour < ? GROUP BY user",
       {first, to_now ? INT64_MAX : HourOf(*range.end)}},
      [on_read = std::move(on_read),
       users = std::move(unstored)](absl::StatusOr<std::vector<Row>> rows) mutable {
        if (!rows.ok()) return on_read(rows.status());
        for (const Row& row : *rows) {
          GpuSeconds& seconds = users[row.Text(0)];
          seconds.jobs += row.Real(1);
          seconds.leased += row.Real(2);
          seconds.unleased += row.Real(3);
          seconds.used += row.Real(4);
          seconds.idle += row.Real(5);
          seconds.metered += row.Real(6);
          seconds.joules += row.Real(7);
        }
        Totals totals(users.begin(), users.end());
        std::ranges::stable_sort(totals, std::greater(),
                                 [](const Totals::value_type& it) { return it.second.total(); });
        on_read(std::move(totals));
      });
}

}  // namespace gpuyard::server
