// The policies that size batches, on made-up costs and a made-up clock.
#include <gtest/gtest.h>

#include <set>

#include "server/serving/batching/batch_limits.h"
#include "server/serving/batching/gathering.h"

namespace gpuyard::server {
namespace {

using std::chrono::milliseconds;

// The size that a model's batches settle on, if there are always enough calls.
int64_t SettledRows(double fixed_seconds, double seconds_each) {
  BatchCosts costs;
  int64_t rows = 1;
  for (int run = 0; run < 20; ++run) {
    costs.Record(rows, fixed_seconds + seconds_each * static_cast<double>(rows));
    rows = costs.MostRows(1);
  }
  return rows;
}

TEST(BatchSizes, AreFewAndWasteLittle) {
  std::set<int64_t> sizes;
  for (int64_t rows = 1; rows <= 4096; ++rows) {
    sizes.insert(PaddedRows(rows));
    EXPECT_GE(PaddedRows(rows), rows);
    EXPECT_LT(PaddedRows(rows), 1.5 * static_cast<double>(rows));
  }
  EXPECT_EQ(sizes.size(), 24);
}

TEST(BatchSizes, FollowMeasuredCosts) {
  EXPECT_EQ(SettledRows(2e-3, 0.1e-3), 384);  // It takes 40 ms, and the next size 53 ms.
  EXPECT_EQ(SettledRows(0, 0.2), 1);          // A batch would only make each call wait longer.
  EXPECT_GE(SettledRows(0.2, 0.01), 32);      // It is slow, but nearly all its cost is shared.
}

TEST(BatchSizes, ShrinkWhenMemoryRunsOutAndLaterGrowAgain) {
  BatchCosts costs;
  costs.Record(1, 1e-4);
  costs.RecordTooLarge(64);
  EXPECT_EQ(costs.MostRows(1), 32);
  for (int run = 0; run < 300; ++run) costs.Record(32, 1e-3);
  EXPECT_EQ(costs.MostRows(1), 64);
}

TEST(BatchSizes, LeaveRoomInMemoryAndBeforeDeadlines) {
  const Clock::time_point now;
  ModelCall call{.rows = 1, .row_bytes = 4, .group = std::make_shared<ShapeGroup>()};
  call.group->answer = RowAnswer{.most_elements = 1 << 16};
  call.group->costs.Record(1, 1e-3);
  EXPECT_EQ(MostRowsWith(call, {.work_bytes = 8 << 20}), 8);
  EXPECT_GT(SecondsAllowed(call, now), 1e6);
  call.deadline = now + milliseconds(6);
  EXPECT_LT(SecondsAllowed(call, now), 6e-3);
  EXPECT_TRUE(MayMissDeadline(call, now + milliseconds(5), 1e-3));
  EXPECT_FALSE(MayMissDeadline(call, now, 1e-3));
  // A call that is too late in any case does not keep the others' batch small.
  EXPECT_GT(SecondsAllowed(call, call.deadline), 1e6);
}

TEST(Gathering, WaitsOnlyForACrowdAndOnlyBriefly) {
  const Clock::time_point now;
  Gathering gathering;
  EXPECT_FALSE(gathering.Begin(2, 5e-3, now));
  EXPECT_FALSE(gathering.Begin(32, 1e-4, now));
  ASSERT_TRUE(gathering.Begin(32, 1, now));
  EXPECT_LE(gathering.until(), now + milliseconds(10));
  EXPECT_TRUE(gathering.GoesOn(31));
  EXPECT_FALSE(gathering.GoesOn(32));
}

TEST(Gathering, GivesUpOnCallersWhoDoNotComeBack) {
  const Clock::time_point now;
  Gathering gathering;
  int waits = 0;
  for (int batch = 0; batch < 1000; ++batch) {
    if (!gathering.Begin(32, 5e-3, now)) continue;
    ++waits;
    gathering.Expire(3, gathering.until());
    EXPECT_FALSE(gathering.active());
  }
  EXPECT_LT(waits, 30);
}

}  // namespace
}  // namespace gpuyard::server
