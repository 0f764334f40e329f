// What a lease's holder hears of waste, and when a stop is asked for.

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

class LeaseWasteTest : public LeaseTest {
 protected:
  LeaseWasteTest() {
    for (GpuReading& reading : truth_) reading.utilization_percent = 0;
  }

  // As `lease run` does, with a command that holds `bytes` of the lease's first GPU.
  const Call& RunCommand(GpuWish wish, int64_t bytes = 300 * kMiB) {
    const int32_t wrapper = processes_.Start();
    const Call& call = Ask({.wish = std::move(wish), .holder = Identify(wrapper)});
    command_ = processes_.Start(wrapper);
    Must(Renew({.id = call.lease.id, .command = Identify(command_)}));
    Occupy(call.lease.gpus[0], command_, bytes);
    return call;
  }

  std::string Kinds(const Call& call) {
    std::string kinds;
    for (const LeaseNotice& notice : Now(call).notices) absl::StrAppend(&kinds, notice.kind, " ");
    return kinds;
  }

  int32_t command_ = 0;
};

TEST_F(LeaseWasteTest, ALeaseShowsItsIdleTimePeakMemoryAndMeanLoad) {
  truth_[3].utilization_percent = 80;
  const Call& call = RunCommand({}, 900 * kMiB);
  Pass(100);
  EXPECT_EQ(Now(call).idle_for, Clock::duration());
  truth_[3].utilization_percent = 0;
  (*truth_[3].processes)[0].memory_bytes = kMiB;
  Pass(300);
  EXPECT_NEAR(ToSeconds(Now(call).idle_for.value()), 300, 3);
  EXPECT_NEAR(Now(call).mean_utilization_percent.value(), 20, 1);
  EXPECT_EQ(Now(call).peak_memory_bytes, 900 * kMiB);
  truth_[3].utilization_percent.reset();
  Pass(3);
  EXPECT_EQ(Now(call).idle_for, std::nullopt);
}

TEST_F(LeaseWasteTest, WithoutAPolicyAForgottenCommandIsOnlyTold) {
  const Call& call = RunCommand({});
  Pass(14 * 60);
  EXPECT_EQ(Kinds(call), "");
  Pass(3600);
  EXPECT_EQ(Kinds(call), "forgotten ");
  EXPECT_EQ(Now(call).state, State::kHeld);
}

TEST_F(LeaseWasteTest, WorkOnTheCpuWithdrawsAStop) {
  options_.waste.stop_forgotten = std::chrono::minutes(10);
  Restart();
  const Call& call = RunCommand({});
  Pass(24 * 60);
  EXPECT_EQ(Kinds(call), "forgotten stop_warning ");
  processes_.live[command_].cpu_seconds += 10;
  Pass(2);
  EXPECT_EQ(Kinds(call), "");
  Pass(24 * 60);
  EXPECT_EQ(Kinds(call), "forgotten stop_warning ");
  Pass(3 * 60);
  EXPECT_EQ(Kinds(call), "forgotten stop_warning stop ");
}

TEST_F(LeaseWasteTest, OnlyTheShareThatIsOverrunHearsOfIt) {
  const Call& modest = RunCommand({.memory_bytes = kGigabyte}, kGigabyte);
  const Call& greedy = RunCommand({.memory_bytes = kGigabyte}, 2 * kGigabyte);
  ASSERT_EQ(modest.lease.gpus, greedy.lease.gpus);
  Occupy(modest.lease.gpus[0], 999'999, kGigabyte);  // It cannot be traced to either.
  Pass(15);
  EXPECT_EQ(Kinds(modest), "");
  EXPECT_EQ(Kinds(greedy), "share_overrun ");
}

TEST_F(LeaseWasteTest, ACommandThatUsesOneOfItsGpusIsNotStoppedForTheOther) {
  options_.waste.stop_idle_while_waiting = std::chrono::minutes(2);
  Restart();
  const Call& call = RunCommand({.count = 2});
  truth_[call.lease.gpus[0]].utilization_percent = 50;
  Pass(300);
  EXPECT_EQ(Kinds(call), "");
  AskFor(4, "bo");
  Pass(300);
  EXPECT_EQ(Kinds(call), "idle_while_waiting ");
  truth_[call.lease.gpus[0]].utilization_percent = 0;
  Pass(190);
  EXPECT_EQ(Kinds(call), "idle_while_waiting idle_while_waiting stop_warning stop ");
}

}  // namespace
}  // namespace gpuyard::server
