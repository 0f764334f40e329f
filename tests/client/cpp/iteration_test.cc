#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

// The outputs' names differ from their nodes', so each option must be translated.
Graph Counter(int64_t limit) {
  const Node next = Add(Input("count", DType::kInt64, Shape{}), 1, "a");
  return {{"next", next}, {"done", GreaterOrEqual(next, limit, "b")}};
}

Inputs CountFrom(int64_t count) { return {{"count", Tensor::Of<int64_t>({}, {count})}}; }

TEST(Iteration, CarriesAnOutputUntilItIsDone) {
  const Pool pool = SharedServer().Connect();
  EXPECT_EQ(Must(pool.Run(Counter(25), CountFrom(0))).iterations, 1);
  RunOptions options{
      .repeat = 20, .carry = {{"next", "count"}}, .until = "done", .keep = {{"next"}}};
  const Result first = Must(pool.Run(Counter(25), CountFrom(0), options));
  EXPECT_EQ(first.iterations, 20);
  options.keep.clear();
  const Result second =
      Must(Must(pool.Prepare(Counter(25))).Run({{"count", first.kept.at("next")}}, options));
  EXPECT_EQ(second.iterations, 5);
  EXPECT_EQ(second.outputs.at("next").values<int64_t>()[0], 25);
}

TEST(Iteration, ReportsScalarsAndCanBeStopped) {
  const Pool pool = SharedServer().Connect();
  std::stop_source stop;
  Progress last;
  const auto watch = [&](const Progress& progress) {
    last = progress;
    if (progress.iterations > 0) stop.request_stop();
  };
  const RunOptions options{.repeat = INT32_MAX,
                           .carry = {{"next", "count"}},
                           .stop = stop.get_token(),
                           .on_progress = watch};
  EXPECT_TRUE(absl::IsCancelled(pool.Run(Counter(0), CountFrom(0), options).status()));
  EXPECT_EQ(last.scalars.at("next").values<int64_t>()[0], last.iterations);
  EXPECT_TRUE(last.scalars.at("done").values<bool>()[0]);
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool); }));
}

TEST(Iteration, ABadLoopIsRefused) {
  const auto refusal = [pool = SharedServer().Connect()](const RunOptions& options) {
    const absl::Status error = pool.Run(Counter(5), CountFrom(0), options).status();
    return std::string(absl::IsInvalidArgument(error) ? error.message() : "");
  };
  EXPECT_THAT(refusal({.until = "done"}), HasSubstr("need repeat"));
  EXPECT_THAT(refusal({.repeat = 0}), HasSubstr("repeat"));
  EXPECT_THAT(refusal({.repeat = 2, .carry = {{"count", "next"}}}), HasSubstr("cannot carry"));
  EXPECT_THAT(refusal({.repeat = 2, .carry = {{"next", "cuont"}}}), HasSubstr("cuont"));
  EXPECT_THAT(refusal({.repeat = 2, .until = "over"}), HasSubstr("next, done"));
}

}  // namespace
}  // namespace gpuyard::test
