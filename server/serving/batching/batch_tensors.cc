#include "server/serving/batching/batch_tensors.h"

#include <cstring>

namespace gpuyard::server {
namespace {

// Strings are padded to the longest of the batch, whose length is another caller's business. This
// moves them together in place, and gives their new width.
size_t TrimStrings(const JobResult::Output& output) {
  const std::string_view text = output.data.text();
  const size_t old_width = output.type->shape.back();
  size_t longest = 1;
  for (size_t start = 0; start < text.size(); start += old_width) {
    longest = std::max(longest, text.substr(start, old_width).find_last_not_of('\0') + 1);
  }
  std::byte* const bytes = output.data.bytes.data();
  const size_t count = text.size() / old_width;
  for (size_t i = 0; i < count; ++i)
    std::memmove(bytes + i * longest, bytes + i * old_width, longest);
  return longest;
}

}  // namespace

JobRequest JoinCalls(std::span<const CallRef> calls, int64_t rows,
                     std::vector<std::string>& buffers) {
  const ModelCall& first = *calls.front();
  const JobRequest& model = first.request;
  JobRequest request{.caller = {.user = model.caller.user}, .graph = model.graph};
  request.served = model.served;
  request.default_device = model.default_device;
  request.soft_placement = model.soft_placement;
  request.fast = model.fast;
  request.unfused = model.unfused;
  request.priority = model.priority;

  std::map<std::string_view, int64_t> rows_by_user;
  int64_t own_rows = 0;
  for (const CallRef& call : calls) {
    rows_by_user[call->request.caller.user] += call->rows;
    own_rows += call->rows;
  }
  for (const auto& [user, count] : rows_by_user) {
    request.shares.push_back(
        {std::string(user), static_cast<double>(count) / static_cast<double>(own_rows)});
  }

  buffers.resize(first.inputs.size());
  request.inputs.resize(first.inputs.size());
  for (size_t feed = 0; feed < buffers.size(); ++feed) {
    if (!model.inputs[feed].has_value()) continue;
    TensorType type = model.inputs[feed]->type;
    std::string& buffer = buffers[feed];
    if (first.inputs[feed].has_rows) {
      type.shape[0] = rows;
      const size_t row_bytes = first.inputs[feed].bytes.size() / first.rows;
      buffer.reserve(rows * row_bytes);
      for (const CallRef& call : calls) buffer += call->inputs[feed].bytes;
      for (int64_t row = own_rows; row < rows; ++row) {
        buffer.append(buffer, buffer.size() - row_bytes, row_bytes);
      }
    } else {
      buffer = first.inputs[feed].bytes;
    }
    request.inputs[feed] = JobInput{std::move(type), JobInput::Inline{buffer}};
  }
  return request;
}

bool HasForeseenRows(const JobResult& batch, const RowAnswer& answer, int64_t rows) {
  return std::ranges::all_of(batch.outputs, [&](const JobResult::Output& output) {
    const int64_t entries = answer.entries_per_row[output.index];
    const Shape& shape = OutputType(batch, output).shape;
    const bool strings =
        std::ranges::binary_search(batch.planned.plan->string_outputs, output.index);
    return entries == 0 || (shape.size() > (strings ? 1U : 0U) && shape[0] == entries * rows);
  });
}

JobResult PartOfBatch(const JobResult& batch, const RowAnswer& answer, int64_t rows, int64_t first,
                      int64_t count) {
  JobResult part{.planned = batch.planned,
                 .outputs = batch.outputs,
                 .run_seconds = batch.run_seconds,
                 .kernel_seconds = batch.kernel_seconds,
                 .warnings = batch.warnings,
                 .batch_rows = rows};
  // Several outputs may be one tensor, whose strings must be moved only once.
  std::map<const std::byte*, size_t> trimmed_widths;
  for (JobResult::Output& output : part.outputs) {
    const int64_t entries = answer.entries_per_row[output.index];
    if (entries == 0) continue;
    TensorType type = OutputType(batch, output);
    const int64_t row_bytes = ByteSize(type) / rows;
    type.shape[0] = entries * count;
    output.type = std::move(type);
    output.data.bytes = output.data.bytes.subspan(first * row_bytes, count * row_bytes);
    if (row_bytes == 0 ||
        !std::ranges::binary_search(batch.planned.plan->string_outputs, output.index)) {
      continue;
    }
    size_t& width = trimmed_widths[output.data.bytes.data()];
    if (width == 0) width = TrimStrings(output);
    int64_t& last_size = output.type->shape.back();
    output.data.bytes = output.data.bytes.first(output.data.bytes.size() / last_size * width);
    last_size = static_cast<int64_t>(width);
  }
  return part;
}

}  // namespace gpuyard::server
