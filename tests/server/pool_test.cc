#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "server/pool/host.h"
#include "server/pool/ledger.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

class LedgerTest : public testing::Test {
 protected:
  BlockRef Allocate(int64_t bytes, uint64_t session = kNoSession) {
    const Ledger::Request request{bytes, session};
    executor_.Advance();
    return Must(ledger_.Allocate({&request, 1}))[0];
  }

  FakeExecutor executor_;
  Ledger ledger_{executor_, {64 * kMiB, true, [] {}, [](const Slab&) {}}};
};

TEST_F(LedgerTest, BlocksNeverOverlapAndAllMemoryComesBack) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  std::vector<BlockRef> held;
  for (int i = 0; i < 3000; ++i) {
    const int64_t bytes = kBufferAlignment * (1 + random() % (i % 10 == 0 ? 40000 : 4000));
    while (bytes > ledger_.available() || (!held.empty() && random() % 3 == 0)) {
      held.erase(held.begin() + random() % held.size());
      executor_.Advance();
    }
    const BlockRef block = Allocate(bytes);
    ASSERT_LE(ledger_.live() + ledger_.cached(), ledger_.capacity());
    ASSERT_GE(block->bytes, bytes);
    ASSERT_LE(block->offset + block->bytes, block->slab->bytes);
    for (const BlockRef& other : held) {
      ASSERT_TRUE(other->slab != block->slab || other->offset >= block->offset + block->bytes ||
                  block->offset >= other->offset + other->bytes);
    }
    held.push_back(block);
  }
  held.clear();
  executor_.Advance();
  ledger_.ReleaseIdleSince(executor_.Now());
  EXPECT_EQ(ledger_.live(), 0);
  EXPECT_EQ(ledger_.cached(), 0);
}

TEST_F(LedgerTest, ASlabIsReusedOnlyWithinItsSession) {
  const uint64_t slab = Allocate(2 * kMiB, 1)->slab->id;
  EXPECT_EQ(Allocate(2 * kMiB, 1)->slab->id, slab);
  EXPECT_NE(Allocate(2 * kMiB, 2)->slab->id, slab);
  EXPECT_NE(Allocate(2 * kMiB)->slab->id, slab);
  // Even a small segment shares its slab with nothing.
  EXPECT_EQ(Allocate(kBufferAlignment, 1)->slab->bytes, kBufferAlignment);
}

TEST_F(LedgerTest, TheCacheMakesWayForSlabsOfTheOtherKind) {
  for (const int64_t bytes : {kMiB / 2, 60 * kMiB, kMiB / 2}) {
    std::vector<BlockRef> held(60 * kMiB / bytes);
    for (BlockRef& block : held) block = Allocate(bytes);
    EXPECT_LE(ledger_.live() + ledger_.cached(), ledger_.capacity());
  }
}

TEST_F(LedgerTest, ASlabCountsWholeUntilItsBlocksAreRepacked) {
  std::vector<BlockRef> held(128);
  for (BlockRef& block : held) block = Allocate(kMiB / 2);
  std::erase_if(held, [](const BlockRef& block) { return block->offset > 0; });
  executor_.Advance();
  ASSERT_GT(held.size(), 8U);
  EXPECT_GT(ledger_.taken(), 3 * ledger_.live());
  EXPECT_LT(ledger_.available(), 2 * kMiB);
  held.push_back(Allocate(ledger_.limit() - ledger_.taken()));
  // A client may not see the others' blocks in a shared slab.
  ASSERT_GE(ledger_.available(), kMiB / 2);
  const Ledger::Request segment{kMiB / 2, 1};
  EXPECT_FALSE(ledger_.Allocate({&segment, 1}).ok());
  for (BlockRef& block : held) {
    if (block->slab.use_count() > 2) continue;
    if (const auto places = ledger_.Repack({&block, 1}); !places.empty()) block = places[0];
    executor_.Advance();
  }
  EXPECT_LT(ledger_.taken(), 2 * ledger_.live());
}

TEST_F(LedgerTest, ManyLargeBlocksShareFewDescriptors) {
  Ledger ledger(executor_, {1024 * kMiB, true, [] {}, [](const Slab&) {}, 1, /*many_slabs=*/8});
  std::vector<BlockRef> held;
  std::set<int> descriptors;
  for (const Ledger::Request request{kMiB}; held.size() < 1000;) {
    ASSERT_GE(ledger.available(), request.bytes);
    descriptors.insert(held.emplace_back(Must(ledger.Allocate({&request, 1}))[0])->slab->fd.get());
  }
  EXPECT_LE(descriptors.size(), 32U);
  held.clear();
  executor_.Advance();
}

TEST_F(LedgerTest, AReservationOutlivesTheDevicesWorker) {
  const BlockRef tensor = Allocate(2 * kMiB);
  const BlockRef reservation = Allocate(3 * kMiB, kReservation);
  ledger_.LoseAll();
  EXPECT_TRUE(tensor->slab->lost);
  EXPECT_EQ(ledger_.available(), 61 * kMiB);
}

TEST_F(LedgerTest, AClientCannotShrinkASegment) {
  EXPECT_NE(ftruncate(Allocate(kMiB, 1)->slab->fd.get(), 0), 0);
}

CgroupLimits LimitsOf(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = absl::StrCat(testing::TempDir(), "cgroup-", getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  const CgroupLimits limits = ReadCgroupLimits(root);
  std::filesystem::remove_all(root);
  return limits;
}

TEST(Host, TheTightestAncestorLimitsAVersion2Cgroup) {
  const CgroupLimits limits = LimitsOf({{"proc/self/cgroup", "0::/jobs/7"},
                                        {"sys/fs/cgroup/jobs/cpu.max", "150000 100000"},
                                        {"sys/fs/cgroup/jobs/memory.max", "2000"},
                                        {"sys/fs/cgroup/jobs/7/cpu.max", "max 100000"},
                                        {"sys/fs/cgroup/jobs/7/memory.max", "1000"}});
  EXPECT_EQ(limits.cpus, 1.5);
  EXPECT_EQ(limits.memory_bytes, 1000);
}

TEST(Host, AContainerSeesItsVersion1CgroupAtTheMountsRoot) {
  const CgroupLimits limits =
      LimitsOf({{"proc/self/cgroup", "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a"},
                {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000"},
                {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.cpus, 2);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

TEST(Host, SharesKeepHyperthreadsTogetherAndObeyTheQuota) {
  using Cores = std::vector<std::vector<int>>;
  const Cores cores = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  EXPECT_EQ(ShareOf({cores, 4}, 1, 2).cores, (Cores{{2, 6}, {3, 7}}));
  EXPECT_EQ(ShareOf({cores, 4}, 1, 2).threads, 2);
  EXPECT_EQ(ShareOf({cores, 4}, 5, 6).cores, (Cores{{1, 5}}));
  EXPECT_EQ(ShareOf({cores, 1}, 0, 1).threads, 1);
}

}  // namespace
}  // namespace gpuyard::server
