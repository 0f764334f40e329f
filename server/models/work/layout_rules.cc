// Rules for ops that read shapes, or that move elements without changing them.
#include <algorithm>
#include <cmath>

#include "server/models/work/step.h"

namespace gpuyard::server::work {
namespace {

// Gives the first input's elements in another shape, which takes no work.
void View(Step& step, Numbers shape) {
  step.outputs.emplace_back(step.Input(0)).shape = std::move(shape);
  step.operations = 0;
}

// The elements of a vector, or null if it is something else or they are not known.
const Numbers* KnownVector(const Value& value) {
  return value.shape.size() == 1 && value.elements.has_value() ? &*value.elements : nullptr;
}

// A place on an axis, as Slice and Shape read it.
double Bound(double index, double size, double least, double most) {
  return std::fmin(std::fmax(index < 0 ? index + size : index, least), most);
}

void ReadShape(Step& step) {
  const Numbers& shape = step.ShapeOf(0);
  const auto rank = static_cast<double>(shape.size());
  const double start = Bound(step.Number("start", 0), rank, 0, rank);
  const double end = Bound(step.Number("end", rank), rank, start, rank);
  step.outputs = {{{end - start},
                   Numbers(shape.begin() + static_cast<size_t>(start),
                           shape.begin() + static_cast<size_t>(end))}};
}

void Reshape(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  Numbers shape = step.Setting("shape", 1);
  if (step.guessed) return View(step, input);
  for (size_t i = 0; i < std::min(shape.size(), input.size()); ++i) {
    if (shape[i] == 0 && step.Number("allowzero", 0) == 0) shape[i] = input[i];
  }
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = std::ceil(Count(input) / -Count(shape));
  View(step, std::move(shape));
}

void Flatten(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  const size_t axis = IndexOf(step.Number("axis", 1), input.size());
  View(step, {Count(input, 0, axis), Count(input, axis)});
}

bool Lists(const Numbers& axes, size_t axis, size_t rank) {
  return std::ranges::any_of(axes, [&](double it) { return IndexOf(it, rank) == axis; });
}

void Squeeze(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  const Numbers axes = step.Setting("axes", 1);
  Numbers shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const bool goes = input[axis] == 1 && (axes.empty() || Lists(axes, axis, input.size()));
    if (!goes) shape.push_back(input[axis]);
  }
  View(step, std::move(shape));
}

void Unsqueeze(Step& step) {
  const Numbers axes = step.Setting("axes", 1);
  Numbers shape(std::min(step.ShapeOf(0).size() + axes.size(), kMaxRank), 1);
  double next = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!Lists(axes, axis, shape.size())) shape[axis] = At(step.ShapeOf(0), next++);
  }
  View(step, std::move(shape));
}

void Transpose(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  Numbers shape(input.rbegin(), input.rend());
  const Numbers order = step.List("perm");
  if (order.size() == shape.size()) {
    std::ranges::transform(order, shape.begin(), [&](double axis) { return At(input, axis); });
  }
  step.AddOutput(std::move(shape));
}

void Concat(Step& step) {
  const double axis = step.Number("axis", 0);
  Value& output = step.outputs.emplace_back(step.Input(0));
  double size = At(output.shape, axis);
  for (size_t i = 1; i < step.input_count(); ++i) {
    size += At(step.ShapeOf(i), axis);
    const Numbers* more = KnownVector(step.Input(i));
    if (more == nullptr || size > kMaxKnownElements) {
      output.elements.reset();
    } else if (output.elements.has_value()) {
      output.elements->insert(output.elements->end(), more->begin(), more->end());
    }
  }
  Replace(output.shape, axis, size);
}

// Cuts an axis down to a run, which is a start, a stride and a count.
void TakeRun(const Value& input, double axis, std::array<double, 3> run, Value& output) {
  const auto [start, stride, count] = run;
  Replace(output.shape, axis, count);
  output.elements.reset();
  const Numbers* vector = KnownVector(input);
  if (vector == nullptr || count > kMaxKnownElements) return;
  Numbers& elements = output.elements.emplace();
  for (int i = 0; i < count; ++i) elements.push_back(At(*vector, start + i * stride));
}

void Split(Step& step) {
  const Value& input = step.Input(0);
  const double axis = step.Number("axis", 0);
  const Numbers sizes = step.Setting("split", 1);
  const double whole = At(input.shape, axis);
  const double even = std::ceil(whole / static_cast<double>(step.output_count()));
  double start = 0;
  for (int i = 0; i < static_cast<int>(step.output_count()); ++i) {
    const double size = At(sizes, i, std::min(even, whole - start));
    TakeRun(input, axis, {start, 1, size}, step.outputs.emplace_back(input));
    start += size;
  }
  step.operations = kOperationsPerElement * Count(input.shape);
}

void Slice(Step& step) {
  const Numbers starts = step.Setting("starts", 1);
  const Numbers ends = step.Setting("ends", 2);
  const Numbers axes = step.Setting("axes", 3);
  const Numbers strides = step.Setting("steps", 4);
  const Value& input = step.Input(0);
  if (step.guessed || starts.size() > input.shape.size()) return step.AddOutput(input.shape);
  Value& output = step.outputs.emplace_back(input);
  for (int i = 0; i < std::ssize(starts); ++i) {
    const double axis = At(axes, i, i);
    const double size = At(input.shape, axis);
    const double stride = At(strides, i);
    const double least = stride < 0 ? -1 : 0;
    const double start = Bound(starts[i], size, 0, size + least);
    const double end = Bound(At(ends, i), size, least, size + least);
    TakeRun(input, axis, {start, stride, std::ceil((end - start) / stride)}, output);
  }
}

void Gather(Step& step) {
  const Value& table = step.Input(0);
  const Value& indices = step.Input(1);
  Value& output = step.outputs.emplace_back(Value{table.shape, {}, table.integer});
  const double axis = step.Number("axis", step.Number("gather_axis", 0));
  const size_t place = IndexOf(axis, table.shape.size());
  Remove(output.shape, axis);
  output.shape.insert(output.shape.begin() + place, indices.shape.begin(), indices.shape.end());
  const Numbers* vector = KnownVector(table);
  if (vector == nullptr || !indices.elements.has_value()) return;
  Numbers& elements = output.elements.emplace();
  for (const double index : *indices.elements) elements.push_back(At(*vector, index));
}

void GatherNd(Step& step) {
  const Numbers& table = step.ShapeOf(0);
  Numbers shape = step.ShapeOf(1);
  const size_t indexed = IndexOf(step.Number("batch_dims", 0) + At(shape, -1), table.size());
  Remove(shape, -1);
  shape.insert(shape.end(), table.begin() + indexed, table.end());
  step.AddOutput(std::move(shape));
}

// It picks from the last axis, and makes a row of what it picks from a vector.
void PickFeatures(Step& step) {
  Numbers shape = Broadcast(step.ShapeOf(0), {1, 1});
  Replace(shape, -1, Count(step.ShapeOf(1)));
  step.AddOutput(std::move(shape));
}

// Token ids, and then a table of words, which the fused op looks up and normalizes.
void Embed(Step& step) {
  Numbers shape = step.ShapeOf(0);
  shape.push_back(At(step.ShapeOf(2), -1));
  step.AddOutput(shape);
  step.AddOutput({shape[0]});
  step.AddOutput(shape);
}

void Tile(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const Numbers repeats = step.Setting("", 1);
  for (int i = 0; i < std::ssize(shape); ++i) shape[i] *= At(repeats, i);
  step.AddOutput(std::move(shape));
}

void Pad(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const Numbers pads = step.Setting("pads", 1);
  const Numbers axes = step.Setting("", 3);
  const int count = static_cast<int>(pads.size() / 2);
  for (int i = 0; i < count; ++i) {
    const double axis = At(axes, i, i);
    Replace(shape, axis, At(shape, axis) + pads[i] + pads[count + i]);
  }
  step.AddOutput(std::move(shape));
}

void Resize(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const bool sized = step.HasInput(3);
  const Numbers given = step.Setting("scales", sized ? 3 : step.input_count() > 2 ? 2 : 1);
  const Numbers axes = step.List("axes");
  for (int i = 0; i < std::ssize(given); ++i) {
    const double axis = At(axes, i, i);
    Replace(shape, axis, sized ? given[i] : given[i] * At(shape, axis));
  }
  step.AddOutput(std::move(shape));
}

void MoveBlocks(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  const double block = step.Number("blocksize", 1);
  const auto grown = [&](double size, bool grows) { return grows ? size * block : size / block; };
  const bool up = step.op() == "DepthToSpace";
  step.AddOutput({At(input, 0), grown(grown(At(input, 1), !up), !up), grown(At(input, 2), up),
                  grown(At(input, 3), up)});
}

void GridSample(Step& step) {
  Numbers shape = step.ShapeOf(1);
  Remove(shape, -1);
  shape.insert(shape.begin() + (shape.empty() ? 0 : 1), At(step.ShapeOf(0), 1));
  step.AddOutput(std::move(shape));
}

void RoiAlign(Step& step) {
  step.AddOutput({At(step.ShapeOf(1), 0), At(step.ShapeOf(0), 1), step.Number("output_height", 1),
                  step.Number("output_width", 1)});
}

}  // namespace

void AddLayoutRules(RuleTable& table) {
  AddRule(table, "ArrayFeatureExtractor", PickFeatures);
  AddRule(table, "Concat", Concat);
  AddRule(table, "DepthToSpace SpaceToDepth", MoveBlocks);
  AddRule(table, "Dropout Identity", [](Step& it) { View(it, it.ShapeOf(0)); });
  AddRule(table, "EmbedLayerNormalization QEmbedLayerNormalization", Embed);
  AddRule(table, "Flatten", Flatten);
  AddRule(table, "Gather GatherBlockQuantized", Gather);
  AddRule(table, "GatherElements", [](Step& it) { it.AddOutput(it.ShapeOf(1)); });
  AddRule(table, "GatherND", GatherNd);
  AddRule(table, "GridSample", GridSample);
  AddRule(table, "Pad", Pad);
  AddRule(table, "Reshape", Reshape);
  AddRule(table, "Resize Upsample", Resize);
  AddRule(table, "RoiAlign", RoiAlign);
  AddRule(table, "Shape", ReadShape);
  AddRule(table, "Size", [](Step& it) { it.outputs = {{{}, Numbers{Count(it.ShapeOf(0))}}}; });
  AddRule(table, "Slice", Slice);
  AddRule(table, "Split", Split);
  AddRule(table, "Squeeze", Squeeze);
  AddRule(table, "Tile", Tile);
  AddRule(table, "Transpose", Transpose);
  AddRule(table, "Unsqueeze", Unsqueeze);
}

}  // namespace gpuyard::server::work
