#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

Model TinyModel(ModelRun run = ModelRun::kAuto) {
  return Must(Model::FromFile(GPUYARD_EXAMPLES "/tiny_model.onnx", run));
}

TEST(ModelTest, RunsBothWaysByItselfAndInsideAGraph) {
  const Server server;
  const Pool pool = server.Connect();
  const Inputs inputs = {{"x", Filled({1, 2}, -1)}};
  for (const ModelRun run : {ModelRun::kWhole, ModelRun::kSplit}) {
    const Model model = TinyModel(run);
    const Result alone = Must(pool.Run(model.AsGraph(), inputs, {.default_device = "/gpu:1"}));
    EXPECT_THAT(Floats(alone.outputs.at("before")), ElementsAre(-3, 0));
    EXPECT_EQ(DeviceOf(alone, "model"), "/device:GPU:1");

    const Node before = model({Input("x", DType::kFloat32) * 2}).output(1);
    const PreparedGraph step = Must(pool.Prepare(Graph({{"out", before + 1}})));
    EXPECT_TRUE(pool.Unload(model.id()).ok());
    EXPECT_THAT(Floats(Must(step.Run(inputs)).outputs.at("out")), ElementsAre(-5, 1));
  }
}

TEST(ModelTest, IsLoadedListedAndUnloaded) {
  const Pool pool = SharedServer().Connect();
  const Model model = TinyModel();
  EXPECT_TRUE(Must(pool.Load(model, {.keep_loaded = true})).keep_loaded);
  EXPECT_TRUE(Must(pool.Load(model)).keep_loaded);
  EXPECT_FALSE(Must(pool.Load(model, {.keep_loaded = false})).keep_loaded);
  EXPECT_EQ(Must(pool.Models()).at(0).id, model.id());
  EXPECT_TRUE(pool.Unload(model.id()).ok());
  EXPECT_THAT(Must(pool.Models()), IsEmpty());
}

TEST(ModelTest, BadFilesAndCallsAreErrors) {
  const TempFolder folder;
  EXPECT_THAT(Model::FromFile(folder / "absent.onnx").status().message(), HasSubstr("absent.onnx"));
  EXPECT_EQ(ErrorReason(Model::FromFile(folder.Write("m.onnx", "<html>")).status()),
            "INVALID_MODEL");
  EXPECT_FALSE(SharedServer().Connect().Run(Graph({{"y", TinyModel()({})}})).ok());
}

}  // namespace
}  // namespace gpuyard::test
