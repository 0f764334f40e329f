#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

TEST(DetachedTest, AJobOutlivesItsPoolAndItsServer) {
  Server server;
  const Tensor x = RandomBytes({DType::kUInt8, {3 << 20}});
  const Graph graph({{"same", Identity(Input("x", DType::kUInt8))}});
  const std::string id =
      Must(server.Connect().Submit(graph, {{"x", x}}, {.request_id = "once"})).id;
  server.Kill();
  server.Start();
  const Pool pool = server.Connect();
  EXPECT_EQ(Must(pool.Submit(graph, {{"x", x}}, {.request_id = "once"})).id, id);
  EXPECT_TRUE(Same(Must(pool.GetResult(id)).outputs.at("same"), x));
  EXPECT_EQ(Must(pool.GetJob(id)).state, "done");
  EXPECT_TRUE(pool.DeleteJob(id).ok());
  EXPECT_EQ(ErrorReason(pool.GetResult(id).status()), "JOB_NOT_FOUND");
}

TEST(DetachedTest, AWaitThatTimesOutLeavesTheJobAndCancelEndsIt) {
  const Server server;
  const Pool pool = server.Connect();
  const std::string id = Must(pool.Submit(EndlessGraph())).id;
  EXPECT_TRUE(absl::IsDeadlineExceeded(pool.GetResult(id, {.timeout = 50ms}).status()));
  EXPECT_TRUE(pool.CancelJob(id).ok());
  EXPECT_EQ(ErrorReason(pool.GetResult(id).status()), "JOB_CANCELLED");
}

TEST(NodesTest, JobsUseEveryNodeAndLeaveOneThatDies) {
  Server first;
  const Server second;
  const Pool pool = Must(Pool::Connect(first.address() + "," + second.address()));
  const PreparedGraph step = Must(pool.Prepare(Graph({{"y", Input("x", DType::kFloat32) + 1}})));
  const auto node_of_a_job = [&] {
    const Result result = Must(step.Run({{"x", Filled({1}, 1)}}));
    EXPECT_THAT(Floats(result.outputs.at("y")), ElementsAre(2));
    return result.task;
  };
  for (const int task : {0, 1}) EXPECT_TRUE(Eventually([&] { return node_of_a_job() == task; }));
  first.Kill();
  for (int job = 0; job < 4; ++job) EXPECT_EQ(node_of_a_job(), 1);
}

}  // namespace
}  // namespace gpuyard::test
