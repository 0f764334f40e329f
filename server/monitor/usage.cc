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
  if (job.gpu_seconds > 0) unstored_[job.owner].jobs += job.gpu_seconds;
}

void UsageMeter::CountToNow() {
  const WallTime now = WallClock::now();
  for (const Lease* lease : sources_.leases.List()) CountLease(*lease, now);
  for (const int32_t gpu : sources_.Cards()) {
    std::set<std::string> users;
    for (const GpuProcess& process : UnleasedProcesses(sources_, gpu)) {
      users.insert(process.user.empty() ? kUnseenUser : process.user);
    }
    for (const std::string& user : users) {
      unstored_[user].unleased += SecondsBetween(counted_until_, now);
    }
  }
  counted_until_ = now;
}

void UsageMeter::CountLease(const Lease& lease, WallTime now) {
  if (!lease.grant_time.has_value()) return;
  const double seconds = SecondsBetween(std::max(*lease.grant_time, counted_until_), now);
  for (const int32_t gpu : lease.gpus) {
    const DeviceInfo& device = sources_.device(gpu);
    const double whole = device.card.has_value() ? device.card->memory_bytes : device.memory_bytes;
    const double part = lease.wish.exclusive() ? 1 : lease.wish.memory_bytes / whole;
    unstored_[lease.owner].leased += part * seconds;
  }
}

void UsageMeter::Flush() {
  CountToNow();
  stored_until_ = counted_until_;
  if (unstored_.empty()) return;
  std::vector<Statement> statements;
  statements.reserve(unstored_.size());
  for (const auto& [user, seconds] : std::exchange(unstored_, {})) {
    statements.push_back(
        {"INSERT INTO usage VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
         "job_seconds = job_seconds + excluded.job_seconds, "
         "leased_seconds = leased_seconds + excluded.leased_seconds, "
         "unleased_seconds = unleased_seconds + excluded.unleased_seconds",
         {HourOf(stored_until_), user, seconds.jobs, seconds.leased, seconds.unleased}});
  }
  store_.Write(std::move(statements));
}

void UsageMeter::Read(std::optional<Clock::duration> period,
                      absl::AnyInvocable<void(absl::StatusOr<Totals>)> on_read) {
  // What is unstored is added here, so that a reader waits for no disk.
  CountToNow();
  store_.Read(
      {"SELECT user, total(job_seconds), total(leased_seconds), total(unleased_seconds) FROM usage "
       "WHERE hour >= ? GROUP BY user",
       {period.has_value() ? HourOf(counted_until_ - *period) : 0}},
      [on_read = std::move(on_read),
       users = unstored_](absl::StatusOr<std::vector<Row>> rows) mutable {
        if (!rows.ok()) return on_read(rows.status());
        for (const Row& row : *rows) {
          GpuSeconds& seconds = users[row.Text(0)];
          seconds.jobs += row.Real(1);
          seconds.leased += row.Real(2);
          seconds.unleased += row.Real(3);
        }
        Totals totals(users.begin(), users.end());
        std::ranges::stable_sort(totals, std::greater(), [](const Totals::value_type& it) {
          return it.second.jobs + it.second.leased + it.second.unleased;
        });
        on_read(std::move(totals));
      });
}

}  // namespace gpuyard::server
