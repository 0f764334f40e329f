#include "server/placement/split/cut.h"

#include <algorithm>

#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

// Products, attention and maps alike are loops over `shape` that read their inputs at strides.
struct LoopNest {
  struct Read {
    int32_t input;  // kNone if it reads no buffer.
    int64_t offset;
    Strides strides;
  };

  Shape shape;
  std::vector<Read> reads;
  size_t axis = 0;   // The dimension that is divided,
  int64_t step = 1;  // and how many of its indices each of the cut's stands for.

  int64_t StrideAlongCut(const Read& read) const { return read.strides[axis] * step; }
};

// The dimensions are the batch's, and then m, n and k.
LoopNest NestOf(const MatMulKernel& kernel) {
  const size_t m = kernel.batch.size();
  const size_t n = m + 1;
  const size_t k = m + 2;
  LoopNest nest{.shape = kernel.batch};
  nest.shape.insert(nest.shape.end(), {kernel.m, kernel.n, kernel.k});
  const auto add = [&](const MatrixView& view, size_t rows, size_t columns) {
    Strides strides = view.batch_strides;
    strides.resize(nest.shape.size());
    strides[view.transposed ? columns : rows] = view.leading;
    strides[view.transposed ? rows : columns] = 1;
    nest.reads.push_back(
        {static_cast<int32_t>(nest.reads.size()), view.offset, std::move(strides)});
  };
  add(kernel.a, m, k);
  add(kernel.b, k, n);
  if (kernel.has_bias) add({}, m, n);
  if (kernel.epilogue.has_residual) {
    const Shape result(nest.shape.begin(), nest.shape.end() - 1);
    add({.leading = kernel.n, .batch_strides = BroadcastStrides(result, result)}, m, n);
  }
  return nest;
}

LoopNest NestOf(const MapKernel& kernel) {
  LoopNest nest{.shape = kernel.shape};
  nest.reads.reserve(kernel.inputs.size());
  for (const MapInput& input : kernel.inputs)
    nest.reads.push_back({input.buffer, input.offset, input.strides});
  return nest;
}

// The dimensions are the batch's, and then queries, keys, depth and the values' depth. The last
// read stands for the output.
LoopNest NestOf(const AttentionKernel& kernel) {
  const size_t queries = kernel.batch.size();
  const size_t keys = queries + 1;
  LoopNest nest{.shape = kernel.batch};
  nest.shape.insert(nest.shape.end(),
                    {kernel.queries, kernel.keys, kernel.depth, kernel.value_depth});
  const auto add = [&](int32_t input, const AttentionKernel::Rows& view, size_t rows,
                       size_t columns) {
    Strides strides = view.batch_strides;
    strides.resize(nest.shape.size());
    strides[rows] = view.row_stride;
    strides[columns] = 1;
    nest.reads.push_back({input, view.offset, std::move(strides)});
  };
  add(0, kernel.q, queries, keys + 1);
  add(1, kernel.k, keys, keys + 1);
  add(2, kernel.v, keys, keys + 2);
  if (kernel.mask.has_value()) add(3, *kernel.mask, queries, keys);
  add(kNone, kernel.output, queries, keys + 2);
  return nest;
}

// The totals are in no buffer.
LoopNest NestOf(const RowKernel& kernel) {
  LoopNest nest = NestOf(kernel.map);
  for (LoopNest::Read& read : nest.reads) {
    if (read.input >= kernel.buffers) read.input = kNone;
  }
  return nest;
}

void Restore(LoopNest nest, MatMulKernel& kernel) {
  const size_t m = kernel.batch.size();
  const size_t n = m + 1;
  const size_t k = m + 2;
  const auto restore = [&](MatrixView& view, LoopNest::Read& read, size_t rows, size_t columns) {
    view.offset = read.offset;
    view.leading = read.strides[view.transposed ? columns : rows];
    read.strides.resize(m);
    view.batch_strides = std::move(read.strides);
  };
  restore(kernel.a, nest.reads[0], m, k);
  restore(kernel.b, nest.reads[1], k, n);
  kernel.m = nest.shape[m];
  kernel.n = nest.shape[n];
  nest.shape.resize(m);
  kernel.batch = std::move(nest.shape);
}

void Restore(LoopNest nest, AttentionKernel& kernel) {
  const size_t queries = kernel.batch.size();
  const auto restore = [&](AttentionKernel::Rows& view, LoopNest::Read& read, size_t rows) {
    view.offset = read.offset;
    view.row_stride = read.strides[rows];
    read.strides.resize(queries);
    view.batch_strides = std::move(read.strides);
  };
  restore(kernel.q, nest.reads[0], queries);
  restore(kernel.k, nest.reads[1], queries + 1);
  restore(kernel.v, nest.reads[2], queries + 1);
  if (kernel.mask.has_value()) restore(*kernel.mask, nest.reads[3], queries);
  restore(kernel.output, nest.reads.back(), queries);
  kernel.queries = nest.shape[queries];
  nest.shape.resize(queries);
  kernel.batch = std::move(nest.shape);
}

void Restore(LoopNest nest, MapKernel& kernel) {
  std::vector<Strides> strides;
  strides.reserve(nest.reads.size());
  for (LoopNest::Read& read : nest.reads) strides.push_back(std::move(read.strides));
  MergeDimensions(nest.shape, strides);
  kernel.shape = std::move(nest.shape);
  for (size_t i = 0; i < strides.size(); ++i) {
    kernel.inputs[i].offset = nest.reads[i].offset;
    kernel.inputs[i].strides = std::move(strides[i]);
  }
}

void Restore(LoopNest nest, RowKernel& kernel) {
  Strides per_row = BroadcastStrides(nest.shape, nest.shape);
  for (int64_t& stride : per_row) stride /= kernel.length;
  for (size_t i = 0; i < nest.reads.size(); ++i) {
    if (kernel.map.inputs[i].buffer >= kernel.buffers) nest.reads[i] = {kNone, 0, per_row};
  }
  Restore(std::move(nest), kernel.map);
}

// Finds the dimension with `outer` indices before it. A map's may first have to be made two.
std::optional<LoopNest> WithAxis(LoopNest nest, int64_t outer, int64_t length, bool may_reshape) {
  for (int64_t before = 1; nest.axis < nest.shape.size() && outer % before == 0;
       before *= nest.shape[nest.axis++]) {
    const int64_t lead = outer / before;
    const int64_t size = nest.shape[nest.axis] / lead;
    if (nest.shape[nest.axis] % (lead * length) != 0) continue;
    nest.step = size / length;
    if (lead == 1) return nest;
    if (!may_reshape) break;
    const auto axis = static_cast<int64_t>(nest.axis++);
    nest.shape[axis] = size;
    nest.shape.insert(nest.shape.begin() + axis, lead);
    for (LoopNest::Read& read : nest.reads)
      read.strides.insert(read.strides.begin() + axis, read.strides[axis] * size);
    return nest;
  }
  return std::nullopt;
}

// The output's axes may be in any order, so its strides show which dimension the cut divides.
std::optional<LoopNest> WithAxis(const AttentionKernel& kernel, const Cut& cut) {
  for (LoopNest nest = NestOf(kernel); nest.axis <= kernel.batch.size(); ++nest.axis) {
    const int64_t size = nest.shape[nest.axis];
    nest.step = size / cut.length;
    if (size % cut.length == 0 && nest.StrideAlongCut(nest.reads.back()) == cut.inner) return nest;
  }
  return std::nullopt;
}

bool CutsAfterReducedAxis(const MapKernel& kernel, const Cut& cut) {
  return kernel.reduction.has_value() && cut.inner % kernel.reduction->inner != 0;
}

std::optional<LoopNest> NestFor(const Task& task, const Cut& cut) {
  if (const auto* product = task.kernel.As<MatMulKernel>()) {
    std::optional<LoopNest> nest = WithAxis(NestOf(*product), cut.outer, cut.length, false);
    // Strides cannot describe the columns of packed weights.
    if (product->packed && nest.has_value() && nest->axis > product->batch.size()) return {};
    return nest;
  }
  if (const auto* attention = task.kernel.As<AttentionKernel>()) return WithAxis(*attention, cut);
  const auto* rows = task.kernel.As<RowKernel>();
  if (rows != nullptr && cut.inner % rows->length == 0)
    return WithAxis(NestOf(*rows), cut.outer, cut.length, true);
  const auto* map = task.kernel.As<MapKernel>();
  if (map == nullptr) return std::nullopt;
  if (!CutsAfterReducedAxis(*map, cut)) return WithAxis(NestOf(*map), cut.outer, cut.length, true);
  if (map->reduction->inner % (cut.length * cut.inner) != 0) return std::nullopt;
  return WithAxis(NestOf(*map), cut.outer * map->reduction->length, cut.length, true);
}

// A read stays within one piece if each other dimension moves it either by whole blocks of
// `length` times `inner` elements, or by less than `inner` in all.
std::optional<Cut> CutOfRead(const LoopNest& nest, const LoopNest::Read& read, int64_t length,
                             int64_t elements) {
  const int64_t inner = nest.StrideAlongCut(read);
  if (inner <= 0 || inner > elements / length || elements % (length * inner) != 0)
    return std::nullopt;
  const int64_t block = length * inner;
  int64_t reach = read.offset % block + (nest.step - 1) * read.strides[nest.axis];
  for (size_t i = 0; i < nest.shape.size(); ++i) {
    if (read.strides[i] < 0) return std::nullopt;
    if (i != nest.axis && read.strides[i] % block != 0)
      reach += (nest.shape[i] - 1) * read.strides[i];
  }
  if (reach >= inner) return std::nullopt;
  return Cut{elements / block, length, inner};
}

void AimAtPiece(const LoopNest& nest, int64_t length, Range range, LoopNest::Read& read) {
  const int64_t block = length * nest.StrideAlongCut(read);
  const int64_t piece_block = block / length * range.size();
  read.offset = read.offset / block * piece_block + read.offset % block;
  for (int64_t& stride : read.strides) {
    if (stride % block == 0) stride = stride / block * piece_block;
  }
}

std::optional<LoopNest> NestFor(const Task& task, const Division& division) {
  if (!division.reduces) return NestFor(task, division.cut);
  return WithAxis(NestOf(std::get<MapKernel>(*task.kernel)), division.cut.outer,
                  division.cut.length, true);
}

std::optional<Division> WithInputs(Division division, const Task& task,
                                   const std::vector<Task>& tasks) {
  const std::optional<LoopNest> nest = NestFor(task, division);
  if (!nest.has_value()) return std::nullopt;
  division.inputs.resize(task.inputs.size());
  std::vector<bool> seen(task.inputs.size());
  for (const LoopNest::Read& read : nest->reads) {
    if (read.input == kNone) continue;
    const int64_t elements = ElementCount(tasks[task.inputs[read.input]].type.shape);
    const std::optional<Cut> cut = CutOfRead(*nest, read, division.cut.length, elements);
    std::optional<Cut>& agreed = division.inputs[read.input];
    agreed = !seen[read.input] || agreed == cut ? cut : std::nullopt;
    seen[read.input] = true;
  }
  return division;
}

void Shorten(const Division& division, Range range, MapKernel& kernel) {
  const auto shorten = [&](int64_t& size) { size = size / division.cut.length * range.size(); };
  if (division.reduces) {
    shorten(kernel.reduction->length);
    if (kernel.reduction->op == Reduction::Op::kMean) kernel.reduction->op = Reduction::Op::kSum;
  } else if (CutsAfterReducedAxis(kernel, division.cut)) {
    shorten(kernel.reduction->inner);
  }
}

Task Like(const Task& whole) {
  return {.kind = whole.kind,
          .node = whole.node,
          .group = whole.group,
          .type = whole.type,
          .bytes = whole.bytes};
}

// With the type and size of one piece.
Task PieceOf(const Task& whole, const Cut& cut, Range range) {
  Task piece = Like(whole);
  piece.bytes = whole.bytes / cut.length * range.size();
  int64_t before = 1;
  for (int64_t& size : piece.type.shape) {
    if (before == cut.outer && size == cut.length) {
      size = range.size();
      return piece;
    }
    before *= size;
  }
  piece.type.shape = {cut.outer, range.size(), cut.inner};
  return piece;
}

}  // namespace

std::optional<Division> Divide(const Task& task, const Cut& result,
                               const std::vector<Task>& tasks) {
  if (task.IsGiven() || task.bytes == 0) return std::nullopt;
  if (task.kind == Task::Kind::kView) return Division{.cut = result, .inputs = {result}};
  return WithInputs({.cut = result}, task, tasks);
}

std::optional<Division> DivideReduction(const Task& task, const Cut& cut,
                                        const std::vector<Task>& tasks) {
  const auto* map = task.kernel.As<MapKernel>();
  if (map == nullptr || !map->reduction.has_value() || task.bytes == 0) return std::nullopt;
  const Reduction& reduction = *map->reduction;
  // A half type would round each part's sum, and a part's index would need its value beside it.
  const bool exact = reduction.op == Reduction::Op::kMin || reduction.op == Reduction::Op::kMax;
  if (GivesIndex(reduction.op) || (!exact && IsHalf(task.type.dtype))) return std::nullopt;
  if (cut.outer * cut.length * cut.inner != ElementCount(map->shape) ||
      cut.inner % reduction.inner != 0 ||
      reduction.length * reduction.inner % (cut.length * cut.inner) != 0) {
    return std::nullopt;
  }
  return WithInputs({.cut = cut, .reduces = true}, task, tasks);
}

Task PartOf(const Task& task, const Division& division, Range range,
            const std::vector<bool>& is_piece, const std::vector<Task>& tasks) {
  const int64_t length = division.cut.length;
  Task part = division.reduces ? Like(task) : PieceOf(task, division.cut, range);
  if (task.kind == Task::Kind::kView) return part;
  LoopNest nest = *NestFor(task, division);
  double shared_bytes = 0;  // What every part reads.
  for (LoopNest::Read& read : nest.reads) {
    if (read.input != kNone && nest.StrideAlongCut(read) == 0)
      shared_bytes += static_cast<double>(tasks[task.inputs[read.input]].bytes);
    const bool is_output = read.input == kNone && task.kernel.As<AttentionKernel>() != nullptr;
    if (is_output || (read.input != kNone && is_piece[read.input])) {
      AimAtPiece(nest, length, range, read);
    } else {
      read.offset += range.begin * nest.StrideAlongCut(read);
    }
  }
  nest.shape[nest.axis] = range.size() * nest.step;
  Kernel kernel = *task.kernel;
  if (auto* map = std::get_if<MapKernel>(&kernel)) {
    Shorten(division, range, *map);
    Restore(std::move(nest), *map);
  } else if (auto* attention = std::get_if<AttentionKernel>(&kernel)) {
    Restore(std::move(nest), *attention);
  } else if (auto* rows = std::get_if<RowKernel>(&kernel)) {
    Restore(std::move(nest), *rows);
  } else {
    Restore(std::move(nest), std::get<MatMulKernel>(kernel));
  }
  part.kernel = std::move(kernel);
  const double fraction = static_cast<double>(range.size()) / static_cast<double>(length);
  shared_bytes = std::min(shared_bytes, task.traffic_bytes);
  part.flops = task.flops * fraction;
  part.traffic_bytes = shared_bytes + (task.traffic_bytes - shared_bytes) * fraction;
  return part;
}

Task SliceOf(const Task& whole, const Cut& cut, Range range, bool as_view) {
  Task slice = PieceOf(whole, cut, range);
  slice.role = Task::Role::kSlice;
  const int64_t first = range.begin * cut.inner;
  if (as_view) {
    slice.kind = Task::Kind::kView;
    slice.offset = first * DTypeSize(whole.type.dtype);
    return slice;
  }
  MapKernel kernel{.inputs = {{.dtype = whole.type.dtype, .buffer = 0}}};
  Restore({.shape = {cut.outer, range.size() * cut.inner},
           .reads = {{0, first, {cut.length * cut.inner, 1}}}},
          kernel);
  slice.kind = Task::Kind::kKernel;
  slice.kernel = std::move(kernel);
  slice.traffic_bytes = 2 * static_cast<double>(slice.bytes);
  return slice;
}

Task JoinOf(const Task& whole, const Cut& cut, const std::vector<Range>& ranges) {
  Task join = Like(whole);
  ConcatKernel kernel{.outer = cut.outer};
  kernel.row_bytes.reserve(ranges.size());
  for (const Range range : ranges)
    kernel.row_bytes.push_back(range.size() * cut.inner * DTypeSize(whole.type.dtype));
  join.kind = Task::Kind::kKernel;
  join.kernel = std::move(kernel);
  if (cut.contiguous()) {
    join.role = Task::Role::kJoin;
  } else {
    join.traffic_bytes = 2 * static_cast<double>(join.bytes);
  }
  return join;
}

Task CombinationOf(const Task& whole, int64_t parts) {
  const Reduction& reduction = *std::get<MapKernel>(*whole.kernel).reduction;
  const DType dtype = whole.type.dtype;
  const int64_t count = ElementCount(whole.type.shape);
  MapKernel kernel{.shape = {parts * count},
                   .inputs = {{.dtype = dtype, .buffer = 0, .strides = {1}}},
                   .reduction = Reduction{reduction.op, parts, count}};
  if (reduction.op == Reduction::Op::kMean) {
    kernel.reduction->op = Reduction::Op::kSum;
    const auto length = static_cast<double>(reduction.length);
    kernel.program = {
        {.dtype = dtype, .real = dtype == DType::kFloat32 ? static_cast<float>(length) : length},
        {.op = ElementOp::kDiv, .dtype = dtype, .a = 0, .b = 1}};
  }
  Task combination = Like(whole);
  combination.kernel = std::move(kernel);
  combination.traffic_bytes = static_cast<double>((parts + 1) * whole.bytes);
  return combination;
}

}  // namespace gpuyard::server
