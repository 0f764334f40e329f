// A job that may run in a batch, and what it must have in common with the others there.
#pragma once

#include "server/jobs/fair_queue.h"
#include "server/service/job_service.h"
#include "server/serving/batching/batch_costs.h"
#include "server/serving/catalog.h"
#include "server/serving/rows/analysis.h"

namespace gpuyard::server {

// The inputs of a batch are copied together on the executor, so they must stay this small.
inline constexpr int64_t kMaxBatchBytes = int64_t{16} << 20;

struct ModelCall;
using CallRef = std::shared_ptr<ModelCall>;

// The calls of one model whose inputs differ in nothing but their rows.
struct ShapeGroup {
  FairQueue<CallRef> waiting{std::chrono::seconds(1)};
  int64_t waiting_count = 0;
  bool analysing = false;
  std::optional<RowAnswer> answer;
  bool batchable = false;  // Once there is an answer.
  BatchCosts costs;
  bool pads = true;

  bool refused() const { return answer.has_value() && !batchable; }
};

struct ModelCall {
  struct Input {
    bool has_rows = false;
    std::string_view bytes;
    BlockRef segment;  // If the bytes are in one.
  };

  uint64_t id = 0;
  JobRequest request;
  std::shared_ptr<JobObserver> observer;  // Null once the call has ended.
  std::optional<LoneCall> named;
  Clock::time_point arrival;
  Clock::time_point deadline = Clock::time_point::max();
  int64_t rows = 0;
  int64_t row_bytes = 0;      // Of all its inputs, for one row.
  std::vector<Input> inputs;  // For each feed.
  std::shared_ptr<ShapeGroup> group;
  bool waiting = false;    // It is in its group's queue.
  double gpu_seconds = 0;  // Its share of the batches that it was in.
};

// The size of the first axis that the job's inputs leave open. It is empty if there is none, or if
// they disagree.
std::optional<int64_t> CountRows(const JobRequest& request, const std::optional<LoneCall>& named);

// Fills in the call's rows and inputs. Returns false if the job asks for something that a batch
// cannot give, or if its inputs are large or not yet at hand.
bool ReadCall(ModelCall& call);

// Equal for calls of the same model with the same graph and options, whoever makes them.
std::string QueueKey(const ModelCall& call);
// Among those, equal for the calls of one ShapeGroup.
std::string GroupKey(const ModelCall& call);

// All but the models.
RowQuestion QuestionAbout(const ModelCall& call);

}  // namespace gpuyard::server
