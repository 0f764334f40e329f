#include <absl/strings/match.h>

#include "gpuyard/errors.h"
#include "tests/server/scheduler_fixture.h"

namespace gpuyard::server {
namespace {

using std::chrono::minutes;

TEST_F(SchedulerTest, EqualJobsSpreadEvenlyBeforeAnyHasRun) {
  const JobRequest request = Churn("");
  std::vector<std::shared_ptr<Outcome>> jobs(100);
  for (auto& job : jobs) job = Submit(request);
  AnswerAll();
  std::array<int, 5> counts{};
  for (const auto& job : jobs) ++counts.at(job->device);
  EXPECT_EQ(counts, (std::array{25, 25, 25, 25, 0}));
  EXPECT_EQ(scheduler_.workload().backlog(), std::vector<double>(5));
  for (int device = 0; device < 5; ++device) EXPECT_EQ(pool_.LedgerOf(device).live(), 0);
}

TEST_F(SchedulerTest, ALargeJobWaitsForMemoryAndIsNotOvertaken) {
  const auto first = Submit(Fill(60, "/gpu:0"));
  const auto large = Submit(Fill(90, "/gpu:0"));
  const auto small = Submit(Fill(20, "/gpu:0"));
  EXPECT_TRUE(Submit(Fill(20, "/gpu:1"))->admitted);
  EXPECT_EQ(large->waiting_for, "waiting for 90.0 MiB of device0 memory");
  EXPECT_FALSE(large->admitted || small->admitted);
  while (!first->status.has_value()) Answer(0);
  EXPECT_TRUE(large->admitted);
  EXPECT_FALSE(small->admitted);
  AnswerAll();
  EXPECT_EQ(small->status, absl::OkStatus());
  EXPECT_LE(pool_.LedgerOf(0).cached(), 100 * kMiB);
}

TEST_F(SchedulerTest, ACancelledJobHoldsMemoryOnlyUntilItsWorkerHasAnswered) {
  const auto job = Submit(LongJob("/gpu:0"));
  const auto waiting = Submit(Fill(100, "/gpu:0"));
  scheduler_.Cancel(waiting->id, absl::CancelledError());
  scheduler_.Cancel(job->id, absl::CancelledError());
  executor_.Advance();
  EXPECT_EQ(job->status, absl::CancelledError());
  EXPECT_EQ(workers_[0]->cancelled, std::vector{job->id});
  ASSERT_EQ(workers_[0]->stages.size(), 2U);
  Answer(0);
  EXPECT_GT(pool_.LedgerOf(0).live(), 0);
  Answer(0);
  EXPECT_TRUE(workers_[0]->stages.empty());
  EXPECT_FALSE(waiting->admitted);
  EXPECT_EQ(pool_.LedgerOf(0).live() + pool_.LedgerOf(0).cached(), 0);
}

TEST_F(SchedulerTest, AShortJobWaitsForStagesOfALongOneNotForAllOfIt) {
  const auto long_job = Submit(LongJob("/cpu:0"));
  const auto short_job = Submit(Fill(1, "/cpu:0"));
  for (int i = 0; i < 3; ++i) Answer(4);
  EXPECT_EQ(short_job->status, absl::OkStatus());
  EXPECT_FALSE(long_job->status.has_value());
}

TEST_F(SchedulerTest, JobsOverTwoGpusLeaveTheFirstOneAfterAnother) {
  TestGraph graph;
  const std::string start =
      graph.Add("RandomUniform", {}, "/gpu:0", {{"shape", List({1024, 1024})}});
  const JobRequest request{
      .caller = {"owner"},
      .graph = graph.Check({graph.Power(graph.Power(start, "/gpu:0"), "/gpu:1")})};
  // Returns how many stages GPU 0 answers before GPU 1 is given any.
  const auto stages_before_hand_over = [&](int jobs) {
    for (int i = 0; i < jobs; ++i) Submit(request);
    int stages = 0;
    for (; workers_[1] == nullptr || workers_[1]->stages.empty(); ++stages) Answer(0);
    AnswerAll();
    return stages;
  };
  const int alone = stages_before_hand_over(1);
  ASSERT_GT(alone, 3);
  EXPECT_LT(stages_before_hand_over(8), 2 * alone + 2);
}

TEST_F(SchedulerTest, AWorkerGetsAStagesStepsOnlyOnce) {
  const JobRequest request = Fill(1, "/cpu:0");
  Submit(request);
  Submit(request);
  EXPECT_NE(workers_[4]->stages[0].second.steps, nullptr);
  EXPECT_EQ(workers_[4]->stages[1].second.steps, nullptr);
  EXPECT_NE(workers_[4]->stages[0].second.nonce, workers_[4]->stages[1].second.nonce);
}

TEST_F(SchedulerTest, AFatalErrorRestartsOneDevicesJobsAndLosesItsTensors) {
  const std::string tensor = Keep(1, "/gpu:0");
  const auto victim = Submit(LongJob("/gpu:0"));
  const auto bystander = Submit(LongJob("/gpu:1"));
  Answer(0, {StageDone::Outcome::kFatal, "illegal address"});
  ASSERT_EQ(workers_[0]->stages.size(), 1U);
  EXPECT_TRUE(workers_[0]->stages[0].second.self_test);
  EXPECT_TRUE(absl::IsDataLoss(*Submit(Reader(tensor, 1, ""))->status));
  const auto next = Submit(Fill(100, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(victim->status, absl::OkStatus());
  EXPECT_EQ(victim->warnings,
            std::vector<std::string>{
                "the job was placed again, as device0 failed: its worker failed: illegal address"});
  EXPECT_EQ(bystander->status, absl::OkStatus());
  EXPECT_TRUE(bystander->warnings.empty());
  EXPECT_EQ(next->status, absl::OkStatus());
}

TEST_F(SchedulerTest, AJobThatKillsWorkersFailsAndItsGpuStaysInService) {
  const auto killer = Submit(Fill(1, "/gpu:0"));
  for (int kill = 0; kill < 3; ++kill) {
    EXPECT_FALSE(killer->status.has_value());
    Answer(0, {StageDone::Outcome::kFatal, "illegal address"});
    Answer(0);  // The self-test.
  }
  EXPECT_EQ(ErrorReason(*killer->status), "WORKER_FAILED");
  const auto next = Submit(Fill(1, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(next->status, absl::OkStatus());
}

TEST_F(SchedulerTest, AGpuWhoseWorkerCannotBeReapedIsQuarantinedUntilItHasGone) {
  const auto job = Submit(Fill(1, "/gpu:0"));
  workers_[0]->unkillable = true;
  executor_.Advance(minutes(2));
  EXPECT_FALSE(job->status.has_value());
  executor_.Advance(minutes(1));
  ASSERT_TRUE(job->status.has_value());
  EXPECT_TRUE(absl::StrContains(job->status->message(), "quarantined")) << *job->status;
  const auto elsewhere = Submit(Fill(60, "gpu"));
  while (!elsewhere->status.has_value()) Answer(1);

  workers_[0]->unkillable = false;
  workers_[0]->Kill();
  executor_.Advance(std::chrono::seconds(2));
  Answer(0);  // The self-test.
  const auto next = Submit(Fill(100, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(next->status, absl::OkStatus());
}

TEST_F(SchedulerTest, AJobThatResidentsLeaveNoRoomForFailsInsteadOfWaiting) {
  Submit(Kept(Fill(3000, "/cpu:0")));
  const auto job = Submit(Fill(3000, "/cpu:0"));
  EXPECT_FALSE(job->status.has_value());
  AnswerAll();
  EXPECT_EQ(ErrorField(*job->status, "available_bytes"), absl::StrCat(1096 * kMiB));
}

TEST_F(SchedulerTest, UnpinnedWorkGoesWhereResidentsLeaveRoom) {
  for (int gpu = 0; gpu < 4; ++gpu) {
    const auto job = Submit(Kept(Fill(60, "gpu")));
    AnswerAll();
    EXPECT_EQ(job->device, gpu);
  }
  EXPECT_EQ(pool_.host_ledger().live(), 0);
}

TEST_F(SchedulerTest, LargeGraphsThatArriveTogetherAlsoSpread) {
  TestGraph graph;
  // Too small to be split.
  const std::string start = graph.Add("RandomUniform", {}, "", {{"shape", List({360, 360})}});
  std::string power = start;
  for (int i = 0; i < 600; ++i) power = graph.Add("MatMul", {start, power});
  const JobRequest request{.caller = {"owner"}, .graph = graph.Check({power})};
  for (uint64_t id = 1; id <= 16; ++id) scheduler_.Submit(id, request, std::make_shared<Outcome>());
  executor_.Advance();
  EXPECT_EQ(scheduler_.workload().job_counts(), (std::vector{4, 4, 4, 4, 0}));
}

TEST_F(SchedulerTest, AnOutputThatNoClientCollectsHoldsUpNoOne) {
  JobRequest request = Fill(3000, "/cpu:0");
  request.caller.session = std::make_shared<Session>(1, "owner");
  request.accept_shared_memory = true;
  Submit(request);
  AnswerAll();
  executor_.Advance(minutes(1));
  ASSERT_EQ(request.caller.session->segments.size(), 1U);
  const auto large = Submit(Fill(3000, "/cpu:0"));
  EXPECT_TRUE(Submit(Fill(1, "/cpu:0"))->admitted);
  EXPECT_FALSE(large->admitted);
  executor_.Advance(std::chrono::seconds(1));
  EXPECT_TRUE(large->admitted);
}

TEST_F(SchedulerTest, ResidentsExpireTenMinutesAfterTheirLastRenewalWasDue) {
  const auto unnamed = Submit(Kept(Fill(1, "/gpu:0")));
  const auto named = Submit(Kept(Fill(2, "/gpu:0"), {0, "weights", minutes(60)}));
  AnswerAll();
  Residents& residents = scheduler_.residents();
  EXPECT_FALSE(residents.Find("stranger", unnamed->kept_id).ok());
  executor_.Advance(minutes(10));
  EXPECT_TRUE(residents.Find("owner", unnamed->kept_id).ok());
  executor_.Advance(minutes(10));
  EXPECT_EQ(pool_.LedgerOf(0).live(), 3 * kMiB);
  executor_.Advance(minutes(2));
  EXPECT_EQ(pool_.LedgerOf(0).live(), 2 * kMiB);
  executor_.Advance(minutes(39));
  EXPECT_EQ(pool_.LedgerOf(0).live(), 0);
}

TEST_F(SchedulerTest, ARepeatedRequestKeepsNoSecondTensor) {
  JobRequest request = Kept(Fill(1, "/gpu:0"), {0, "weights", minutes(1)});
  request.request_id = "once";
  const auto first = Submit(request);
  const auto repeat = Submit(request);
  AnswerAll();
  EXPECT_EQ(repeat->status, absl::OkStatus());
  EXPECT_EQ(first->kept_id, repeat->kept_id);
  EXPECT_EQ(pool_.LedgerOf(0).live(), kMiB);
  request.request_id = "another";
  EXPECT_EQ(ErrorReason(*Submit(request)->status), "TENSOR_NAME_TAKEN");
}

TEST_F(SchedulerTest, AnIdleGpuIsGivenBackUnlessItHoldsATensor) {
  Submit(Fill(10, "/gpu:0"));
  Submit(Kept(Fill(10, "/gpu:1")));
  AnswerAll();
  EXPECT_EQ(workers_[2], nullptr);
  EXPECT_EQ(pool_.LedgerOf(0).cached(), 10 * kMiB);
  executor_.Advance(Pool::kCacheLifetime);
  EXPECT_EQ(pool_.LedgerOf(0).cached(), 0);
  EXPECT_NE(workers_[0], nullptr);
  executor_.Advance(Pool::kIdleGpuWorkerLifetime);
  EXPECT_EQ(workers_[0], nullptr);
  EXPECT_NE(workers_[1], nullptr);
}

}  // namespace
}  // namespace gpuyard::server
