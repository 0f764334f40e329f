// The ops that repeat, mask or rearrange elements in a fixed pattern.

#include <algorithm>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/indexing.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<Value> TileOp(Call& call) {
  Value x = call[0];
  ASSIGN_OR_RETURN(const Integers repeats, call.Setting(1));
  if (std::ssize(repeats) != x.rank() ||
      std::ranges::any_of(repeats, [](int64_t n) { return n < 0; })) {
    return WrongShape("repeats must have a number of 0 or more for each axis of ",
                      ShapeText(x.shape()));
  }
  Shape result(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (__builtin_mul_overflow(x.shape()[axis], repeats[axis], &result[axis])) {
      return WrongShape("repeating axis ", axis, " ", repeats[axis], " times makes it too long");
    }
  }
  RETURN_IF_ERROR(ValidateType({x.dtype(), result}));
  if (ElementCount(result) == 0) return Broadcast(Literal(x, 0), std::move(result));
  // Axes of size 1 are left to the last broadcast, which copies nothing.
  for (int64_t axis = x.rank(); axis-- > 0;) {
    if (x.shape()[axis] == 1 || repeats[axis] == 1) continue;
    Shape shape = x.shape();
    const int64_t outer = ElementCount({shape.begin(), shape.begin() + axis});
    const int64_t inner = x.count() / outer;
    shape[axis] = result[axis];
    x = Reshape(Broadcast(Reshape(x, {outer, 1, inner}), {outer, repeats[axis], inner}),
                std::move(shape));
  }
  return Broadcast(x, std::move(result));
}

absl::StatusOr<Value> Trilu(Call& call) {
  const Value x = call[0];
  if (x.rank() < 2) return WrongShape("it takes matrices, not ", ShapeText(x.shape()));
  if (call[1].present() && call[1].count() != 1) return WrongShape("k must be one number");
  const Value k =
      call[1].present() ? Cast(Reshape(call[1], {}), DType::kInt64) : Integer(call.store(), 0);
  const Value diagonal = PositionsAlong(call.store(), x.shape(), x.rank() - 1) -
                         PositionsAlong(call.store(), x.shape(), x.rank() - 2);
  return Where(call.Flag("upper") ? diagonal < k : k < diagonal, Literal(x, 0), x);
}

// Fails unless the input is a batch of images.
absl::StatusOr<int64_t> BlockSizeOf(const Call& call) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  const int64_t size = call.Integer("blocksize");
  if (size < 1 || size > kLargest) return Invalid("blocksize must be from 1 to ", kLargest);
  if (call[0].rank() == 4) return size;
  return WrongShape("it takes [batch, channels, height, width], not ", ShapeText(call[0].shape()));
}

absl::StatusOr<Value> DepthToSpace(Call& call) {
  ASSIGN_OR_RETURN(const int64_t block, BlockSizeOf(call));
  const Value x = call[0];
  const Shape& in = x.shape();
  if (in[1] % (block * block) != 0) {
    return WrongShape("its ", in[1], " channels are not a multiple of blocksize squared, ",
                      block * block);
  }
  const int64_t channels = in[1] / (block * block);
  const Value moved =
      call.Text("mode") == "DCR"
          ? Transpose(Reshape(x, {in[0], block, block, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
          : Transpose(Reshape(x, {in[0], channels, block, block, in[2], in[3]}),
                      {0, 1, 4, 2, 5, 3});
  RETURN_IF_ERROR(call.store().status());
  return Reshape(moved, {in[0], channels, in[2] * block, in[3] * block});
}

absl::StatusOr<Value> SpaceToDepth(Call& call) {
  ASSIGN_OR_RETURN(const int64_t block, BlockSizeOf(call));
  const Shape& in = call[0].shape();
  if (in[2] % block != 0 || in[3] % block != 0) {
    return WrongShape("the height and width of ", ShapeText(in),
                      " must be multiples of blocksize, ", block);
  }
  const Value blocks = Reshape(call[0], {in[0], in[1], in[2] / block, block, in[3] / block, block});
  RETURN_IF_ERROR(call.store().status());
  return Reshape(Transpose(blocks, {0, 3, 5, 1, 2, 4}),
                 {in[0], in[1] * block * block, in[2] / block, in[3] / block});
}

}  // namespace

std::vector<OpDefinition> TilingOps() {
  const InputSpec input = Operand("input");
  const AttributeSpec blocksize = Required(IntegerAttribute("blocksize"));
  return {
      {"Tile",
       {input, Setting("repeats")},
       kAnyDType,
       TileOp,
       {},
       {},
       {"Repeats `x` along each axis, as many times as `repeats` says."}},
      {"Trilu",
       {input, Optional(Operand("k", &kIndices))},
       kAnyDType,
       Trilu,
       {FlagAttribute("upper", true)},
       {},
       {"Keeps the upper or lower triangle of each matrix, from diagonal `k`. The rest is 0.",
        "same"}},
      {"DepthToSpace",
       {input},
       kAnyDType,
       DepthToSpace,
       {blocksize, ChoiceAttribute("mode", {"DCR", "CRD"})},
       {},
       {"Moves channels into square blocks of pixels. The mode CRD is PyTorch's `pixel_shuffle`."}},
      {"SpaceToDepth",
       {input},
       kAnyDType,
       SpaceToDepth,
       {blocksize},
       {},
       {"Moves square blocks of pixels into channels."}},
  };
}

}  // namespace gpuyard::server
