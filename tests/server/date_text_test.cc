#include "common/date_text.h"

#include <gmock/gmock.h>

namespace gpuyard {
namespace {

// It is Wednesday 3 March 2027, 10:30:20, in Berlin, whose clocks change on 28 March and 31
// October.
std::string ReadInBerlin(const std::string& text,
                         TimeDirection direction = TimeDirection::kFuture) {
  absl::TimeZone berlin;
  EXPECT_TRUE(absl::LoadTimeZone("Europe/Berlin", &berlin));
  const absl::Time now = absl::FromCivil(absl::CivilSecond(2027, 3, 3, 10, 30, 20), berlin);
  const absl::StatusOr<TypedTime> read = ParseDateTime(text, direction, now, berlin);
  if (!read.ok()) return std::string(read.status().message());
  return DateTimeText(read->time, berlin) + (read->day_end ? ", all day" : "");
}

TEST(DateText, ReadsTimesAsPeopleTypeThem) {
  for (const char* text :
       {"2027-03-05 14:00", "2027-03-05T14:00:00", "2027-03-05t13:00:00.250Z", "2027/3/5 2pm",
        "2027-03-05T15:00:00+02:00", "2027-03-05 08:00 -0500", "2027-03-05 13:00 UTC",
        "2027-03-05 14:00 CET", "friday 14:00", "Fri 2 PM", "2:00p.m. on Friday", "fri at 14:00",
        "5 March 14:00", "March 5th, 2027 at 2pm", "5-Mar-2027 14:00",
        "Fri, 5 Mar 2027 14:00:00 +0100", "Fri Mar  5 14:00:00 CET 2027", " 20270305\u00a014:00\r",
        "@1804251600"}) {
    EXPECT_EQ(ReadInBerlin(text), "2027-03-05 14:00 CET") << text;
  }
  for (const auto& [text, time] : std::vector<std::pair<std::string, std::string>>{
           {"now", "2027-03-03 10:30:20 CET"},
           {"+2h", "2027-03-03 12:30:20 CET"},
           {"now+90min", "2027-03-03 12:00:20 CET"},
           {"in 1h 30m", "2027-03-03 12:00:20 CET"},
           {"2d ago", "2027-03-01 10:30:20 CET"},
           {"10:30", "2027-03-03 10:30 CET"},
           {"9:00", "2027-03-04 09:00 CET"},
           {"12am", "2027-03-04 00:00 CET"},
           {"midnight", "2027-03-04 00:00 CET"},
           {"Tomorrow noon", "2027-03-04 12:00 CET"},
           {"today 24:00", "2027-03-04 00:00 CET"},
           {"wed 9am", "2027-03-10 09:00 CET"},
           {"March 5", "2027-03-05 00:00 CET, all day"},
           {"1 Feb", "2028-02-01 00:00 CET, all day"},
           {"13.4.2027 9:00", "2027-04-13 09:00 CEST"},
           {"4/13/2027 9:00", "2027-04-13 09:00 CEST"},
           {"2027-10-31 02:30 CEST", "2027-10-31 02:30 CEST"},
           {"2027-10-31 02:30+01:00", "2027-10-31 02:30 CET"}}) {
    EXPECT_EQ(ReadInBerlin(text), time) << text;
  }
  EXPECT_EQ(ReadInBerlin("friday", TimeDirection::kPast), "2027-02-26 00:00 CET, all day");
  EXPECT_EQ(ReadInBerlin("1 Dec", TimeDirection::kPast), "2026-12-01 00:00 CET, all day");
}

TEST(DateText, RefusesWhatIsAmbiguousOrImpossible) {
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"04/05/2027 9:00", "could mean 2027-05-04 or 2027-04-05"},
           {"next friday 9:00", "could mean 2027-03-05 or 2027-03-12"},
           {"friday midnight", R"("friday 00:00" or "friday 24:00")"},
           {"9", "as in 9:00"},
           {"tomorrow 9", "as in 9:00"},
           {"9.30", "could mean"},
           {"2027-10-31 02:30", "02:30+02:00 or 2027-10-31 02:30+01:00"},
           {"2027-03-28 02:30", "does not exist"},
           {"2027-02-30", "is not a day"},
           {"monday 2027-03-05", "is a friday"},
           {"25:00", "an hour that no day has"},
           {"13pm", "an hour that no day has"},
           {"9:61", "more than 59"},
           {"14:00 EST", "is not a date"},
           {"2h", "is not a date"},
           {"", "is not a date"},
           {std::string(5000, '1'), "is not a date"}}) {
    EXPECT_THAT(ReadInBerlin(text), testing::HasSubstr(words)) << text;
  }
}

}  // namespace
}  // namespace gpuyard
