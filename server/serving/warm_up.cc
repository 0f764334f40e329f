#include "server/serving/warm_up.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>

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

class WarmUpCall final : public JobObserver, public std::enable_shared_from_this<WarmUpCall> {
 public:
  WarmUpCall(Executor& executor, JobService& jobs, ServedRef model, Caller caller, Done done)
      : executor_(executor),
        jobs_(jobs),
        whole_(std::move(model)),
        caller_(std::move(caller)),
        done_(std::move(done)) {}

  void Call(const ServedRef& model) {
    if (cancelled_) return End(absl::CancelledError());
    JobRequest request{.caller = caller_, .graph = model->graph, .served = model};
    int64_t most_bytes = 1;
    for (const OnnxPort& port : model->inputs) {
      const TensorType type = TypeWithSize(port, 1);
      if (const absl::Status valid = ValidateType(type); !valid.ok()) return End(valid);
      most_bytes = std::max(most_bytes, ByteSize(type));
      request.inputs.emplace_back(JobInput{type});
    }
    // Pages that are only read take no memory.
    zeros_.reset(static_cast<char*>(std::calloc(most_bytes, 1)));
    if (zeros_ == nullptr) {
      return End(MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                           "the model's inputs are larger than the server's memory"));
    }
    for (std::optional<JobInput>& input : request.inputs) {
      input->content = JobInput::Inline{{zeros_.get(), static_cast<size_t>(ByteSize(input->type))}};
    }
    job_ = jobs_.NewId();
    jobs_.Submit(job_, std::move(request), {.timeout = kLongestWarmUp}, shared_from_this());
  }

  void Cancel() {
    cancelled_ = true;
    jobs_.Cancel(job_, absl::CancelledError());
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    executor_.Post([self = shared_from_this(), status = result.status()] { self->GoOn(status); });
  }

  void End(const absl::Status& status) {
    executor_.Post([done = std::move(done_), status] { done(status); });
  }

  // The models inside a graph, for when the graph refuses zeros before it has reached them.
  std::vector<ServedRef> parts;

 private:
  void GoOn(const absl::Status& status) {
    if (cancelled_) return End(absl::CancelledError());
    const bool was_whole = !std::exchange(tried_whole_, true);
    const auto is_fixed = [](const OnnxPort& port) {
      return port.shape.has_value() && std::ranges::count(*port.shape, kUnknownSize) == 0;
    };
    // Shapes that the model itself has fixed were not made up.
    const bool wrong_shapes = was_whole && ErrorReason(status) == "SHAPE_MISMATCH" &&
                              std::ranges::all_of(whole_->inputs, is_fixed) &&
                              std::ranges::none_of(whole_->body->feeds, &Feed::decides_shape);
    if (wrong_shapes || (!status.ok() && !BlamesInputs(status))) return End(status);
    if ((was_whole && status.ok()) || parts.empty()) return End(absl::OkStatus());
    const ServedRef next = std::move(parts.back());
    parts.pop_back();
    Call(next);
  }

  Executor& executor_;
  JobService& jobs_;
  const ServedRef whole_;
  const Caller caller_;
  Done done_;
  std::unique_ptr<char, decltype(&std::free)> zeros_{nullptr, std::free};
  uint64_t job_ = 0;
  bool tried_whole_ = false;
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

bool BlamesInputs(const absl::Status& status) {
  static constexpr std::array<std::string_view, 6> kReasons = {
      "MODEL_FAILED",     "SHAPE_MISMATCH",     "SHAPE_NOT_STATIC",
      "DIVISION_BY_ZERO", "INDEX_OUT_OF_RANGE", "INVALID_GRAPH"};
  return std::ranges::count(kReasons, ErrorReason(status)) > 0;
}

void WarmUp(ModelLoader& loader, const ServedRef& model, const Caller& caller, Done done,
            std::function<void()>* cancel) {
  const auto call = std::make_shared<WarmUpCall>(loader.executor(), loader.jobs(), model, caller,
                                                 std::move(done));
  if (cancel != nullptr) {
    *cancel = [weak = std::weak_ptr(call)] {
      if (const auto held = weak.lock()) held->Cancel();
    };
  }
  loader.Fetch(model, [call, model](const absl::StatusOr<std::vector<ModelRef>>& models) {
    if (!models.ok()) return call->End(models.status());
    for (size_t i = 0; i < models->size() && !IsOneModelCall(*model->body); ++i) {
      const absl::StatusOr<ServedRef> part = PartOf(*model, i, *(*models)[i]);
      if (!part.ok()) return call->End(part.status());
      call->parts.push_back(*part);
    }
    call->Call(model);
  });
}

}  // namespace gpuyard::server
