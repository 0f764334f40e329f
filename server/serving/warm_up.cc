#include "server/serving/warm_up.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/graph/attributes.h"
#include "server/serving/expansion.h"
#include "server/serving/served_graphs.h"

namespace gpuyard::server {
namespace {

// A model may take this long to get a device and to load. Nobody waits for some warm-ups.
constexpr std::chrono::minutes kLongestWarmUp{30};

// A version that is only the body's model number `call`. It has the same id in the model store.
absl::StatusOr<ServedRef> PartOf(const ServedModel& whole, size_t call, const Model& model) {
  const Node& node = whole.body->nodes[whole.body->model_calls[call]];
  const Attributes attributes(node.attributes, node.op->attributes);
  auto part = std::make_shared<ServedModel>(whole);
  part->outputs.clear();
  if (node.hint != kNone) part->device = whole.body->hints[node.hint].text;
  ASSIGN_OR_RETURN(GraphDefinition body, BodyOfModel(model.content->inputs, model.content->outputs,
                                                     attributes.Text("run"), *part));
  body.nodes.back().attributes["model"] = {attributes.Text("model")};
  ASSIGN_OR_RETURN(part->body, CheckGraph(std::move(body), ""));
  RETURN_IF_ERROR(AddCallGraph(*part));
  auto graph = std::make_shared<Graph>(*part->graph);
  absl::StrAppend(&graph->id, ":", call);
  part->graph = std::move(graph);
  return part;
}

// Whether a call may have failed only because its inputs were made up.
bool BlamesInputs(const absl::Status& status) {
  static constexpr std::array<std::string_view, 6> kReasons = {
      "MODEL_FAILED",     "SHAPE_MISMATCH",     "SHAPE_NOT_STATIC",
      "DIVISION_BY_ZERO", "INDEX_OUT_OF_RANGE", "INVALID_GRAPH"};
  return std::ranges::count(kReasons, ErrorReason(status)) > 0;
}

struct WarmUpTrial {
  ServedRef model;
  std::vector<TensorType> types;
};

// The smallest inputs come first. A network for images or sequences may need larger ones.
std::deque<WarmUpTrial> TrialsOf(const ServedRef& model) {
  constexpr std::array<std::pair<int64_t, int64_t>, 3> kRowsAndSizes = {{{1, 1}, {8, 8}, {1, 224}}};
  constexpr int64_t kMostGuessedBytes = 16 << 20;
  const auto is_large = [](const TensorType& type) {
    return !ValidateType(type).ok() || ByteSize(type) > kMostGuessedBytes;
  };
  std::deque<WarmUpTrial> trials;
  for (const auto& [rows, size] : kRowsAndSizes) {
    std::vector<TensorType> types;
    for (OnnxPort port : model->inputs) {
      if (port.shape.has_value() && port.shape->size() > 1 && port.shape->front() == kUnknownSize) {
        port.shape->front() = rows;
      }
      types.push_back(TypeWithSize(port, size));
    }
    if (trials.empty() || (std::ranges::count(trials, types, &WarmUpTrial::types) == 0 &&
                           std::ranges::none_of(types, is_large))) {
      trials.push_back({model, std::move(types)});
    }
  }
  return trials;
}

class WarmUpCall final : public JobObserver, public std::enable_shared_from_this<WarmUpCall> {
 public:
  WarmUpCall(ModelLoader& loader, const WarmUpOptions& options, Done done)
      : executor_(loader.executor()),
        jobs_(loader.jobs()),
        caller_(options.caller),
        deadline_(options.deadline.value_or(executor_.Now() + kLongestWarmUp)),
        done_(std::move(done)) {}

  void Begin(const ServedRef& model, const absl::StatusOr<std::vector<ModelRef>>& called) {
    if (!called.ok()) return End(called.status());
    for (size_t i = 0; i < called->size() && !IsOneModelCall(*model->body); ++i) {
      const absl::StatusOr<ServedRef> part = PartOf(*model, i, *(*called)[i]);
      if (!part.ok()) return End(part.status());
      parts_.push_back(*part);
    }
    whole_ = model;
    trials_ = TrialsOf(model);
    CallNext();
  }

  void Cancel() {
    cancelled_ = true;
    jobs_.Cancel(job_, absl::CancelledError());
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    executor_.Post([self = shared_from_this(), status = result.status()] { self->GoOn(status); });
  }

 private:
  void CallNext() {
    if (cancelled_) return End(absl::CancelledError());
    const auto& [model, types] = trials_.front();
    int64_t most_bytes = 1;
    for (const TensorType& type : types) {
      if (const absl::Status valid = ValidateType(type); !valid.ok()) return End(valid);
      most_bytes = std::max(most_bytes, ByteSize(type));
    }
    // Pages that are only read take no memory.
    zeros_.reset(static_cast<char*>(std::calloc(most_bytes, 1)));
    if (zeros_ == nullptr) {
      return End(MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                           "the model's inputs are larger than the server's memory"));
    }
    JobRequest request{.caller = caller_, .graph = model->graph, .served = model};
    for (const TensorType& type : types) {
      const std::string_view bytes(zeros_.get(), ByteSize(type));
      request.inputs.emplace_back(JobInput{type, JobInput::Inline{bytes, false}});
    }
    job_ = jobs_.NewId();
    jobs_.Submit(job_, std::move(request), {.timeout = deadline_ - executor_.Now()},
                 shared_from_this());
  }

  void GoOn(const absl::Status& status) {
    // Larger inputs are only a guess, so a lack of memory for them says nothing of the model.
    const bool is_excused =
        BlamesInputs(status) || (guessing_ && absl::IsResourceExhausted(status));
    if (!status.ok() && !is_excused) return End(WithContext(status, "loading it failed"));
    if (status.ok() && trials_.front().model == whole_) return End(status);
    trials_.pop_front();
    guessing_ = !status.ok() && !trials_.empty();
    if (!guessing_) {
      if (parts_.empty()) return End(absl::OkStatus());
      trials_ = TrialsOf(parts_.back());
      parts_.pop_back();
    }
    CallNext();
  }

  void End(const absl::Status& status) {
    trials_.clear();
    whole_ = nullptr;
    executor_.Post([done = std::move(done_), status] { done(status); });
  }

  Executor& executor_;
  JobService& jobs_;
  const Caller caller_;
  const Clock::time_point deadline_;
  Done done_;
  ServedRef whole_;
  // The models inside a graph, for when the graph refuses zeros before it has reached them.
  std::vector<ServedRef> parts_;
  std::deque<WarmUpTrial> trials_;  // Of the whole, or of one part. The first is running.
  std::unique_ptr<char, decltype(&std::free)> zeros_{nullptr, std::free};
  uint64_t job_ = 0;
  bool guessing_ = false;
  bool cancelled_ = false;
};

}  // namespace

TensorType TypeWithSize(const OnnxPort& port, int64_t open_size) {
  TensorType type{ParseDType(port.dtype).value_or(DType::kUInt8),
                  port.shape.value_or(Shape{kUnknownSize})};
  std::ranges::replace(type.shape, kUnknownSize, open_size);
  if (port.dtype == "string") type.shape.push_back(1);
  return type;
}

void WarmUp(ModelLoader& loader, const ServedRef& model, const WarmUpOptions& options, Done done) {
  const auto call = std::make_shared<WarmUpCall>(loader, options, std::move(done));
  if (options.cancel != nullptr) {
    *options.cancel = [weak = std::weak_ptr(call)] {
      if (const auto held = weak.lock()) held->Cancel();
    };
  }
  loader.Fetch(model, [call, model](const auto& called) { call->Begin(model, called); });
}

}  // namespace gpuyard::server
