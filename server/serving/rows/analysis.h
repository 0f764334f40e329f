// Finds out whether calls of a graph can be joined along their inputs' first axis, run once, and
// cut apart again with the results that they would have had alone. It follows that axis through
// each op, and into the models that the graph calls. What it does not know, it leaves unproven.
#pragma once

#include <span>

#include "server/graph/graph.h"
#include "server/models/model.h"

namespace gpuyard::server {

// From best to worst.
enum class RowProof : uint8_t {
  kIndependent,
  kUnproven,    // The publisher's word can settle it.
  kImpossible,  // Rows mix, or the model has no axis for them.
};

struct RowInput {
  TensorType type;
  bool has_rows = false;  // Its first size is then ignored.
  std::string bytes;      // Of one without rows, which is the same in every call.
};

struct RowQuestion {
  std::shared_ptr<const Graph> graph;
  std::vector<std::shared_ptr<const ModelContent>> models;  // For each of the graph's calls.
  std::vector<std::optional<RowInput>> inputs;              // For each of its feeds.
  std::vector<int32_t> outputs;                             // Those that matter.
};

struct RowAnswer {
  RowProof proof = RowProof::kIndependent;
  std::string reason;  // Unless they are independent. It starts in lower case.
  // For each output that matters: how many entries of its first axis belong to one row, or 0 if all
  // calls get the whole of it.
  std::vector<int64_t> entries_per_row;
  // For one row: the elements of the largest tensor, and of all outputs together.
  double most_elements = 0;
  double output_elements = 0;
};

// Whether a feed's first axis can take any number of rows.
inline bool TakesRows(const Feed& feed) {
  return !feed.shape.has_value() || (!feed.shape->empty() && feed.shape->front() == kUnknownSize);
}

// It looks at a bounded number of nodes. Any thread may call it.
RowAnswer AnalyzeRows(const RowQuestion& question);

// These two are for a model's description. They make up the sizes that its inputs leave open, and
// so a call with other sizes may be judged otherwise. Of a model they read only its ports and
// outline.
RowAnswer AnalyzeTypicalCall(std::shared_ptr<const Graph> graph,
                             std::vector<std::shared_ptr<const ModelContent>> models);
RowAnswer AnalyzeTypicalCall(std::shared_ptr<const ModelContent> model);

}  // namespace gpuyard::server
