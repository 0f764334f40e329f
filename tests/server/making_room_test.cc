// Jobs and tensors make way for other jobs, for leases and for outside programs.

#include "gpuyard/errors.h"
#include "tests/server/scheduler_fixture.h"

namespace gpuyard::server {
namespace {

class MakingRoomTest : public SchedulerTest {
 protected:
  void Lease(int32_t gpu) {
    gpus_.Withhold(gpu, "leased to ann", [this] { granted_ = true; });
    executor_.Advance();
  }

  void AnswerUntilGranted(int32_t gpu) {
    executor_.Advance(GpuGate::kGrace);
    while (!granted_) {
      ASSERT_FALSE(workers_[gpu]->stages.empty());
      Answer(gpu);
    }
    EXPECT_EQ(workers_[gpu], nullptr);
  }

  GpuSharing& gpus_ = scheduler_.sharing();
  bool granted_ = false;
  const StageDone refused_{StageDone::Outcome::kOutOfMemory, "the driver refused"};
};

TEST_F(MakingRoomTest, TheTensorUnusedForLongestMovesToTheHostAndReturnsWhenUsed) {
  const std::string older = Keep(30, "/gpu:0");
  const std::string newer = Keep(30, "/gpu:0");
  executor_.Advance(std::chrono::seconds(1));
  Submit(Reader(older, 30, "/gpu:0"));
  const auto job = Submit(Fill(60, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
  EXPECT_EQ(DeviceOfTensor(older), 0);
  EXPECT_EQ(DeviceOfTensor(newer), 4);
  Submit(Reader(newer, 30, "/gpu:0"));
  AnswerAll();
  executor_.Advance(std::chrono::seconds(1));
  AnswerAll();
  EXPECT_EQ(DeviceOfTensor(newer), 0);
  EXPECT_EQ(pool_.host_ledger().live(), 0);
}

TEST_F(MakingRoomTest, AJobIsRefusedIfTheHostHasNoRoomForTheTensorsInItsWay) {
  Keep(60, "/gpu:0");
  Keep(4020, "/cpu:0");
  const auto job = Submit(Fill(60, "/gpu:0"));
  EXPECT_EQ(ErrorField(*job->status, "available_bytes"), absl::StrCat(40 * kMiB));
}

TEST_F(MakingRoomTest, WorkFollowsItsDataUntilMovingPays) {
  const std::string tensor = Keep(30, "/gpu:2");
  const auto near = Submit(Reader(tensor, 30, ""));
  AnswerAll();
  EXPECT_EQ(near->device, 2);
  Submit(LongJob("/gpu:2"));
  const auto far = Submit(Reader(tensor, 30, ""));
  AnswerAll();
  EXPECT_NE(far->device, 2);
}

TEST_F(MakingRoomTest, AJobWaitsForOutsideProgramsWithoutHoldingUpOthers) {
  gpus_.SetOutsideUse(0, {50 * kMiB, "python (pid 7, ann)"});
  const auto large = Submit(Fill(60, "/gpu:0"));
  EXPECT_EQ(large->waiting_for,
            "waiting for 60.0 MiB of device0 memory, of which other programs hold or have leased "
            "50.0 MiB: python (pid 7, ann)");
  EXPECT_TRUE(Submit(Fill(40, "/gpu:0"))->admitted);
  AnswerAll();
  gpus_.SetOutsideUse(0, {});
  executor_.Advance();
  EXPECT_TRUE(large->admitted);
}

TEST_F(MakingRoomTest, UnpinnedWorkAvoidsOutsideProgramsAndTheirMemory) {
  gpus_.SetOutsideUse(0, {kMiB, "python (pid 7, ann)"});
  gpus_.SetOutsideUse(1, {50 * kMiB, ""});
  const auto job = Submit(Fill(60, "gpu"));
  AnswerAll();
  EXPECT_EQ(job->device, 2);
}

TEST_F(MakingRoomTest, AJobThatTheDriverRefusesMemoryIsPlacedAgainUnlessPinned) {
  const auto job = Submit(Fill(60, "gpu"));
  Answer(0, refused_);
  AnswerAll();
  EXPECT_EQ(job->device, 1);
  EXPECT_EQ(job->warnings.size(), 1U);
  const auto pinned = Submit(Fill(60, "/gpu:0"));
  Answer(0, refused_);
  EXPECT_TRUE(pinned->status->message().find("the driver refused") != std::string::npos);
}

TEST_F(MakingRoomTest, AJobThatStartsAgainKeepsItsUploads) {
  TestGraph graph;
  const std::string first = graph.Input(Matrix(1024));
  const std::string early = graph.Add("Exp", {first}, "gpu");
  const std::string sum = graph.Add("MatMul", {early, graph.Input(Matrix(1024))}, "gpu");
  const JobInput streamed{Matrix(1024), JobInput::Streamed{}};
  const auto job =
      Submit({.caller = {"owner"}, .graph = graph.Check({sum}), .inputs = {streamed, streamed}});
  scheduler_.FeedArrived(job->id, 0);
  Answer(0, refused_);
  AnswerAll();
  EXPECT_FALSE(job->status.has_value());
  EXPECT_EQ(pool_.LedgerOf(0).live(), 0);
  scheduler_.FeedArrived(job->id, 1);
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
  EXPECT_TRUE(job->plan->loads.empty());
}

TEST_F(MakingRoomTest, ALeaseGetsAnEmptyGpuAndPinnedJobsWaitForIt) {
  const std::string tensor = Keep(30, "/gpu:0");
  Lease(0);
  const auto pinned = Submit(Reader(tensor, 30, "/gpu:0"));
  const auto free = Submit(Reader(tensor, 30, "gpu"));
  AnswerUntilGranted(0);
  AnswerAll();
  EXPECT_EQ(free->device, 1);
  EXPECT_EQ(pinned->waiting_for, "waiting for device0, which is leased to ann");
  EXPECT_EQ(workers_[0], nullptr);
  gpus_.Restore(0);
  executor_.Advance();
  AnswerAll();
  EXPECT_EQ(pinned->device, 0);
}

TEST_F(MakingRoomTest, APinnedJobIsPausedForALeaseAndLosesNoIteration) {
  const auto job = Submit(Churn("/gpu:0"));
  for (int i = 0; i < 10; ++i) Answer(0);
  Lease(0);
  AnswerUntilGranted(0);
  EXPECT_EQ(job->waiting_for, "waiting for device0, which is leased to ann");
  gpus_.Restore(0);
  executor_.Advance();
  int stages = 0;
  for (; !job->status.has_value(); ++stages) Answer(0);
  EXPECT_EQ(job->iterations, 50);
  // Its memory's way back, the iterations that were left, and its output.
  EXPECT_EQ(stages, 1 + 39 + 1);
}

TEST_F(MakingRoomTest, AnUnpinnedJobMovesForALease) {
  const auto job = Submit(Churn("gpu"));
  Answer(0);
  Lease(0);
  AnswerUntilGranted(0);
  AnswerAll();
  EXPECT_EQ(job->device, 1);
  EXPECT_EQ(job->iterations, 50);
}

TEST_F(MakingRoomTest, ADrainedGpuFinishesItsJobs) {
  const auto job = Submit(Churn("/gpu:0"));
  gpus_.Withhold(0, "drained", nullptr);
  executor_.Advance(std::chrono::minutes(1));
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
  EXPECT_EQ(workers_[0], nullptr);
}

TEST_F(MakingRoomTest, HeavyWorkWaitsForAnyGpuWhenAllAreLeased) {
  for (int gpu = 0; gpu < 4; ++gpu) Lease(gpu);
  const auto job = Submit(LongJob(""));
  EXPECT_FALSE(job->admitted);
  gpus_.Restore(2);
  executor_.Advance();
  AnswerAll();
  EXPECT_EQ(job->device, 2);
}

TEST_F(MakingRoomTest, AShareTakesOnlyTheMemoryThatItNeeds) {
  const std::string older = Keep(30, "/gpu:0");
  executor_.Advance(std::chrono::seconds(1));
  const std::string newer = Keep(30, "/gpu:0");
  gpus_.Claim(0, 50 * kMiB, [this] { granted_ = true; });
  executor_.Advance();
  EXPECT_FALSE(granted_);
  AnswerAll();
  EXPECT_TRUE(granted_);
  EXPECT_EQ(DeviceOfTensor(older), 4);
  EXPECT_EQ(DeviceOfTensor(newer), 0);
  EXPECT_EQ(pool_.LedgerOf(0).live() + pool_.LedgerOf(0).cached(), 30 * kMiB);
}

}  // namespace
}  // namespace gpuyard::server
