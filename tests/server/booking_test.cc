#include <gmock/gmock.h>

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

class BookingTest : public LeaseTest {
 protected:
  BookingTest() {
    options_.booking_notice = std::chrono::seconds(100);
    Restart();
  }

  static auto Says(const std::string& words) { return testing::HasSubstr(words); }
  Call& AskTimed(double seconds, const std::string& user, int32_t count = 1) {
    return Ask({.wish = {.count = count}, .duration = FromSeconds(seconds)}, {user});
  }
  std::string Kinds(const Call& call) {
    std::string kinds;
    for (const LeaseNotice& notice : Now(call).notices) absl::StrAppend(&kinds, notice.kind, " ");
    return kinds;
  }

  const BookingRequest all_{.wish = {.count = 4}};
};

TEST_F(BookingTest, OthersUseTheGpusBeforeAndAfterItAndItsOwnerDuringIt) {
  const Lease booking = Must(Book(20, 30, all_));
  Restart();
  const Call& too_long = AskTimed(21, "bob");
  EXPECT_THAT(too_long.lease.cause, Says("(booking " + booking.id + ")"));
  EXPECT_EQ(too_long.lease.expected_start_time, booking.expire_time);
  const Call& untimed = AskFor(4, "cy");
  const Call& brief = AskTimed(15, "di", 4);
  EXPECT_TRUE(brief.held());
  EXPECT_EQ(
      ErrorReason(Renew({.id = brief.lease.id, .duration = FromSeconds(21)}, {"di"}).status()),
      "BOOKING_CLASH");
  Pass(19.9);
  EXPECT_EQ(Shared(0).booked.cause, "");
  Pass(0.2);
  EXPECT_EQ(Shared(0).booked.users, std::set<std::string>{"ann"});
  EXPECT_FALSE(AskTimed(1, "di").held());
  const Call& own = AskFor(3);
  EXPECT_TRUE(own.held());
  Release(own);
  EXPECT_FALSE(too_long.held() || untimed.held());
  Pass(30.5);
  EXPECT_TRUE(too_long.held());
  EXPECT_EQ(Shared(0).booked.cause, "");
  EXPECT_TRUE(leases().ListBookings().empty());
}

TEST_F(BookingTest, AClashNamesWhatIsInTheWay) {
  const Lease first = Must(Book(200, 100, {.wish = {.count = 3}}));
  const absl::Status clash = Book(299, 100, {.wish = {.count = 2}}, {"bob"}).status();
  EXPECT_EQ(ErrorReason(clash), "BOOKING_CLASH");
  EXPECT_THAT(clash.message(), Says("booked for ann from"));
  EXPECT_THAT(clash.message(), Says(first.id));
  EXPECT_EQ(Must(Book(250, 10, {}, {"bob"})).gpus, Gpus{0});
  EXPECT_TRUE(Book(300, 100, all_, {"bob"}).ok());

  AskTimed(50, "cy", 3);
  EXPECT_THAT(Book(49, 10, all_).status().message(), Says("leased to cy until"));
  EXPECT_TRUE(Book(49, 1, all_, {"cy"}).ok());
  ASSERT_TRUE(Ask({.wish = {.devices = {"0"}}}, {"cy"}).held());
  EXPECT_THAT(Book(99, 10, all_).status().message(), Says("leased to cy with no time limit"));
}

TEST_F(BookingTest, AnUntimedLeaseGivesWayOnlyAfterNoticeAndOnlyAsTheLastResort) {
  const Call& early = AskFor(1, "bob");
  EXPECT_EQ(Must(Book(500, 10)).gpus, Gpus{2});
  const Call& clear = AskFor(2, "cy");
  EXPECT_EQ(clear.lease.gpus, (Gpus{1, 0}));
  const Call& warned = AskFor(1, "di");
  EXPECT_EQ(warned.lease.expire_time, In(500));
  EXPECT_EQ(warned.lease.notices.at(0).kind, "booked");
  EXPECT_EQ(Now(early).expire_time, std::nullopt);

  const Lease cancelled = Must(Book(100, 10, {.wish = {.devices = {"0"}}}));
  const Lease booking = Must(Book(100, 10, {.wish = {.devices = {"3"}}}));
  EXPECT_THAT(booking.notices.at(0).message, Says("leased to bob with no time limit"));
  Pass(50);
  EXPECT_EQ(Kinds(early), "booked stop_warning ");
  Must(Release(cancelled.id, "", {"ann"}));
  Pass(45);
  EXPECT_EQ(Kinds(early), "booked stop ");
  EXPECT_EQ(Kinds(clear), "");
  const Call& own = Ask();
  Pass(6);
  EXPECT_EQ(own.lease.gpus, Gpus{3});
  EXPECT_EQ(Now(clear).state, State::kHeld);
}

TEST_F(BookingTest, AGroupsMembersUseItWithinTheGroupsQuota) {
  SetLimits("default gpus=1\ngroup lab gpus=3 members=ann,bob");
  const BookingRequest three = {.wish = {.count = 3}, .group = "lab"};
  EXPECT_EQ(ErrorReason(Book(5, 60, {.wish = {.count = 2}}).status()), "QUOTA_EXCEEDED");
  EXPECT_EQ(ErrorReason(Book(5, 60, three, {"cy"}).status()), "NOT_IN_GROUP");
  EXPECT_EQ(ErrorReason(Book(5, 60, {.group = "other"}).status()), "GROUP_NOT_FOUND");
  const Lease booking = Must(Book(5, 60, three));
  EXPECT_THAT(Book(60, 60, {.group = "lab"}, {"bob"}).status().message(),
              Says("beside " + booking.id));
  const Call& member = AskFor(3, "bob");
  EXPECT_FALSE(member.held());
  Pass(6);
  EXPECT_EQ(member.lease.gpus, booking.gpus);
  EXPECT_EQ(Shared(3).booked.users, (std::set<std::string>{"ann", "bob"}));
}

TEST_F(BookingTest, ItPrefersAFreeGpuToOneThatItsOwnerHolds) {
  Ask();
  EXPECT_EQ(Must(Book(5, 60)).gpus, Gpus{2});
}

TEST_F(BookingTest, OnlyItsOwnerOrAnAdminCancelsIt) {
  const Lease booking = Must(Book(0, 60, all_));
  const Call& waiting = AskFor(1, "bob");
  EXPECT_EQ(ErrorReason(Release(booking.id, "", {"bob"}).status()), "NOT_HOLDER");
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(Must(Release(booking.id, "", {"root", true})).state, State::kEnded);
  }
  EXPECT_TRUE(waiting.held());
  Restart();
  EXPECT_TRUE(leases().ListBookings().empty());
}

TEST_F(BookingTest, BadRequestsAreRefusedAndARepeatGetsTheSameBooking) {
  SetLimits("default max-lease=1h");
  EXPECT_THAT(Book(-600, 3600).status().message(), Says("has passed"));
  EXPECT_THAT(Book(2e8, 60).status().message(), Says("five years"));
  EXPECT_THAT(Book(9, 9, {.wish = {.memory_bytes = kGigabyte}}).status().message(), Says("whole"));
  EXPECT_EQ(ErrorReason(Book(9, 3601).status()), "LEASE_TOO_LONG");
  EXPECT_EQ(ErrorReason(Book(9, 9, {.wish = {.count = 5}}).status()), "LEASE_IMPOSSIBLE");
  const Lease booking = Must(Book(9, 9, {.request_id = "r"}));
  Restart();
  EXPECT_EQ(Must(Book(9, 9, {.request_id = "r"})).id, booking.id);
  EXPECT_EQ(ErrorReason(Book(9, 8, {.request_id = "r"}).status()), "REQUEST_ID_REUSED");
  ASSERT_TRUE(database_->Query({"PRAGMA query_only = 1"}).ok());
  EXPECT_EQ(ErrorReason(Book(9, 9).status()), "STATE_NOT_STORED");
  EXPECT_EQ(leases().ListBookings().size(), 1);
}

TEST_F(BookingTest, ItMovesOffAGpuThatGoesOutOfService) {
  Must(Book(50, 60, {.wish = {.count = 3}}));
  ASSERT_TRUE(Drain("3", "fan").ok());
  Pass(2);
  Restart();
  EXPECT_EQ(leases().ListBookings()[0]->gpus, (Gpus{0, 2, 1}));
  truth_[2].fault = "lost";
  Pass(3);
  EXPECT_THAT(leases().ListBookings()[0]->cause, Says("GPU:2 is faulty: lost, and no other GPU"));
}

}  // namespace
}  // namespace gpuyard::server
