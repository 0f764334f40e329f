// Callers who each send one row to a model, and the next as soon as they have the answer. It prints
// the rows a second of all callers together, and the median and the 99th percentile in seconds.
//
//   batching_bench grpc ADDRESS FOLDER CALLERS SECONDS
//   batching_bench http HOST:PORT FOLDER CALLERS SECONDS
//
// The model is published as "mlp". The folder has its float32 inputs and outputs, x.bin and y.bin.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <httplib.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "common/status_macros.h"
#include "gpuyard/gpuyard.h"

namespace gpuyard {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kInputs = 768;
constexpr int64_t kOutputs = 10;
constexpr Seconds kWarmUp{0.3};

// Gives a row's outputs. Each thread makes its own.
using Caller = std::function<absl::StatusOr<std::vector<float>>(std::span<const float> row)>;

std::vector<float> ReadFloats(const std::filesystem::path& path) {
  std::vector<float> values(std::filesystem::file_size(path) / sizeof(float));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * 4);
  return values;
}

Caller NativeCaller(const PreparedGraph& graph) {
  return [graph](std::span<const float> row) -> absl::StatusOr<std::vector<float>> {
    const Tensor x = Tensor::Of<float>({1, kInputs}, {row.begin(), row.end()});
    ASSIGN_OR_RETURN(const Result result, graph.Run({{"x", x}}));
    const std::span<const float> y = result.outputs.at("y").values<float>();
    return std::vector<float>(y.begin(), y.end());
  };
}

// It uses the protocol's binary tensors, as Triton's clients do.
Caller HttpCaller(const std::string& address) {
  const auto client = std::make_shared<httplib::Client>("http://" + address);
  client->set_keep_alive(true);
  client->set_tcp_nodelay(true);
  const std::string json = absl::StrCat(
      R"({"parameters":{"binary_data_output":true},"inputs":[{"name":"x","datatype":"FP32","shape":[1,)",
      kInputs, R"(],"parameters":{"binary_data_size":)", 4 * kInputs, "}}]}");
  return [client, json](std::span<const float> row) -> absl::StatusOr<std::vector<float>> {
    const std::string_view bytes(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    const httplib::Result reply = client->Post(
        "/v2/models/mlp/infer", {{"Inference-Header-Content-Length", absl::StrCat(json.size())}},
        absl::StrCat(json, bytes), "application/octet-stream");
    if (!reply) return absl::UnavailableError(httplib::to_string(reply.error()));
    if (reply->status != 200 || reply->body.size() < 4 * kOutputs)
      return absl::UnknownError(reply->body);
    std::vector<float> y(kOutputs);
    std::memcpy(y.data(), reply->body.data() + reply->body.size() - 4 * kOutputs, 4 * kOutputs);
    return y;
  };
}

struct Load {
  std::vector<float> x;
  std::vector<float> y;
  Clock::time_point start;
  Clock::time_point end;

  absl::Status CallOnce(const Caller& caller, int64_t row) const {
    ASSIGN_OR_RETURN(const std::vector<float> got,
                     caller(std::span(x).subspan(row * kInputs, kInputs)));
    const auto close = [](float a, float b) { return std::abs(a - b) < 1e-3; };
    if (std::ranges::equal(got, std::span(y).subspan(row * kOutputs, kOutputs), close))
      return absl::OkStatus();
    return absl::InternalError("wrong answer");
  }

  // Gives the time of each call that ended between `start` and `end`.
  absl::StatusOr<std::vector<double>> Call(const Caller& caller, int64_t row) const {
    std::vector<double> seconds;
    for (Clock::time_point sent = Clock::now(); sent < end; ++row) {
      RETURN_IF_ERROR(CallOnce(caller, row % (std::ssize(y) / kOutputs)));
      const Clock::time_point now = Clock::now();
      if (now >= start && now < end) seconds.push_back(Seconds(now - sent).count());
      sent = now;
    }
    return seconds;
  }
};

absl::Status Measure(const std::function<Caller()>& make_caller,
                     const std::filesystem::path& folder, int callers, Seconds duration) {
  Load load{ReadFloats(folder / "x.bin"), ReadFloats(folder / "y.bin")};
  RETURN_IF_ERROR(load.CallOnce(make_caller(), 0));
  load.start = Clock::now() + std::chrono::duration_cast<Clock::duration>(kWarmUp);
  load.end = load.start + std::chrono::duration_cast<Clock::duration>(duration);
  std::vector<absl::StatusOr<std::vector<double>>> results(callers);
  {
    std::vector<std::jthread> threads;
    threads.reserve(callers);
    for (int i = 0; i < callers; ++i) {
      threads.emplace_back([&, i] { results[i] = load.Call(make_caller(), i); });
    }
  }
  std::vector<double> seconds;
  for (const auto& result : results) {
    RETURN_IF_ERROR(result.status());
    seconds.insert(seconds.end(), result->begin(), result->end());
  }
  if (seconds.empty()) return absl::DeadlineExceededError("no call ended in that time");
  std::ranges::sort(seconds);
  std::cout << static_cast<double>(seconds.size()) / duration.count() << ' '
            << seconds[seconds.size() / 2] << ' ' << seconds[seconds.size() * 99 / 100] << '\n';
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& words) {
  int callers = 0;
  double seconds = 0;
  if (words.size() != 5 || !absl::SimpleAtoi(words[3], &callers) ||
      !absl::SimpleAtod(words[4], &seconds)) {
    return absl::InvalidArgumentError(
        "usage: batching_bench grpc|http ADDRESS FOLDER CALLERS SECONDS");
  }
  const std::filesystem::path folder = words[2];
  if (words[0] == "http") {
    return Measure([&] { return HttpCaller(words[1]); }, folder, callers, Seconds(seconds));
  }
  ASSIGN_OR_RETURN(const Pool pool, Pool::Connect(words[1]));
  ASSIGN_OR_RETURN(const Model model, pool.NamedModel("mlp"));
  ASSIGN_OR_RETURN(const PreparedGraph graph, pool.Prepare(model.AsGraph()));
  return Measure([&] { return NativeCaller(graph); }, folder, callers, Seconds(seconds));
}

}  // namespace
}  // namespace gpuyard

int main(int argc, char** argv) {
  const absl::Status status = gpuyard::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
