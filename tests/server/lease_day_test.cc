// A seeded day of a lab's load against the real lease manager, with quotas, backfill, bookings and
// crashes. One second of the fake clock stands for two minutes.

#include <list>
#include <random>

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

class LeaseDay : public LeaseTest, public testing::WithParamInterface<int> {
 protected:
  static constexpr double kHour = 30;
  static constexpr double kStep = 0.25;

  struct Task {
    std::string user;
    LeaseRequest request;
    double seconds = 0;  // How long it really takes.
    const Call* call = nullptr;
    WallTime asked;
    std::optional<WallTime> began;
  };

  struct Booked {
    Lease lease;
    bool used = false;
  };

  LeaseDay() : random_(GetParam()) {
    options_.booking_notice = options_.use_half_life = FromSeconds(24 * kHour);
    limits_ =
        Must(ParseLimits("group lab gpus=3 members=ann,bob\nuser ann gpus=2\nuser di gpus=1"));
    Restart();
  }

  double Between(double least, double most) {
    return least + (most - least) * static_cast<double>(random_() % 1000) / 1000;
  }
  bool EveryHours(double hours) { return Between(0, hours * kHour / kStep) < 1; }

  // Those with a limit mostly end well before it.
  void Submit(const std::string& user, GpuWish wish, double hours, bool timed) {
    Task& task = tasks_.emplace_back(Task{.user = user, .seconds = hours * kHour, .asked = In(0)});
    task.request = {.request_id = absl::StrCat(++submitted_), .wish = std::move(wish)};
    if (timed) task.request.time_limit = FromSeconds(task.seconds * Between(1.05, 2));
    task.call = &Ask(task.request, {user});
  }

  int Pending(const std::string& user) const {
    return static_cast<int>(std::ranges::count(tasks_, user, &Task::user));
  }

  // Two users run sweeps, one trains on several GPUs, one debugs, and one takes shares.
  void Arrive() {
    while (Pending("ann") < 5) Submit("ann", {}, Between(0.2, 1.5), true);
    while (Pending("ed") < 5) Submit("ed", {}, Between(0.1, 0.6), true);
    if (EveryHours(4)) Submit("bob", {.count = 2}, Between(1, 3), true);
    if (EveryHours(10)) Submit("cy", {.count = 4}, Between(0.5, 2), true);
    if (EveryHours(3)) Submit("di", {}, Between(0.1, 0.7), false);
    if (EveryHours(2)) Submit("flo", {.memory_bytes = 3 * kGigabyte}, Between(0.2, 1), true);
    if (!EveryHours(4)) return;
    const BookingRequest request = {.wish = {.count = random_() % 4 == 0 ? 4 : 1}};
    const absl::StatusOr<Lease> booking =
        Book(Between(1, 4) * kHour, Between(0.5, 2) * kHour, request, {"gus"});
    if (booking.ok()) return bookings_.push_back({*booking});
    EXPECT_EQ(ErrorReason(booking.status()), "BOOKING_CLASH");
  }

  // The booker comes on time, and must get the GPUs at once.
  void UseBookings() {
    for (Booked& booking : bookings_) {
      if (booking.used || In(0) < booking.lease.start_time) continue;
      booking.used = true;
      GpuWish wish;
      for (const int32_t gpu : booking.lease.gpus) wish.devices.push_back(absl::StrCat(gpu));
      Submit("gus", wish, (ToSeconds(*booking.lease.expire_time - In(0)) - 1) / kHour, false);
      EXPECT_TRUE(tasks_.back().call->held()) << tasks_.back().call->lease.cause;
    }
  }

  void FinishTasks() {
    for (auto task = tasks_.begin(); task != tasks_.end();) {
      ASSERT_TRUE(task->call->status.ok()) << task->call->status;
      if (task->call->held() && !task->began.has_value()) {
        task->began = task->call->lease.grant_time;
        longest_wait_ = std::max(longest_wait_, ToSeconds(*task->began - task->asked) / kHour);
        const auto is_passed = [&](const Task& other) {
          return !other.call->held() && other.asked < task->asked && other.user == task->user;
        };
        backfilled_ += std::ranges::any_of(tasks_, is_passed) ? 1 : 0;
      }
      // It ends in the last step before its time is up.
      if (!task->began.has_value() || In(kStep) < *task->began + FromSeconds(task->seconds)) {
        ++task;
        continue;
      }
      Release(*task->call);
      task = tasks_.erase(task);
    }
  }

  void Check() {
    std::array<int64_t, 4> bytes{};
    std::map<std::string, double> held;
    for (const Task& task : tasks_) {
      const int64_t share =
          task.request.wish.exclusive() ? 8 * kGigabyte : task.request.wish.memory_bytes;
      for (const int32_t gpu : task.call->lease.gpus) {
        bytes[gpu] += share;
        held[task.user] += static_cast<double>(share) / (8 * kGigabyte);
        for (const auto& [booking, used] : bookings_) {
          const bool in_force = booking.start_time <= In(0) && In(0) < booking.expire_time;
          ASSERT_FALSE(in_force && task.user != "gus" && std::ranges::count(booking.gpus, gpu) > 0)
              << task.user << " broke the booking of GPU " << gpu;
        }
      }
    }
    ASSERT_LE(std::ranges::max(bytes), 8 * kGigabyte);
    ASSERT_LE(held["ann"], 2);
    ASSERT_LE(held["ann"] + held["bob"], 3);
    ASSERT_LE(held["di"], 1);
    leased_steps_ += std::ranges::count_if(bytes, [](int64_t it) { return it > 0; });
  }

  void Crash() {
    Restart();
    std::vector<Task*> waiting;
    for (Task& task : tasks_) {
      if (!task.call->held()) waiting.push_back(&task);
    }
    std::ranges::shuffle(waiting, random_);
    for (Task* task : waiting) task->call = &Ask(task->request, {task->user});
  }

  void Step(bool with_arrivals) {
    FinishTasks();
    UseBookings();
    if (with_arrivals) Arrive();
    if (EveryHours(8)) Crash();
    Check();
    Pass(kStep);
  }

  std::mt19937 random_;
  std::list<Task> tasks_;
  std::vector<Booked> bookings_;
  int submitted_ = 0;
  int backfilled_ = 0;
  int64_t leased_steps_ = 0;
  double longest_wait_ = 0;
};

TEST_P(LeaseDay, NoBookingIsBrokenNothingStarvesAndTheGpusStayLeased) {
  constexpr int kSteps = static_cast<int>(24 * kHour / kStep);
  for (int step = 0; step < kSteps && !HasFailure(); ++step) Step(/*with_arrivals=*/true);
  // A sweep with no quota waits all day, so every idle moment counts.
  const double leased = static_cast<double>(leased_steps_) / (4 * kSteps);
  for (int step = 0; step < 2 * kSteps && !tasks_.empty() && !HasFailure(); ++step) Step(false);
  std::printf("%.1f%% leased; %d requests, %d out of turn; %zu bookings; longest wait %.1f h\n",
              100 * leased, submitted_, backfilled_, bookings_.size(), longest_wait_);
  EXPECT_GE(leased, 0.9);
  EXPECT_TRUE(tasks_.empty());
  EXPECT_LT(longest_wait_, 24);
  EXPECT_GT(backfilled_, 0);
  EXPECT_FALSE(bookings_.empty());
}

INSTANTIATE_TEST_SUITE_P(Seeds, LeaseDay, testing::Range(1, 4));

}  // namespace
}  // namespace gpuyard::server
