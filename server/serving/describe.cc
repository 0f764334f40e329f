#include "server/serving/describe.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

constexpr std::array<std::string_view, 3> kBatchingNames = {"auto", "always", "never"};

template <const auto& kBounds>
void WriteHistogram(const Histogram<kBounds>& histogram, v1::Histogram& message) {
  message.mutable_bounds()->Assign(kBounds.begin(), kBounds.end());
  message.mutable_counts()->Assign(histogram.counts.begin(), histogram.counts.end());
  message.set_sum(histogram.sum);
}

void WriteStats(const ModelStats& stats, v1::ModelStats& message) {
  message.set_calls(stats.calls);
  message.set_failures(stats.failures);
  message.set_rows(stats.rows);
  message.set_executions(stats.executions);
  message.set_queue_seconds(stats.queue_seconds);
  message.set_compute_seconds(stats.compute_seconds);
  WriteHistogram(stats.batch_rows, *message.mutable_batch_rows());
  WriteHistogram(stats.latency_seconds, *message.mutable_latency_seconds());
  if (stats.last_call.has_value())
    *message.mutable_last_call_time() = ToTimestamp(*stats.last_call);
}

}  // namespace

void WritePorts(std::span<const OnnxPort> ports, PortMessages& messages) {
  for (const OnnxPort& port : ports) {
    v1::ModelPort& message = *messages.Add();
    message.set_name(port.name);
    message.set_dtype(port.dtype);
    message.set_any_shape(!port.shape.has_value());
    if (!port.shape.has_value()) continue;
    message.mutable_shape()->Add(port.shape->begin(), port.shape->end());
    message.mutable_symbols()->Add(port.symbols.begin(), port.symbols.end());
  }
}

std::vector<OnnxPort> ReadPorts(const PortMessages& messages) {
  std::vector<OnnxPort> ports;
  for (const v1::ModelPort& message : messages) {
    OnnxPort& port = ports.emplace_back(message.name(), message.dtype());
    if (!message.any_shape()) port.shape.emplace(message.shape().begin(), message.shape().end());
    port.symbols.assign(message.symbols().begin(), message.symbols().end());
  }
  return ports;
}

absl::StatusOr<Batching> ParseBatching(std::string_view text) {
  const auto* const found = std::ranges::find(kBatchingNames, text.empty() ? "auto" : text);
  if (found != kBatchingNames.end()) return static_cast<Batching>(found - kBatchingNames.begin());
  return InvalidArgument("INVALID_REQUEST", absl::StrCat("batching is ", Quote(text),
                                                         R"(; use "auto", "always" or "never")"));
}

void WriteVersion(const ServedModel& version, v1::ModelVersion& message) {
  message.set_version(version.version);
  *message.mutable_publish_time() = ToTimestamp(version.publish_time);
  message.set_size_bytes(version.size_bytes);
  WritePorts(version.inputs, *message.mutable_inputs());
  WritePorts(version.outputs, *message.mutable_outputs());
  message.set_device(version.device);
  message.set_batching(kBatchingNames[static_cast<size_t>(version.batching)]);
  message.set_max_batch_size(version.max_batch_size);
  message.mutable_ignored_settings()->Add(version.ignored.begin(), version.ignored.end());
  message.set_dynamically_quantized(version.dynamically_quantized);
}

v1::NamedModel DescribeNamedModel(const NamedModel& model, const ModelLoader& loader,
                                  const Machine& machine) {
  v1::NamedModel message;
  message.set_name(model.name);
  message.set_owner(model.owner);
  message.set_shared(model.shared);
  message.set_keep_loaded(model.keep_loaded);
  message.set_current_version(model.current);
  for (const auto& [number, version] : model.versions) {
    v1::ModelVersion& entry = *message.add_versions();
    WriteVersion(*version, entry);
    for (const int32_t device : loader.DevicesOf(*version)) {
      entry.add_replicas(machine.devices[device].name);
    }
    WriteStats(*version->stats, *entry.mutable_stats());
  }
  for (const auto& [number, problem] : model.problems) {
    message.add_problems(number == 0 ? problem : absl::StrCat("version ", number, ": ", problem));
  }
  return message;
}

}  // namespace gpuyard::server
