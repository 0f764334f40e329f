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

TEST(ModelTest, IsPublishedAndCalledByName) {
  const Server server;
  const Pool pool = server.Connect();
  EXPECT_EQ(Must(pool.Publish(TinyModel(), "tiny", {.device = "/gpu:1"})).version, 1);
  const Model named = Must(pool.NamedModel("tiny"));
  const Inputs inputs = {{"x", Filled({1, 2}, -1)}};
  const Result alone = Must(pool.Run(named.AsGraph(), inputs));
  EXPECT_THAT(Floats(alone.outputs.at("before")), ElementsAre(-3, 0));
  EXPECT_EQ(DeviceOf(alone, "model"), "/device:GPU:1");

  const PublishOptions options{.version = 5, .batching = Batching::kNever};
  EXPECT_EQ(Must(pool.Publish(TinyModel(ModelRun::kSplit), "tiny", options)).version, 5);
  const Graph around({{"out", named({Input("x", DType::kFloat32) * 2}).output(1) + 1}});
  EXPECT_THAT(Floats(Must(pool.Run(around, inputs)).outputs.at("out")), ElementsAre(-5, 1));
  EXPECT_EQ(Must(pool.NamedModels()).at(0).versions.at(1).batching, Batching::kNever);
  EXPECT_TRUE(Must(pool.UpdateModel("tiny", {.shared = true})).shared);
  EXPECT_EQ(Must(pool.Rollback("tiny")).version, 1);
  EXPECT_EQ(ErrorReason(pool.Publish(named, "copy").status()), "INVALID_REQUEST");
  EXPECT_TRUE(pool.RemoveModel("tiny:5").ok());
  EXPECT_EQ(ErrorReason(pool.NamedModel("tiny:5").status()), "MODEL_NAME_NOT_FOUND");
  EXPECT_TRUE(pool.RemoveModel("tiny").ok());
  EXPECT_EQ(ErrorReason(pool.Run(around, inputs).status()), "MODEL_NAME_NOT_FOUND");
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
