#pragma once

#include <atomic>

#include "server/models/model_names.h"
#include "server/service/model_upload.h"
#include "server/serving/model_stats.h"
#include "server/serving/rows/analysis.h"

namespace gpuyard::server {

// Owns the models of --model-repository. No user has this name.
inline constexpr std::string_view kRepositoryOwner = "(repository)";

// What the publisher has said about running several calls as one.
enum class Batching : uint8_t {
  kAuto,    // Only if the model's graph shows that its rows are independent.
  kAlways,  // The publisher vouches that they are, along the first axis of every input and output.
  kNever,
};

// Brings one of a version's ONNX models into the model store, under that owner. Call it from the
// executor's actions, where it also answers.
using ModelReader = std::function<void(const std::string& owner, OnModel on_model)>;

// One version of a named model. Any thread may read it. A version that has been removed can still
// be run, and keeps its files, for as long as anything holds it.
struct ServedModel {
  // Never the same for two versions, even if they have the same name and number.
  std::string id;
  std::string name;
  int64_t version = 0;
  std::string owner;
  WallTime publish_time;
  int64_t size_bytes = 0;

  // A port that holds strings has the dtype "string".
  std::vector<OnnxPort> inputs;
  std::vector<OnnxPort> outputs;
  // The hint for calls that give none. It is applied for them, so leave a job's own hint empty.
  std::string device;
  Batching batching = Batching::kAuto;
  int64_t max_batch_size = 0;        // The most rows to put together, or 0 for no limit.
  std::vector<std::string> ignored;  // The settings of its config.pbtxt that have no effect.

  // One call of it. Feed i is input i, and output i is output i. To run this very version, submit
  // this graph with the request's `served` set.
  std::shared_ptr<const Graph> graph;
  // What such a call stands for, with the same feeds and outputs. In a Model node, the attribute
  // "model" is a place in `readers`. ModelLoader::Fetch gives the models themselves.
  std::shared_ptr<const Graph> body;
  std::vector<ModelReader> readers;

  // A digest of its ports, by which a client can tell that a later version takes the same calls.
  std::string signature;
  int64_t graph_bytes = 0;  // Roughly the memory that its two graphs take.
  bool dynamically_quantized = false;
  // What the analysis of its rows finds for a typical call. It serves only for descriptions.
  RowProof row_proof = RowProof::kUnproven;
  std::string row_reason;

  // Only these two change. Use `stats` only from the executor's actions.
  std::shared_ptr<ModelStats> stats = std::make_shared<ModelStats>();
  std::shared_ptr<const std::atomic<bool>> sharing;

  bool shared() const { return sharing != nullptr && *sharing; }
};

// For one of a body's Model nodes.
inline size_t ReaderOfCall(const Node& call) {
  return std::stoul(std::get<std::string>(call.attributes.find("model")->second.value));
}

using ServedRef = std::shared_ptr<const ServedModel>;

}  // namespace gpuyard::server
