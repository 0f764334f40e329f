// RNN, GRU and LSTM, unrolled. The input's product is done once for all steps, and both directions
// are one batch, so a step is one small product and one or two maps.

#include <array>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

struct Activation {
  std::string_view name;
  Value (*formula)(Value x, double alpha, double beta);
  int parameters = 0;  // How many of alpha and beta it takes.
  double alpha = 0;
  double beta = 0;

  bool operator==(const Activation&) const = default;
};

constexpr auto kActivations = std::to_array<Activation>({
    {"Sigmoid", [](Value x, double, double) { return Sigmoid(x); }},
    {"Tanh", [](Value x, double, double) { return Apply(ElementOp::kTanh, x); }},
    {"Relu", [](Value x, double, double) { return Max(x, 0); }},
    {"Softsign", [](Value x, double, double) { return Softsign(x); }},
    {"Softplus", [](Value x, double, double) { return Softplus(x); }},
    {"Elu", [](Value x, double a, double) { return Elu(x, a); }, 1, 1},
    {"LeakyRelu", [](Value x, double a, double) { return Where(x < 0, x * a, x); }, 1, 0.01},
    {"ThresholdedRelu", [](Value x, double a, double) { return Where(a < x, x, Literal(x, 0)); }, 1,
     1},
    {"HardSigmoid", HardSigmoid, 2, 0.2, 0.5},
    {"Affine", [](Value x, double a, double b) { return x * a + b; }, 2, 1, 0},
    {"ScaledTanh", [](Value x, double a, double b) { return Apply(ElementOp::kTanh, x * b) * a; },
     2, 1, 1},
});

// Up to this many elements of state, launching a kernel costs more than doing its work twice.
constexpr int64_t kSmallState = 8192;

// What the three layers share. A state is [directions, batch, hidden], and float32 for half types.
class Recurrence {
 public:
  Recurrence(Call& call, int64_t gates) : call_(call), gates_(gates) {}

  // `usual` are one direction's activations, for a node that names none.
  absl::Status Prepare(const std::vector<std::string>& usual) {
    if (call_[0].rank() != 3 || call_[2].rank() != 3) {
      return WrongShape("X and R need three dimensions, but are ", ShapeText(call_[0].shape()),
                        " and ", ShapeText(call_[2].shape()));
    }
    const Value x = InLayout(call_[0]);
    steps_ = x.shape()[0];
    directions_ = call_.Text("direction") == "bidirectional" ? 2 : 1;
    hidden_ = call_[2].shape()[2];
    state_ = {directions_, x.shape()[1], hidden_};
    if (call_.Has("hidden_size") && call_.Integer("hidden_size") != hidden_) {
      return WrongShape("hidden_size differs from the last size of R, which is ", hidden_);
    }
    const int64_t width = gates_ * hidden_;
    RETURN_IF_ERROR(CheckShape("W", call_[1], {directions_, width, x.shape()[2]}));
    RETURN_IF_ERROR(CheckShape("R", call_[2], {directions_, width, hidden_}));
    RETURN_IF_ERROR(CheckShape("B", call_[3], {directions_, 2 * width}));
    RETURN_IF_ERROR(CheckShape("sequence_lens", call_[4], {state_[1]}));
    RETURN_IF_ERROR(ReadActivations(usual));
    const Value rows = Reshape(x, {1, steps_ * state_[1], x.shape()[2]});
    projected_ = Widen(Reshape(Product(rows, TransposeMatrices(call_[1])),
                               {directions_, steps_, state_[1], width}));
    if (!call_[3].present()) return call_.store().status();
    const Value biases = Widen(Reshape(call_[3], {directions_, 1, 1, 2 * width}));
    Value recurrent = Slice(biases, 3, {width, 1, width});
    if (call_.Has("linear_before_reset") && call_.Flag("linear_before_reset")) {
      const Value column = Positions(call_.store(), width);
      recurrent =
          Where(column < Integer(call_.store(), 2 * hidden_), recurrent, Literal(biases, 0));
    }
    projected_ = projected_ + (Slice(biases, 3, {.count = width}) + recurrent);
    return call_.store().status();
  }

  // False also once the steps have passed the limit on a graph's size.
  bool HasStep(int64_t step) const { return step < steps_ && call_.store().status().ok(); }
  const Shape& state() const { return state_; }

  absl::StatusOr<Value> Initial(size_t input, std::string_view role) const {
    if (!call_[input].present()) return Broadcast(Literal(projected_, 0), state_);
    const Shape batch_first = {state_[1], directions_, hidden_};
    RETURN_IF_ERROR(CheckShape(role, call_[input], call_.Flag("layout") ? batch_first : state_));
    return Widen(InLayout(call_[input]));
  }

  // One gate's columns, of a tensor whose last axis has the gates side by side.
  Value Gate(Value all, int64_t gate) const {
    if (all.rank() == 2) all = Reshape(all, {directions_, 1, all.shape()[1]});
    return Widen(Slice(all, 2, {gate * hidden_, 1, hidden_}));
  }

  // What the input and the biases give to a gate.
  Value Input(int64_t step, int64_t gate) const {
    return View(projected_, state_,
                {Along(0, directions_), TimeAt(step), Along(1, state_[1]),
                 Along(2, hidden_, 1, gate * hidden_)});
  }

  // The product of `h` with the recurrent weights of `count` gates.
  Value Recur(Value h, int64_t first_gate, int64_t count) const {
    const Value weights = Slice(call_[2], 1, {first_gate * hidden_, 1, count * hidden_});
    return Product(Cast(h, weights.dtype()), TransposeMatrices(weights));
  }

  Value Clipped(Value x) const {
    return call_.Has("clip") ? Min(Max(x, -call_.Real("clip")), call_.Real("clip")) : x;
  }

  Value Activate(size_t which, Value x) const {
    const Activation& forward = activations_[which];
    const Activation& backward =
        activations_[which + activations_.size() / directions_ * (directions_ - 1)];
    const Value result = forward.formula(x, forward.alpha, forward.beta);
    if (forward == backward) return result;
    return Where(IsFirstOfTwo(3), result, backward.formula(x, backward.alpha, backward.beta));
  }

  // A sequence keeps its state at the times past its length.
  Value Advance(int64_t step, Value before, Value after) const {
    if (!call_[4].present()) return after;
    const Value time = View(Positions(call_.store(), steps_), {directions_, 1, 1}, {TimeAt(step)});
    return Where(time < Lengths(), after, before);
  }

  // True for the first half of a tensor of this rank, whose first size is 2.
  Value IsFirstOfTwo(int64_t rank) const {
    return Equal(AlongAxis(Positions(call_.store(), 2), 0, rank), 0);
  }

  Value Final(Value state) const { return InLayout(Cast(state, call_[0].dtype())); }

  // Each of `history` has `parts` states, of which the first is that step's output.
  absl::StatusOr<Value> Outputs(std::span<const Value> history, int64_t parts = 1) const {
    RETURN_IF_ERROR(call_.store().status());
    const Shape shape = {steps_, directions_, state_[1], hidden_};
    Value y = Broadcast(Literal(projected_, 0), shape);
    if (y.count() > 0) {
      ASSIGN_OR_RETURN(y, Concatenate(history, 0));
      y = Slice(Reshape(y, {steps_, parts * directions_, state_[1], hidden_}), 1,
                {.count = directions_});
      const Value reversed = Slice(y, 0, {steps_ - 1, -1, steps_});
      if (directions_ == 2) y = Where(IsFirstOfTwo(3), y, reversed);
      if (call_.Text("direction") == "reverse") y = reversed;
    }
    if (call_[4].present()) {
      y = Where(AlongAxis(Positions(call_.store(), steps_), 0, 4) < Lengths(), y, Literal(y, 0));
    }
    y = Cast(y, call_[0].dtype());
    return call_.Flag("layout") ? Transpose(y, {2, 0, 1, 3}) : y;
  }

 private:
  Value InLayout(Value x) const { return call_.Flag("layout") ? Transpose(x, {1, 0, 2}) : x; }
  Value Lengths() const { return AlongAxis(Cast(call_[4], DType::kInt64), 0, 2); }

  // The time that each direction has reached.
  AxisMap TimeAt(int64_t step) const {
    const int64_t backward = steps_ - 1 - step;
    if (directions_ == 2 && backward != step) return {0, backward - step, step};
    return {.start = call_.Text("direction") == "reverse" ? backward : step};
  }

  absl::Status ReadActivations(const std::vector<std::string>& usual) {
    std::vector<std::string> names = call_.Texts("activations");
    const size_t count = usual.size() * directions_;
    for (size_t i = 0; !call_.Has("activations") && i < count; ++i) {
      names.push_back(usual[i % usual.size()]);
    }
    // ONNX's own default for RNN names two, whatever the direction.
    if (names.size() != count && names.size() != 2 * usual.size()) {
      return Invalid("activations needs ", usual.size(), " names for each direction");
    }
    const std::vector<double> alphas = call_.Reals("activation_alpha");
    const std::vector<double> betas = call_.Reals("activation_beta");
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    for (const std::string& name : std::span(names).first(count)) {
      Activation activation = *std::ranges::find(kActivations, name, &Activation::name);
      if (activation.parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
      if (activation.parameters >= 2 && beta != betas.end()) activation.beta = *beta++;
      activations_.push_back(activation);
    }
    return absl::OkStatus();
  }

  Call& call_;
  const int64_t gates_;
  int64_t steps_ = 0;
  int64_t directions_ = 1;
  int64_t hidden_ = 0;
  Shape state_;
  std::vector<Activation> activations_;
  Value projected_;  // [directions, time, batch, gates * hidden]
};

absl::StatusOr<Value> Rnn(Call& call) {
  Recurrence layer(call, 1);
  RETURN_IF_ERROR(layer.Prepare({"Tanh"}));
  ASSIGN_OR_RETURN(Value h, layer.Initial(5, "initial_h"));
  std::vector<Value> history;
  for (int64_t step = 0; h.count() > 0 && layer.HasStep(step); ++step) {
    const Value sum = layer.Input(step, 0) + Widen(layer.Recur(h, 0, 1));
    h = history.emplace_back(layer.Advance(step, h, layer.Activate(0, layer.Clipped(sum))));
  }
  call.later_outputs = {layer.Final(h)};
  return layer.Outputs(history);
}

// The gates are update, reset and candidate.
absl::StatusOr<Value> Gru(Call& call) {
  Recurrence layer(call, 3);
  RETURN_IF_ERROR(layer.Prepare({"Sigmoid", "Tanh"}));
  ASSIGN_OR_RETURN(Value h, layer.Initial(5, "initial_h"));
  const bool resets_last = call.Flag("linear_before_reset");
  std::vector<Value> history;
  for (int64_t step = 0; h.count() > 0 && layer.HasStep(step); ++step) {
    const Value recurred = layer.Recur(h, 0, resets_last ? 3 : 2);
    const auto activate = [&](size_t activation, int64_t gate, Value from_state) {
      return layer.Activate(activation, layer.Clipped(layer.Input(step, gate) + from_state));
    };
    const Value update = activate(0, 0, layer.Gate(recurred, 0));
    const Value reset = activate(0, 1, layer.Gate(recurred, 1));
    Value memory = resets_last ? layer.Gate(recurred, 2) : Widen(layer.Recur(reset * h, 2, 1));
    if (resets_last)
      memory = reset * (call[3].present() ? memory + layer.Gate(call[3], 5) : memory);
    const Value next = (1 - update) * activate(1, 2, memory) + update * h;
    h = history.emplace_back(layer.Advance(step, h, next));
  }
  call.later_outputs = {layer.Final(h)};
  return layer.Outputs(history);
}

// The gates are input, output, forget and candidate.
absl::StatusOr<Value> Lstm(Call& call) {
  Recurrence layer(call, 4);
  RETURN_IF_ERROR(layer.Prepare({"Sigmoid", "Tanh", "Tanh"}));
  ASSIGN_OR_RETURN(Value h, layer.Initial(5, "initial_h"));
  ASSIGN_OR_RETURN(Value c, layer.Initial(6, "initial_c"));
  const Shape& state = layer.state();
  RETURN_IF_ERROR(CheckShape("P", call[7], {state[0], 3 * state[2]}));
  // A map has one output. So for a small state, one map makes h and c as the halves of a tensor.
  const bool paired = h.count() <= kSmallState && !IsHalf(call[0].dtype());
  const auto spread = [&](Value x) {
    return paired ? Broadcast(x, {2, state[0], state[1], state[2]}) : x;
  };
  std::vector<Value> history;
  for (int64_t step = 0; h.count() > 0 && layer.HasStep(step); ++step) {
    const Value recurred = layer.Recur(h, 0, 4);
    const auto gate = [&](size_t activation, int64_t index, Value peeped) {
      Value sum = spread(layer.Input(step, index)) + spread(layer.Gate(recurred, index));
      if (call[7].present() && peeped.present()) sum = sum + layer.Gate(call[7], index) * peeped;
      return layer.Activate(activation, layer.Clipped(sum));
    };
    const Value input = gate(0, 0, c);
    const Value forget = call.Flag("input_forget") ? 1 - input : gate(0, 2, c);
    const Value cell = forget * c + input * gate(1, 3, {});
    h = layer.Advance(step, h, gate(0, 1, cell) * layer.Activate(2, cell));
    c = layer.Advance(step, c, cell);
    history.push_back(paired ? Where(layer.IsFirstOfTwo(4), h, c) : h);
    if (!paired) continue;
    h = Reshape(Slice(history.back(), 0, {0, 1, 1}), state);
    c = Reshape(Slice(history.back(), 0, {1, 1, 1}), state);
  }
  call.later_outputs = {layer.Final(h), layer.Final(c)};
  return layer.Outputs(history, paired ? 2 : 1);
}

std::vector<InputSpec> RecurrentInputs(std::vector<InputSpec> own = {}) {
  own.insert(own.begin(),
             {Operand("X"), Operand("W"), Operand("R"), Optional(Operand("B")),
              Optional(Operand("sequence_lens", &kIndices)), Optional(Operand("initial_h"))});
  return own;
}

std::vector<AttributeSpec> RecurrentAttributes(std::vector<AttributeSpec> own = {}) {
  AttributeSpec activations{"activations", AttributeSpec::Kind::kTexts};
  for (const Activation& it : kActivations) activations.choices.push_back(it.name);
  own.insert(own.begin(), {ChoiceAttribute("direction", {"forward", "reverse", "bidirectional"}),
                           IntegerAttribute("hidden_size"),
                           IntegerAttribute("layout", 0),
                           NumberAttribute("clip"),
                           activations,
                           {"activation_alpha", AttributeSpec::Kind::kNumbers},
                           {"activation_beta", AttributeSpec::Kind::kNumbers}});
  return own;
}

}  // namespace

std::vector<OpDefinition> RecurrentOps() {
  return {
      Described({"RNN", RecurrentInputs(), kFloats, Rnn, RecurrentAttributes(), {"Y", "Y_h"}},
                {"A plain recurrent layer over [time, batch, size]: all states, and the last.",
                 "",
                 {},
                 "rnn"}),
      Described({"GRU",
                 RecurrentInputs(),
                 kFloats,
                 Gru,
                 RecurrentAttributes({FlagAttribute("linear_before_reset")}),
                 {"Y", "Y_h"}},
                {"A GRU layer over [time, batch, size]: all states, and the last.", "", {}, "gru"}),
      Described({"LSTM",
                 RecurrentInputs({Optional(Operand("initial_c")), Optional(Operand("P"))}),
                 kFloats,
                 Lstm,
                 RecurrentAttributes({FlagAttribute("input_forget")}),
                 {"Y", "Y_h", "Y_c"}},
                {"An LSTM layer over [time, batch, size]: all states, the last, and the last cell.",
                 "",
                 {},
                 "lstm"}),
  };
}

}  // namespace gpuyard::server
