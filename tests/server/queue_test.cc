// Who goes first: on a lane, and for memory.

#include "gpuyard/errors.h"
#include "tests/server/scheduler_fixture.h"

namespace gpuyard::server {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

class QueueTest : public SchedulerTest {
 protected:
  static JobRequest Endless(int64_t mebibytes) {
    JobRequest request = Fill(mebibytes, "/cpu:0");
    request.loop = PlanOptions::Loop{};
    request.repeat = 1'000'000;
    return request;
  }

  // Runs the CPU's stages, each for as long as `length` says, and gives each job's total.
  std::map<uint64_t, double> Serve(int stages, const std::function<double(uint64_t)>& length) {
    std::map<uint64_t, double> served;
    for (int i = 0; i < stages; ++i) {
      const uint64_t job = workers_[4]->stages.front().second.job;
      served[job] += length(job);
      executor_.Advance(FromSeconds(length(job)));
      Answer(4, {.seconds = length(job)});
    }
    return served;
  }
};

TEST_F(QueueTest, UsersShareADeviceByTimeWhateverTheirJobsAndStages) {
  for (int i = 0; i < 9; ++i) Submit(From("many", 0, Endless(100)));
  Serve(100, [](uint64_t) { return 0.02; });
  const uint64_t late = Submit(From("one", 0, Endless(100)))->id;
  std::map<uint64_t, double> served =
      Serve(600, [&](uint64_t job) { return job == late ? 0.004 : 0.02; });
  double total = 0;
  for (const auto& [job, length] : served) total += length;
  EXPECT_NEAR(served[late] / total, 0.5, 0.03);
  EXPECT_EQ(served.size(), 10U);
}

TEST_F(QueueTest, AHigherPriorityGetsNearlyAllOfADeviceButNotAll) {
  const uint64_t low = Submit(From("a", 0, Endless(100)))->id;
  const uint64_t high = Submit(From("a", 2, Endless(100)))->id;
  std::map<uint64_t, double> served = Serve(500, [](uint64_t) { return 0.02; });
  EXPECT_GT(served[high], 9.8);
  EXPECT_GT(served[low], 0.06);
}

TEST_F(QueueTest, AJobThatWaitsForItsTurnSaysSo) {
  Submit(From("a", 5, LongJob("/cpu:0")));
  const auto first = Submit(LongJob("/cpu:0"));
  const auto second = Submit(LongJob("/cpu:0"));
  EXPECT_EQ(second->waiting_for, "waiting for its turn on device4");
  EXPECT_EQ(second->position, first->position + 1);
  for (const JobRecord& record : scheduler_.ActiveJobs()) {
    EXPECT_EQ(record.state == JobRecord::State::kWaiting, record.priority == 0);
  }
}

TEST_F(QueueTest, MemoryGoesByPriorityAndThenToUsersInTurn) {
  const auto running = Submit(Fill(60, "/gpu:0"));
  const auto a1 = Submit(From("a", 0, Fill(60, "/gpu:0")));
  const auto a2 = Submit(From("a", 0, Fill(60, "/gpu:0")));
  executor_.Advance(milliseconds(1));
  const auto b1 = Submit(From("b", 0, Fill(60, "/gpu:0")));
  const auto urgent = Submit(From("c", 1, Fill(60, "/gpu:0")));
  const std::array order = {urgent, a1, b1, a2};
  for (int i = 0; i < 4; ++i) EXPECT_EQ(order[i]->position, i + 1);
  for (int i = 0; i < 3; ++i) {
    while (!order[i]->admitted) Answer(0, {.seconds = 0.01});
    EXPECT_FALSE(order[i + 1]->admitted) << i;
    EXPECT_EQ(order[i + 1]->position, 1);
  }
}

TEST_F(QueueTest, AStreamOfHigherPrioritiesDoesNotStarveALargeJob) {
  Submit(From("a", 1, Fill(30, "/gpu:0")));
  const auto large = Submit(From("b", 0, Fill(95, "/gpu:0")));
  int waited = 0;
  for (; !large->admitted && waited < 100; ++waited) {
    Submit(From("a", 1, Fill(30, "/gpu:0")));
    executor_.Advance(seconds(1));
    Answer(0);
    if (!large->admitted) Answer(0);
  }
  EXPECT_GE(waited, 10);
  EXPECT_LT(waited, 30);
}

TEST_F(QueueTest, AShortJobPassesOneThatMustWaitLongAnyway) {
  const auto endless = Submit(Endless(3000));
  const auto large = Submit(Fill(4000, "/cpu:0"));
  const auto small = Submit(Fill(500, "/cpu:0"));
  EXPECT_TRUE(small->admitted);
  EXPECT_FALSE(Submit(Endless(1))->admitted);
  scheduler_.Cancel(endless->id, absl::CancelledError());
  Answer(4);
  EXPECT_FALSE(large->admitted);
  EXPECT_FALSE(Submit(Fill(1, "/cpu:0"))->admitted);
}

TEST_F(QueueTest, ACallerWhoWantsQuickAnswersIsSentToAStreamInsteadOfWaiting) {
  scheduler_.sharing().Withhold(0, "leased to ann", nullptr);
  JobRequest request = Fill(1, "/gpu:0");
  request.max_seconds = 0.25;
  EXPECT_EQ(ErrorReason(*Submit(request)->status), "USE_STREAM");
}

TEST_F(QueueTest, ALongQueueStartsAFewJobsAtATime) {
  scheduler_.sharing().Withhold(0, "leased", nullptr);
  TestGraph graph;
  const std::string few = graph.Add("RandomUniform", {}, "/gpu:0", {{"shape", List({1000})}});
  const JobRequest request{.caller = {"owner"}, .graph = graph.Check({few})};
  std::vector<std::shared_ptr<Outcome>> jobs(1000);
  for (std::shared_ptr<Outcome>& job : jobs) job = Submit(request);
  const auto admitted = [&] { return std::ranges::count(jobs, true, &Outcome::admitted); };
  EXPECT_EQ(admitted(), 0);
  scheduler_.sharing().Restore(0);
  executor_.Advance();
  EXPECT_GT(admitted(), 0);
  EXPECT_LE(admitted(), 2 * Admission::kLongQueue);
  executor_.Advance(milliseconds(100));
  EXPECT_EQ(admitted(), 1000);
}

TEST_F(QueueTest, AWaitingJobMovesToAGpuThatHasRunDry) {
  std::vector<std::shared_ptr<Outcome>> jobs(8);
  for (auto& job : jobs) job = Submit(Churn("gpu"));
  while (!workers_[3]->stages.empty()) Answer(3);
  const auto admitted = [&] { return std::ranges::count_if(jobs, &Outcome::admitted); };
  EXPECT_EQ(admitted(), 5);
  executor_.Advance(seconds(1));
  EXPECT_EQ(admitted(), 6);
}

TEST_F(QueueTest, PlansUnderLoadShareTheirCompiledStages) {
  const JobRequest request = Fill(2, "gpu");
  int compiled = 0;
  for (int i = 0; i < 100; ++i) Submit(request);
  for (int gpu = 0; gpu < 4; ++gpu) {
    for (; !workers_[gpu]->stages.empty(); Answer(gpu)) {
      if (workers_[gpu]->stages.front().second.steps != nullptr) ++compiled;
    }
  }
  // A kernel and a download on each GPU, and those of the very first plan.
  EXPECT_LE(compiled, 10);
}

}  // namespace
}  // namespace gpuyard::server
