#include "server/worker/cuda/map_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/program_source.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kPlaceOfSource = R"(
INLINE Place place_of(const Params& p, Index index) {
  Place place;
  UNROLLED for (int i = kRank - 1; i > 0; --i) place.x[i] = take(index, p.shape[i]);
  place.x[0] = index;
  return place;
}
)";

// How a pack of an input is read.
enum class PackRead {
  kDense,      // In one load, with no coordinates.
  kScalar,     // One element serves every pack.
  kRow,        // In one load, from within a row.
  kRowScalar,  // One element serves the row.
  kEach,       // Element by element.
};

PackRead PackReadOf(const Shape& shape, const MapInput& input, int64_t width) {
  if (input.buffer < 0) return PackRead::kEach;
  const auto is_aligned = [&](int64_t elements) { return elements % width == 0; };
  const Access access = AccessOf(shape, input.strides);
  if (access == Access::kDense && is_aligned(input.offset)) return PackRead::kDense;
  if (access == Access::kScalar || ElementCount(shape) == 1) return PackRead::kScalar;
  if (!is_aligned(shape.back())) return PackRead::kEach;
  if (input.strides.back() == 0) return PackRead::kRowScalar;
  const bool rows_are_aligned =
      is_aligned(input.offset) &&
      std::all_of(input.strides.begin(), input.strides.end() - 1, is_aligned);
  return input.strides.back() == 1 && rows_are_aligned ? PackRead::kRow : PackRead::kEach;
}

int64_t LargestIndex(const MapKernel& kernel) {
  int64_t largest = ElementCount(kernel.shape);
  for (const MapInput& input : kernel.inputs) {
    if (input.buffer < 0) continue;
    int64_t position = input.offset;
    for (size_t i = 0; i < kernel.shape.size(); ++i) {
      position += (kernel.shape[i] - 1) * std::max<int64_t>(input.strides[i], 0);
    }
    largest = std::max(largest, position);
  }
  return largest;
}

}  // namespace

LoadedMap::LoadedMap(Gpu& gpu, const MapKernel& kernel, int32_t buffers, LoadedKernel loaded)
    : gpu_(&gpu), can_fault_(CanFault(kernel)), loaded_(std::move(loaded)) {
  for (const MapInput& input : kernel.inputs) {
    if (input.buffer >= 0 && input.buffer < buffers) buffers_.push_back(input.buffer);
  }
}

absl::Status LoadedMap::Run(const Launch& launch, Grid grid, std::initializer_list<int64_t> more) {
  words_ = {AddressWord(launch.output)};
  for (const int32_t buffer : buffers_) words_.push_back(AddressWord(launch.inputs[buffer]));
  if (can_fault_) {
    ASSIGN_OR_RETURN(const std::byte* flag, gpu_->faults().Arm(launch.lane));
    words_.push_back(AddressWord(flag));
  }
  words_.insert(words_.end(), more);
  return loaded_.Run(launch.lane, grid, words_);
}

int64_t WidestPack(const MapKernel& kernel) {
  int64_t widest = kernel.reduction.has_value() ? 0 : DTypeSize(kernel.OutputDType());
  for (const MapInput& input : kernel.inputs) {
    if (input.buffer >= 0 && input.strides.back() != 0) {
      widest = std::max(widest, DTypeSize(input.dtype));
    }
  }
  return kPackBytes / (widest > 0 ? widest : DTypeSize(kernel.ResultDType()));
}

MapSource::MapSource(const MapKernel& kernel, int64_t width, int32_t buffers)
    : SourceBuilder(LargestIndex(kernel)), kernel_(kernel), width_(width), buffers_(buffers) {
  Type("Out", StoredType(kernel.OutputDType()));
  Constant("kWidth", width);
  LaunchParameter("Out*", "out");
  Parameter("Index", "count", ElementCount(kernel.shape));
  Append("struct Loaded {\n");
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const std::string_view type = StoredType(kernel.inputs[i].dtype);
    Append(absl::Substitute("  Pack<$0, kWidth> in$1;\n", type, i));
    if (kernel.inputs[i].buffer < 0 || kernel.inputs[i].buffer >= buffers) continue;
    LaunchParameter(absl::StrCat("const ", type, "*"), absl::StrCat("in", i));
  }
  Append("};\n");
  if (CanFault(kernel)) FaultParameter();
  AddProgram(kernel, *this);
}

void MapSource::AddView(std::string_view name, int64_t offset, const Strides& strides,
                        std::string_view type) {
  Helper(absl::Substitute("constexpr int kRank = $0;\nstruct Place { Index x[kRank]; };\n",
                          strides.size()));
  Parameter(type, absl::StrCat(name, "_offset"), offset);
  IndexArray(absl::StrCat(name, "_strides"), strides);
  // Unsigned arithmetic wraps, so negative strides come out right.
  std::string sum = absl::StrCat("p.", name, "_offset");
  for (size_t i = 0; i < strides.size(); ++i) {
    absl::SubstituteAndAppend(&sum, " + at.x[$0] * ($1)p.$2_strides[$0]", i, type, name);
  }
  Append(absl::Substitute("INLINE $0 $1(const Params& p, const Place& at) { return $2; }\n", type,
                          name, sum));
}

std::string MapSource::ElementAt(size_t input) {
  const MapInput& view = kernel_.inputs[input];
  const std::string name = absl::StrCat("view", input);
  AddView(name, view.offset, view.strides, view.buffer < 0 ? "unsigned long long" : "Index");
  return absl::Substitute(view.buffer < 0 ? "(long long)$1(p, at)" : "p.in$0[$1(p, at)]", input,
                          name);
}

int64_t MapSource::AddPackLoads() {
  std::string without_place;
  std::string by_row;
  std::string by_element;
  int64_t bytes = 0;
  for (size_t i = 0; i < kernel_.inputs.size(); ++i) {
    const MapInput& input = kernel_.inputs[i];
    if (input.buffer >= buffers_) continue;
    const PackRead read = PackReadOf(kernel_.shape, input, width_);
    if (input.buffer >= 0 && std::ranges::count(input.strides, 0) == 0) {
      bytes += width_ * DTypeSize(input.dtype);
    }
    if (read == PackRead::kEach) {
      absl::SubstituteAndAppend(&by_element, "    in.in$0.at[j] = $1;\n", i, ElementAt(i));
      continue;
    }
    const bool has_place = read == PackRead::kRow || read == PackRead::kRowScalar;
    std::string first;
    if (has_place) {
      first = ElementAt(i);
    } else {
      Parameter("Index", absl::StrCat("offset", i), input.offset);
      first = absl::Substitute("p.in$0[p.offset$0$1]", i,
                               read == PackRead::kDense ? " + pack * kWidth" : "");
    }
    absl::SubstituteAndAppend(
        has_place ? &by_row : &without_place,
        read == PackRead::kDense || read == PackRead::kRow
            ? "  in.in$0 = *(const Pack<$1, kWidth>*)&$2;\n"
            : "  UNROLLED for (int j = 0; j < kWidth; ++j) in.in$0.at[j] = $2;\n",
        i, StoredType(input.dtype), first);
  }
  if (!by_row.empty() || !by_element.empty()) {
    Divisors("shape", kernel_.shape);
    Append(kPlaceOfSource);
  }
  Append("INLINE Loaded load(const Params& p, Index pack) {\n  Loaded in;\n" + without_place);
  if (!by_row.empty()) Append("  const Place at = place_of(p, pack * kWidth);\n" + by_row);
  if (!by_element.empty()) {
    Append(
        absl::StrCat("  UNROLLED for (int j = 0; j < kWidth; ++j) {\n",
                     "    const Place at = place_of(p, least(pack * kWidth + j, p.count - 1));\n",
                     by_element, "  }\n"));
  }
  Append("  return in;\n}\n");
  return bytes;
}

absl::StatusOr<LoadedMap> MapSource::Load(Gpu& gpu) const {
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(*this));
  return LoadedMap(gpu, kernel_, buffers_, std::move(loaded));
}

}  // namespace gpuyard::server
