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

TEST_F(MakingRoomTest, ALeaseMovesManyTinyTensorsInFewStages) {
  const Ledger::Request request{kBufferAlignment};
  for (int i = 0; i < 10'000; ++i) {
    scheduler_.residents().Add({.owner = "owner",
                                .type = {DType::kFloat32, {1}},
                                .block = Must(pool_.LedgerOf(0).Allocate({&request, 1}))[0]},
                               std::nullopt);
  }
  Lease(0);
  int stages = 0;
  for (; !granted_; ++stages) {
    ASSERT_EQ(workers_[0]->stages.size(), 1U);
    Answer(0);
  }
  EXPECT_EQ(stages, 10);
  EXPECT_EQ(pool_.host_ledger().live(), 10'000 * kBufferAlignment);
}

TEST_F(MakingRoomTest, OnlyQuickPlansAreMadeOnTheExecutor) {
  const auto is_planned_at_once = [&](const char* op, int64_t size, int nodes, int references) {
    TestGraph graph;
    std::string last = graph.Add("RandomUniform", {}, "gpu", {{"shape", List({size, size})}});
    for (int i = 0; i < nodes; ++i) last = graph.Add(op, std::vector(references, last), "gpu");
    bool answered = false;
    scheduler_.PlanOnly({.caller = {"owner"}, .graph = graph.Check({last})},
                        [&](const absl::StatusOr<PlannedJob>& /*planned*/) { answered = true; });
    const bool at_once = answered;
    executor_.Advance();
    EXPECT_TRUE(answered);
    return at_once;
  };
  EXPECT_TRUE(is_planned_at_once("MatMul", 1024, 2, 2));
  EXPECT_FALSE(is_planned_at_once("MatMul", 1024, 150, 2));
  // It fits only if it is split.
  EXPECT_FALSE(is_planned_at_once("MatMul", 4096, 2, 2));
  EXPECT_FALSE(is_planned_at_once("Sum", 1, 1, 10'000));
}

class CancelledOpTest : public MakingRoomTest {
 protected:
  // Leaves GPU 0 in an op that nobody wants.
  void CancelAndWait() {
    scheduler_.Cancel(Submit(Fill(10, "/gpu:0"))->id, absl::CancelledError());
    EXPECT_EQ(gpus_.JobsOn(0), 1);
    executor_.Advance(std::chrono::seconds(4));
  }

  // The copy lanes go on beside the op.
  void AnswerCopies() {
    auto& stages = workers_[0]->stages;
    std::ranges::rotate(stages, stages.begin() + 1);
    ASSERT_EQ(stages.front().first, Lane::kDownload);
    Answer(0);
  }
};

TEST_F(CancelledOpTest, ItsWorkerIsReplacedOnceTensorsAndJobsAreSafe) {
  const std::string tensor = Keep(30, "/gpu:0");
  CancelAndWait();
  const auto job = Submit(Reader(tensor, 30, "/gpu:0"));
  EXPECT_EQ(job->waiting_for, "waiting for device0, which is stopping a cancelled job");
  AnswerCopies();
  EXPECT_EQ(gpus_.FaultOf(0), "");
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
  EXPECT_EQ(gpus_.JobsOn(0), 0);
  EXPECT_EQ(pool_.WorkerFaults(0), 0);
}

TEST_F(CancelledOpTest, TensorsThatTheHostHasNoRoomForWaitOnAnotherGpu) {
  const std::string tensor = Keep(60, "/gpu:0");
  Keep(4060, "/cpu:0");
  CancelAndWait();
  while (workers_[0] != nullptr && workers_[0]->stages.size() == 2) {
    AnswerCopies();
    Answer(1);
  }
  EXPECT_EQ(DeviceOfTensor(tensor), 1);
  EXPECT_EQ(gpus_.JobsOn(0), 0);
  const auto job = Submit(Reader(tensor, 60, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
  EXPECT_EQ(DeviceOfTensor(tensor), 0);
}

TEST_F(CancelledOpTest, ATensorOnTheDiskNeedsNoOtherPlace) {
  scheduler_.residents().MarkStored("owner", Keep(60, "/gpu:0"));
  Keep(4060, "/cpu:0");
  for (const int32_t other : {1, 2, 3}) gpus_.Withhold(other, "leased", nullptr);
  CancelAndWait();
  EXPECT_EQ(gpus_.JobsOn(0), 0);
}

TEST_F(CancelledOpTest, ItRunsOnIfTheTensorsHaveNowhereToGo) {
  const std::string tensor = Keep(60, "/gpu:0");
  Keep(4060, "/cpu:0");
  for (const int32_t other : {1, 2, 3}) gpus_.Withhold(other, "leased", nullptr);
  CancelAndWait();
  executor_.Advance(std::chrono::seconds(30));
  EXPECT_EQ(gpus_.JobsOn(0), 1);
  Answer(0);
  const auto job = Submit(Reader(tensor, 60, "/gpu:0"));
  AnswerAll();
  EXPECT_EQ(job->status, absl::OkStatus());
}

}  // namespace
}  // namespace gpuyard::server
