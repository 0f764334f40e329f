// Models that a server stores under a name, for any program to call without their files.
//
//   pool.Publish(*net, "classifier", {.shared = true});
//
//   absl::StatusOr<Model> classifier = pool.NamedModel("classifier");
//   if (!classifier.ok()) return classifier.status();
//   pool.Run(classifier->AsGraph(), {{"x", batch}});
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "gpuyard/call_options.h"
#include "gpuyard/model.h"

namespace gpuyard {

// Whether the server may run waiting calls of a model as one batch.
enum class Batching : uint8_t {
  kAuto,    // If the model's graph shows that its rows are independent.
  kAlways,  // You vouch that they are, along the first axis of every input and output.
  kNever,
};

struct PublishOptions {
  // These three stay as they are if unset.
  std::optional<bool> shared = {};         // Every user may call it.
  std::optional<bool> keep_loaded = {};    // It loads when the server starts, and is not evicted.
  std::optional<std::string> device = {};  // The hint for calls that give none.
  int64_t version = 0;                     // Above all earlier ones, or 0 for the next.
  Batching batching = Batching::kAuto;
  int64_t max_batch_size = 0;  // In rows, or 0 for no limit.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

// Whatever is unset stays as it is.
struct UpdateModelOptions {
  std::optional<bool> shared = {};
  std::optional<bool> keep_loaded = {};
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

struct ModelVersion {
  int64_t version = 0;
  std::chrono::system_clock::time_point publish_time;
  int64_t size_bytes = 0;
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  std::string device;
  Batching batching = Batching::kAuto;
  int64_t max_batch_size = 0;
  std::vector<std::string> replicas;          // The devices on which it is ready to run.
  std::vector<std::string> ignored_settings;  // Those of its config.pbtxt that have no effect.
  // Since the server started. A batch of several calls is one execution.
  int64_t calls = 0;
  int64_t failures = 0;
  int64_t executions = 0;
  bool batched = false;  // Whether its waiting calls run as one batch.
  std::string batching_reason;
};

struct NamedModelInfo {
  std::string name;
  std::string owner;
  bool shared = false;
  bool keep_loaded = false;
  int64_t version = 0;  // The current one, or 0 if none can be served.
  std::vector<ModelVersion> versions;
  std::vector<std::string> problems;  // Why versions are not served.
};

}  // namespace gpuyard
