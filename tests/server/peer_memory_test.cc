#include <gtest/gtest.h>

#include "server/pool/pool.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

// Two GPUs that are peers, of which the second has copied from the first's `shared_`.
class PeerMemoryTest : public testing::Test {
 protected:
  PeerMemoryTest() {
    Send(0, Lane::kCompute, {shared_});
    workers_[0]->Answer({.handles = {"handle"}});
    Send(1, Lane::kUpload, {shared_, own_});
  }

  ~PeerMemoryTest() override {
    for (FakeWorker* worker : workers_) {
      if (worker != nullptr) worker->Resume();
    }
    pool_.Shutdown([] {});
    executor_.Advance();
  }

  static Inventory TwoPeers() {
    Inventory inventory;
    inventory.devices = {{.name = "a", .is_gpu = true, .index = 0, .peers = {"b"}},
                         {.name = "b", .is_gpu = true, .index = 1, .peers = {"a"}},
                         {.name = "cpu"}};
    for (DeviceInfo& device : inventory.devices) device.usable_bytes = 64 * kMiB;
    return inventory;
  }

  BlockRef Allocate(int32_t gpu, int64_t bytes) {
    const Ledger::Request request{bytes};
    return Must(pool_.LedgerOf(gpu).Allocate({&request, 1}))[0];
  }

  void Send(int32_t gpu, Lane lane, const std::vector<BlockRef>& blocks, uint64_t job = 1) {
    StageOrder order{.job = job, .steps = std::make_shared<std::vector<Step>>()};
    for (const BlockRef& block : blocks) order.blocks.push_back(block.get());
    order.on_done = [this, blocks](const StageDone& done) { outcomes_.push_back(done.outcome); };
    pool_.Run(gpu, lane, std::move(order));
  }

  // Makes the first GPU's ledger release the shared slab, to make room for a larger one.
  BlockRef Replace() {
    shared_ = nullptr;
    executor_.Advance();
    return Allocate(0, 60 * kMiB);
  }

  FakeExecutor executor_;
  std::array<FakeWorker*, 2> workers_{};
  Pool pool_{executor_, TwoPeers(), [this](const DeviceInfo& device, WorkerLink::Events events) {
               return std::make_unique<FakeWorker>(executor_, std::move(events),
                                                   workers_[device.index]);
             }};
  BlockRef shared_ = Allocate(0, 40 * kMiB);
  BlockRef own_ = Allocate(1, 40 * kMiB);
  const uint64_t slab_ = shared_->slab->id;
  std::vector<StageDone::Outcome> outcomes_;
};

TEST_F(PeerMemoryTest, AHandleIsAskedForOnceAndPassedOn) {
  const std::vector<Binding>& bindings = workers_[1]->stages.front().second.bindings;
  EXPECT_EQ(bindings[0].sharing, Binding::Sharing::kImport);
  EXPECT_EQ(bindings[0].handle, "handle");
  EXPECT_EQ(bindings[1].sharing, Binding::Sharing::kExport);
  Send(0, Lane::kCompute, {shared_});
  EXPECT_EQ(workers_[0]->stages.front().second.bindings[0].sharing, Binding::Sharing::kNone);
}

TEST_F(PeerMemoryTest, ASlabIsClosedThenFreedAndOnlyThenReplaced) {
  const BlockRef small = Allocate(0, 2 * kMiB);
  Send(0, Lane::kCompute, {small});
  workers_[0]->Answer();
  workers_[1]->Answer();
  workers_[1]->stalled = true;
  Send(0, Lane::kUpload, {Replace()});
  Send(0, Lane::kUpload, {small});
  Send(0, Lane::kCompute, {small});
  bool flushed = false;
  pool_.Flush(0, [&] { flushed = true; });
  executor_.Advance();
  EXPECT_TRUE(workers_[1]->released.contains(slab_));
  EXPECT_FALSE(workers_[0]->released.contains(slab_));
  // A lane keeps its order, but one that allocates nothing goes on.
  ASSERT_EQ(workers_[0]->stages.size(), 1);
  EXPECT_EQ(workers_[0]->stages[0].first, Lane::kCompute);

  workers_[0]->stalled = true;
  workers_[1]->Resume();
  executor_.Advance();
  EXPECT_TRUE(workers_[0]->released.contains(slab_));
  ASSERT_EQ(workers_[0]->stages.size(), 3);
  EXPECT_EQ(workers_[0]->stages[2].second.bindings[0].slab, small->slab->id);
  EXPECT_FALSE(flushed);
  workers_[0]->Resume();
  executor_.Advance();
  EXPECT_TRUE(flushed);
}

TEST_F(PeerMemoryTest, AHeldStageCanBeCancelledAndAnImportersDeathFreesTheRest) {
  workers_[1]->Answer();
  workers_[1]->stalled = true;
  const BlockRef larger = Replace();
  Send(0, Lane::kCompute, {larger}, /*job=*/7);
  Send(0, Lane::kCompute, {larger}, /*job=*/8);
  pool_.Cancel(0, Lane::kCompute, 7);
  executor_.Advance();
  EXPECT_EQ(outcomes_.size(), 3);
  workers_[1]->Kill();
  executor_.Advance();
  EXPECT_TRUE(workers_[0]->released.contains(slab_));
  ASSERT_EQ(workers_[0]->stages.size(), 1);
  EXPECT_EQ(workers_[0]->stages[0].second.job, 8);
}

TEST_F(PeerMemoryTest, AVacatedWorkerGoesOnlyAfterItsImportersHaveClosed) {
  bool gone = false;
  workers_[0]->stalled = true;
  pool_.Vacate(0, [&] { gone = true; });
  executor_.Advance();
  EXPECT_FALSE(workers_[1]->released.contains(slab_)) << "a copy still reads it";
  EXPECT_FALSE(workers_[0]->hung_up);
  workers_[1]->Answer();
  executor_.Advance();
  EXPECT_TRUE(workers_[1]->released.contains(slab_));
  EXPECT_TRUE(workers_[0]->hung_up);
  EXPECT_FALSE(gone);

  // The old process still holds its memory.
  Send(0, Lane::kCompute, {Allocate(0, 60 * kMiB)});
  EXPECT_EQ(pool_.WorkerPid(0), 0);
  workers_[0]->Resume();
  executor_.Advance();
  EXPECT_TRUE(gone);
  EXPECT_EQ(workers_[0]->stages.size(), 1);
}

TEST_F(PeerMemoryTest, ACopyThatEndsBeforeItsExportersDeathIsHeardOfFails) {
  workers_[0]->Kill();
  workers_[1]->Answer();
  EXPECT_EQ(outcomes_.back(), StageDone::Outcome::kFatal);
}

TEST_F(PeerMemoryTest, AnExportersDeathFailsTheCopyAndLeavesItsMemoryTakenUntilClosed) {
  workers_[0]->Kill();
  executor_.Advance();
  bool gone = false;
  pool_.Vacate(0, [&] { gone = true; });
  executor_.Advance();
  EXPECT_FALSE(gone);
  workers_[1]->Answer({.outcome = StageDone::Outcome::kNoPeerAccess});
  EXPECT_EQ(outcomes_.back(), StageDone::Outcome::kFatal);
  executor_.Advance();
  EXPECT_TRUE(gone);
  EXPECT_NE(pool_.WorkerPid(1), 0);
}

}  // namespace
}  // namespace gpuyard::server
