// Quotas, turns, backfill, and places that outlive a restart.

#include <gmock/gmock.h>

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

using testing::HasSubstr;

class LeaseLimitsTest : public LeaseTest {
 protected:
  Call& AskTimed(int32_t count, double seconds, const std::string& user) {
    return Ask({.wish = {.count = count}, .time_limit = FromSeconds(seconds)}, {user});
  }
  std::string Queue() {
    std::string text;
    for (const Lease* lease : leases().List()) {
      if (lease->state == State::kWaiting)
        text += lease->purpose.empty() ? lease->owner + " " : lease->purpose;
    }
    return text;
  }
};

TEST_F(LeaseLimitsTest, RequestsOverAQuotaWaitInOrderAndHoldUpNobodyElse) {
  options_.quota_gpus = 2;
  Restart();
  for (int i = 0; i < 30; ++i) Ask();
  EXPECT_EQ(calls_[2].lease.cause,
            "the quota of ann, 2 GPUs (--quota-leased-gpus), is taken by leases that are held or "
            "are ahead in the queue");
  EXPECT_THAT(leases().WhyIdle(0), HasSubstr("the quota of ann"));
  EXPECT_TRUE(AskFor(2, "bob").held());
  EXPECT_EQ(ErrorReason(Ask({.wait = Clock::duration()}).status), "QUOTA_EXCEEDED");
  EXPECT_EQ(ErrorReason(AskFor(3, "cy").status), "QUOTA_EXCEEDED");
  for (int i = 0; i < 28; ++i) {
    EXPECT_FALSE(calls_[i + 2].held());
    Release(calls_[i]);
    EXPECT_TRUE(calls_[i + 2].held());
  }
}

TEST_F(LeaseLimitsTest, AShareCountsAsItsPartOfACard) {
  SetLimits("default gpus=1");
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(Ask({.wish = {.memory_bytes = 2 * kGigabyte}}).held());
  EXPECT_FALSE(Ask({.wish = {.memory_bytes = kGigabyte}}).held());
  EXPECT_TRUE(Ask({.wish = {.count = 2, .memory_bytes = 4 * kGigabyte}}, {"bob"}).held());
}

TEST_F(LeaseLimitsTest, AUsersSmallRequestsDoNotStarveTheirLargeOneOfQuota) {
  SetLimits("default gpus=2");
  const Call& first = Ask();
  const Call& large = AskFor(2);
  EXPECT_FALSE(Ask().held());
  Release(first);
  EXPECT_TRUE(large.held());
}

TEST_F(LeaseLimitsTest, AGroupSharesAQuotaAndLimitsChangeWhileRequestsWait) {
  SetLimits("group lab gpus=2 gpus-each=1 members=ann,bob,cy\nuser cy max-lease=1h");
  EXPECT_TRUE(Ask().held());
  const Call& second = Ask();
  EXPECT_TRUE(AskFor(1, "bob").held());
  const Call& third = AskFor(1, "cy");
  EXPECT_THAT(third.lease.cause, HasSubstr("the quota of the group lab, 2 GPUs"));
  EXPECT_EQ(ErrorReason(AskTimed(1, 3601, "cy").status), "LEASE_TOO_LONG");

  leases().SetLimits(ParseLimits("group lab gpus=lots"));
  EXPECT_THAT(leases().LimitsError(), HasSubstr("line 1"));
  Pass(1);
  EXPECT_FALSE(third.held());

  SetLimits("group lab gpus=4 gpus-each=1 members=ann,bob,cy\nuser cy max-lease=1h");
  EXPECT_EQ(leases().LimitsError(), "");
  EXPECT_EQ(third.lease.expire_time, In(3600));
  EXPECT_FALSE(second.held());
  EXPECT_TRUE(Ask({}, {"ann", /*is_admin=*/true}).held());
}

TEST(LimitsFile, ReadsAsPeopleSaveItAndNamesEachMistake) {
  const Limits clean =
      Must(ParseLimits("default gpus=2 max-lease=90m\ngroup lab gpus-each=0.5 members=ann,bob\n"));
  EXPECT_EQ(clean.QuotasOf("bob", {})[0].gpus, kWholeGpu / 2);
  EXPECT_EQ(clean.QuotasOf("cy", {})[0].gpus, 2 * kWholeGpu);
  EXPECT_EQ(Must(ParseLimits(
                "\xef\xbb\xbf# Ours\r\n\r\nDefault\tGPUS = 2  Max_Lease = \"1h 30m\" # All\r\n"
                " GROUP lab members = ann, bob gpus_each=.5")),
            clean);
  EXPECT_TRUE(
      Must(ParseLimits("user ann gpus=unlimited")).QuotasOf("ann", {.quota_gpus = 1}).empty());
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"ann gpus=2", "line 1: write `default`"},
           {"user ann gpus 2", "line 1: write `default`"},
           {"user ann,bob gpus=2", "is not one name"},
           {"\nuser ann gpu=2", "line 2: \"gpu\" is not a setting"},
           {"user ann members=bob", "is not a setting"},
           {"user ann gpus=-1", "is not a number of GPUs"},
           {"user ann gpus=1,5", "is not a number of GPUs"},
           {"user ann gpus=nan", "is not a number of GPUs"},
           {"user ann gpus=", "is not a number of GPUs"},
           {"user ann gpus=1 gpus=2", "is set twice"},
           {"user ann\nuser ann", "line 2: user ann has a line already"},
           {"default max-lease=soon", "line 1"},
           {std::string("\xff\xfeu\0s\0", 6), "UTF-16"}}) {
    EXPECT_THAT(ParseLimits(text).status().message(), HasSubstr(words)) << text;
  }
}

TEST_F(LeaseLimitsTest, AHeavyUserGoesBehindANewcomerAlsoAfterARestartUntilTheUseFades) {
  options_.use_half_life = std::chrono::seconds(40);
  Restart();
  const Call& night = AskFor(4);
  Pass(30);
  Release(night);
  Restart();
  const Call& blocker = AskFor(4, "cy");
  const Call& heavy = AskFor(4);
  const Call& newcomer = AskFor(4, "bob");
  EXPECT_EQ(Queue(), "bob ann ");
  Release(blocker);
  leases().StopListening(heavy.ticket);
  Release(newcomer);

  Pass(240);
  const Call& today = AskFor(4, "bob");
  Pass(5);
  Release(today);
  AskFor(4, "cy");
  AskFor(4, "bob");
  AskFor(4);
  EXPECT_EQ(Queue(), "ann bob ");
}

TEST_F(LeaseLimitsTest, NewcomersOvertakeARequestOnlyForHalfAHalfLife) {
  options_.use_half_life = std::chrono::seconds(40);
  Restart();
  Ask();
  AskFor(3, "cy");
  AskFor(1);
  Pass(19);
  AskFor(1, "bob");
  EXPECT_EQ(Queue(), "bob ann ");
  Pass(2);
  EXPECT_EQ(Queue(), "ann bob ");
}

TEST_F(LeaseLimitsTest, RankedRequestsOfAUserExchangePlaces) {
  AskFor(4, "bob");
  Ask({.purpose = "c", .rank = std::pair(0, 2)});
  Ask({.purpose = "-"});
  Ask({.purpose = "b", .rank = std::pair(0, 1)});
  Ask({.purpose = "a", .rank = std::pair(-1, 3)});
  EXPECT_EQ(Queue(), "a-bc");
}

TEST_F(LeaseLimitsTest, ShortRequestsUseTheGapBeforeALargeOneAndNeverDelayIt) {
  constexpr double kThreeDays = 3 * 86400;
  const WallTime end = In(kThreeDays);
  const Call& reserved = Ask({.duration = FromSeconds(kThreeDays)});
  const Call& large = AskTimed(4, 3600, "bob");
  EXPECT_EQ(large.lease.expected_start_time, end);
  EXPECT_THAT(leases().WhyIdle(0),
              HasSubstr("kept for bob's request for 4 GPUs, which should start"));
  EXPECT_EQ(leases().WhyIdle(3), "");

  const Call& too_long = AskTimed(1, kThreeDays + 1, "cy");
  EXPECT_EQ(too_long.lease.expected_start_time, end + std::chrono::hours(1));
  const Call& untimed = AskFor(1, "di");
  EXPECT_THAT(untimed.lease.cause, HasSubstr("(--for)"));
  const Call& brief = AskTimed(2, 7200, "ed");
  const Call& exact = AskTimed(1, kThreeDays, "flo");
  ASSERT_TRUE(brief.held() && exact.held());
  const Call& next = AskTimed(2, 60, "gus");
  EXPECT_EQ(next.lease.expected_start_time, In(7200));
  EXPECT_EQ(Now(large).expected_start_time, end);

  const auto extend = [&](double seconds) {
    return ErrorReason(
        Renew({.id = brief.lease.id, .duration = FromSeconds(seconds)}, {"ed"}).status());
  };
  EXPECT_EQ(extend(8000), "");
  EXPECT_EQ(extend(kThreeDays + 1), "LEASE_TOO_LONG");
  for (const Call* call : {&reserved, &brief, &exact}) Release(*call);
  EXPECT_TRUE(next.held());
  Release(next);
  EXPECT_TRUE(large.held());
}

TEST_F(LeaseLimitsTest, OnlyATimeLimitInTheWayMakesAGap) {
  Ask();
  const Call& large = AskFor(4, "bob");
  const Call& brief = AskTimed(1, 60, "cy");
  EXPECT_FALSE(brief.held());
  EXPECT_EQ(large.lease.expected_start_time, std::nullopt);
  EXPECT_THAT(leases().WhyIdle(0), HasSubstr("has no known start"));
  // It now cannot start for an hour, whenever the other lease ends.
  leases().StopListening(large.ticket);
  AskTimed(1, 3600, "di");
  AskFor(4, "bob");
  EXPECT_TRUE(AskTimed(1, 3000, "ed").held());
}

TEST_F(LeaseLimitsTest, ALeaseWithATimeLimitLetsItsCommandStopBeforeItEnds) {
  const Call& call = AskTimed(1, 10, "ann");
  EXPECT_EQ(call.lease.expire_time, In(10));
  Restart();
  Pass(20);
  EXPECT_EQ(Now(call).state, State::kHeld);
  Pass(8);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLimitsTest, WaitersKeepTheirPlacesOverACrashAndOverAShutdown) {
  const Call& holding = AskFor(4, "bob");
  const auto ask = [&](const std::string& name) -> Call& {
    return Ask({.request_id = name, .wish = {.count = 4}, .purpose = name});
  };
  const std::string id = ask("a").lease.id;
  for (const char* name : {"b", "c", "d"}) ask(name);
  const int32_t doomed = processes_.Start();
  Ask({.request_id = "x", .holder = Identify(doomed), .purpose = "x"});
  leases().StopListening(ask("y").ticket);
  Pass(0);
  Kill(doomed);
  Restart();
  EXPECT_EQ(Queue(), "abcd");
  ask("e");
  ask("d");
  leases().Shutdown();
  Pass(0);
  Restart();
  const Call& last = ask("e");
  const Call& third = ask("c");
  Release(holding);
  Pass(5);
  EXPECT_EQ(Queue(), "abcde");
  const Call& first = ask("a");
  EXPECT_TRUE(first.held());
  EXPECT_EQ(first.lease.id, id);
  // The callers of the others never come back.
  Pass(16);
  Release(first);
  EXPECT_TRUE(third.held());
  EXPECT_EQ(Now(last).queue_position, 1);
  Restart();
  EXPECT_EQ(Queue(), "e");
}

}  // namespace
}  // namespace gpuyard::server
