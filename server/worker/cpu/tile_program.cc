#include "server/worker/cpu/tile_program.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace gpuyard::server {
namespace {

using LinkOp = ChainLink::Op;

// Elements times steps: about as much work as repays waking a thread.
constexpr int64_t kThreadSteps = 128 * kTile;

void RunUnary(const TileStep& step, const TileFrame& frame, size_t count) {
  step.unary(frame.places[step.a.place], frame.places[step.result], count);
}

uint64_t ConstantBits(const Instruction& constant) {
  constexpr uint64_t kTwice = 0x100000001;
  switch (LaneDType(constant.dtype)) {
    case DType::kFloat32:
      return kTwice * std::bit_cast<uint32_t>(static_cast<float>(constant.real));
    case DType::kFloat64:
      return std::bit_cast<uint64_t>(constant.real);
    case DType::kInt32:
      return kTwice * static_cast<uint32_t>(constant.integer);
    default:
      return constant.integer;
  }
}

LinkOp LinkFor(ElementOp op) {
  switch (op) {
    case ElementOp::kMin:
      return LinkOp::kMin;
    case ElementOp::kMax:
      return LinkOp::kMax;
    case ElementOp::kNeg:
      return LinkOp::kNeg;
    case ElementOp::kAbs:
      return LinkOp::kAbs;
    case ElementOp::kAdd:
      return LinkOp::kAdd;
    case ElementOp::kSub:
      return LinkOp::kSub;
    case ElementOp::kMul:
      return LinkOp::kMul;
    case ElementOp::kDiv:
      return LinkOp::kDiv;
    case ElementOp::kSqrt:
      return LinkOp::kSqrt;
    default:
      std::abort();  // An element op that has no loop. The conformance suite runs each.
  }
}

LinkOp Reversed(LinkOp op) {
  return op == LinkOp::kSub ? LinkOp::kSubFrom : op == LinkOp::kDiv ? LinkOp::kDivInto : op;
}

bool PositionsFitInt32(const Shape& shape, const MapInput& input) {
  int64_t reach = std::abs(input.offset);
  for (size_t i = 0; i < shape.size(); ++i) reach += (shape[i] - 1) * std::abs(input.strides[i]);
  return std::in_range<int32_t>(reach);
}

// Places are counted references: a method that takes an Operand spends one use of it, and one that
// returns an Operand gives one. A tile with no uses left is the next to be written.
class Translator {
 public:
  Translator(const MapKernel& kernel, TileProgram& program) : kernel_(kernel), program_(program) {
    for (const Instruction& instruction : kernel.program) {
      for (const int32_t index : {instruction.a, instruction.b, instruction.c}) {
        if (index >= 0) ++registers_[index].uses;
      }
    }
    ++registers_[kernel.inputs.size() + kernel.program.size() - 1].uses;
  }

  void Translate() {
    program_.sources.reserve(kernel_.inputs.size());
    program_.body.links.reserve(kernel_.program.size() + 2);
    int32_t index = 0;
    for (const MapInput& input : kernel_.inputs) AddSource(input, registers_[index++]);
    for (size_t i = 0; i < kernel_.program.size(); ++i)
      FindSigmoid(index + static_cast<int32_t>(i));
    for (const Instruction& instruction : kernel_.program) {
      if (registers_[index].is_skipped) {
        ++index;
        continue;
      }
      const int32_t sigmoid_of = registers_[index].sigmoid_of;
      Operand value = sigmoid_of < 0 ? Compute(instruction)
                                     : Unary(loops_[DType::kFloat32].sigmoid, Use(sigmoid_of));
      // Storing the last result rounds it anyway.
      const bool stored = &instruction == &kernel_.program.back() && !kernel_.reduction.has_value();
      if (NeedsRounding(instruction) && !stored)
        value = Unary(loops_[instruction.dtype].round, value);
      Define(registers_[index++], value, LaneDType(instruction.dtype));
    }
    Finish(Use(index - 1));
  }

 private:
  struct Register {
    Operand value;
    DType held = DType::kFloat32;  // An input is widened only when it is first needed.
    int16_t uses = 0;
    bool is_skipped = false;  // It is a part of a sigmoid.
    int32_t sigmoid_of = -1;
  };

  // Null unless the register is the float32 result of this op.
  const Instruction* MadeBy(ElementOp op, size_t index) const {
    if (index < kernel_.inputs.size()) return nullptr;
    const Instruction& it = kernel_.program[index - kernel_.inputs.size()];
    return it.op == op && it.dtype == DType::kFloat32 ? &it : nullptr;
  }

  // Gates and activations are full of 1 / (1 + e^-x). As one step, its division overlaps the rest.
  void FindSigmoid(int32_t index) {
    const auto is_one = [&](int32_t i) {
      const Instruction* constant = MadeBy(ElementOp::kConstant, i);
      return constant != nullptr && constant->real == 1;
    };
    const auto part = [&](ElementOp op, int32_t i) {
      return registers_[i].uses == 1 ? MadeBy(op, i) : nullptr;
    };
    const Instruction* ratio = MadeBy(ElementOp::kDiv, index);
    const Instruction* sum =
        ratio != nullptr && is_one(ratio->a) ? part(ElementOp::kAdd, ratio->b) : nullptr;
    if (sum == nullptr || !(is_one(sum->a) || is_one(sum->b))) return;
    const int32_t term = is_one(sum->a) ? sum->b : sum->a;
    const Instruction* power = part(ElementOp::kExp, term);
    const Instruction* negation = power == nullptr ? nullptr : part(ElementOp::kNeg, power->a);
    if (negation == nullptr) return;
    for (const int32_t i : {ratio->b, term, power->a}) registers_[i].is_skipped = true;
    registers_[index].sigmoid_of = negation->a;
  }

  static bool NeedsRounding(const Instruction& instruction) {
    if (instruction.dtype == LaneDType(instruction.dtype) || instruction.dtype == DType::kBool) {
      return false;
    }
    return instruction.op == ElementOp::kCast || IsArithmetic(instruction.op);
  }

  void AddSource(const MapInput& input, Register& target) {
    const bool positions = input.buffer < 0;
    target.held =
        positions && PositionsFitInt32(kernel_.shape, input) ? DType::kInt32 : input.dtype;
    const Access access = positions ? Access::kStrided : AccessOf(kernel_.shape, input.strides);
    target.value = {static_cast<uint16_t>(program_.sources.size()), access == Access::kScalar};
    program_.sources.push_back({input.offset, input.buffer, access,
                                static_cast<uint8_t>(DTypeSize(target.held)),
                                static_cast<uint8_t>(program_.views.size())});
    if (access != Access::kStrided) return;
    const DTypeLoops& loops = loops_[target.held];
    program_.views.push_back(
        {positions ? loops.positions : loops.gather, MergedLayout(kernel_.shape, input.strides)});
  }

  Operand Compute(const Instruction& instruction) {
    const auto& [op, dtype, a, b, c, node, integer, real] = instruction;
    if (op == ElementOp::kConstant) {
      return Emit({.run = loops_.constant, .constant = ConstantBits(instruction)},
                  /*uniform=*/true);
    }
    if (op == ElementOp::kCast) return Cast(a, dtype);
    const DTypeLoops& loops = loops_[LaneDType(kernel_.RegisterDType(b < 0 ? a : b))];
    const Operand first = Use(a);
    if (loops.unary[op] != nullptr) return Unary(loops.unary[op], first);
    if (b < 0) return Link(loops, LinkFor(op), first);
    const Operand second = Use(b);
    if ((op == ElementOp::kMul && a == b) || (op == ElementOp::kPow && IsConstantTwo(b))) {
      Spend(second);
      return Link(loops, LinkOp::kSquare, first);
    }
    if (loops.steps[op] == nullptr) return Link(loops, LinkFor(op), first, second);
    const Operand third = c < 0 ? second : Use(c);
    const Operand result =
        Emit({.run = loops.steps[op], .node = node, .a = first, .b = second, .c = third},
             first.uniform && second.uniform && third.uniform);
    Spend(first);
    Spend(second);
    if (c >= 0) Spend(third);
    return result;
  }

  bool IsConstantTwo(size_t index) const {
    if (index < kernel_.inputs.size()) return false;
    const Instruction& source = kernel_.program[index - kernel_.inputs.size()];
    return source.op == ElementOp::kConstant &&
           (IsFloating(source.dtype) ? source.real == 2 : source.integer == 2);
  }

  Operand Cast(int32_t index, DType to) {
    Register& source = registers_[index];
    // Positions that are held as int32 need not pass through int64.
    if (source.held != LaneDType(source.held)) Widen(index);
    --source.uses;
    const UnaryLoop loop = loops_[source.held].cast[to == DType::kBool ? to : LaneDType(to)];
    return loop == nullptr ? source.value : Unary(loop, source.value);
  }

  Operand Use(int32_t index) {
    Register& source = registers_[index];
    if (source.held != LaneDType(kernel_.RegisterDType(index))) Widen(index);
    --source.uses;
    return source.value;
  }

  void Widen(int32_t index) {
    Register& source = registers_[index];
    const DType lanes = LaneDType(kernel_.RegisterDType(index));
    const DTypeLoops& loops = loops_[source.held];
    Define(source, Unary(loops.widen != nullptr ? loops.widen : loops.cast[lanes], source.value),
           lanes);
  }

  void Define(Register& target, Operand value, DType held) {
    target.value = value;
    target.held = held;
    uses_[value.place] += target.uses;
    Spend(value);
  }

  void Spend(Operand operand) {
    const bool is_tile = operand.place >= kFirstTilePlace && !operand.uniform;
    if (--uses_[operand.place] == 0 && is_tile) free_tiles_[free_count_++] = operand.place;
  }

  Operand NewPlace(bool uniform) {
    const uint16_t place = uniform           ? next_uniform_++
                           : free_count_ > 0 ? free_tiles_[--free_count_]
                                             : next_tile_++;
    uses_[place] = 1;
    return {place, uniform};
  }

  // The step's operands are spent afterwards, since a wider result could not share their place.
  Operand Emit(TileStep step, bool uniform) {
    const Operand result = NewPlace(uniform);
    step.result = result.place;
    (uniform ? program_.prologue : program_.body).steps.push_back(step);
    return result;
  }

  Operand Unary(UnaryLoop loop, Operand a) {
    const Operand result = Emit({.run = RunUnary, .unary = loop, .a = a}, a.uniform);
    Spend(a);
    return result;
  }

  // Lengthens the last step if it is a chain, and otherwise starts one. A chain ends in a store.
  Operand Link(const DTypeLoops& loops, LinkOp op, Operand a, std::optional<Operand> b = {}) {
    const bool uniform = a.uniform && b.value_or(a).uniform;
    auto& [steps, links] = uniform ? program_.prologue : program_.body;
    const bool open = !steps.empty() && steps.back().run == loops.chain;
    const auto is_held = [&](Operand value) { return open && value.place == steps.back().result; };
    if (b.has_value() && is_held(*b)) {
      std::swap(a, *b);
      op = Reversed(op);
    }
    if (!open)
      steps.push_back({.run = loops.chain, .links = {static_cast<uint32_t>(links.size()), 0}});
    if (!is_held(a)) {
      links.push_back({LinkOp::kLoad, a});
    } else if (uses_[a.place] == 1) {
      links.pop_back();
    }
    links.push_back({op, b.value_or(a)});
    Spend(a);
    if (b.has_value()) Spend(*b);
    const Operand result = NewPlace(uniform);
    links.push_back({LinkOp::kStore, {result.place}});
    steps.back().links.end = links.size();
    steps.back().result = result.place;
    return result;
  }

  // A tile that holds the value, as the result of the body's last step.
  Operand Copy(const DTypeLoops& loops, Operand value) {
    auto& [steps, links] = program_.body;
    const auto begin = static_cast<uint32_t>(links.size());
    const Operand result =
        Emit({.run = loops.chain, .links = {begin, begin + 2}}, /*uniform=*/false);
    links.push_back({LinkOp::kLoad, value});
    links.push_back({LinkOp::kStore, result});
    return result;
  }

  void Finish(Operand value) {
    const DType dtype = kernel_.ResultDType();
    const DTypeLoops& lanes = loops_[LaneDType(dtype)];
    auto& [steps, links] = program_.body;
    if (value.uniform) value = Copy(lanes, value);
    program_.result = value.place;
    if (kernel_.reduction.has_value()) return;
    if (loops_[dtype].narrow != nullptr) {
      Unary(loops_[dtype].narrow, value);
    } else if (steps.empty() || steps.back().result != value.place) {
      Copy(lanes, value);
    }
    program_.result = steps.back().result = kOutputPlace;
    if (steps.back().run == lanes.chain) links.back().operand.place = kOutputPlace;
  }

  const MapKernel& kernel_;
  TileProgram& program_;
  const VectorLoops& loops_ = Loops();
  std::array<Register, MapKernel::kMaxInputs + MapKernel::kMaxInstructions> registers_;
  std::array<int16_t, kPlaceCount> uses_{};
  std::array<uint16_t, kFirstUniformPlace> free_tiles_;
  size_t free_count_ = 0;
  uint16_t next_tile_ = kFirstTilePlace;
  uint16_t next_uniform_ = kFirstUniformPlace;
};

}  // namespace

StridedLayout MergedLayout(const Shape& shape, const Strides& strides) {
  StridedLayout layout{shape, strides};
  MergeDimensions(layout.shape, {&layout.strides, 1});
  return layout;
}

TileProgram Translate(const MapKernel& kernel, FaultLog& faults) {
  TileProgram program;
  Translator(kernel, program).Translate();
  program.output_bytes = DTypeSize(kernel.OutputDType());
  const auto steps = static_cast<int64_t>(kernel.inputs.size() + kernel.program.size());
  program.grain = RoundUp(std::max(kThreadSteps / steps, 8 * kTile), kTile);
  program.faults = &faults;
  return program;
}

}  // namespace gpuyard::server
