#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

// `scores` are logarithms of probabilities, as [batch, classes, ...].
absl::StatusOr<Value> LikelihoodLoss(const Call& call, Value scores) {
  if (scores.rank() < 2) {
    return WrongShape("it takes a batch and classes, not ", ShapeText(scores.shape()));
  }
  Shape shape = scores.shape();
  shape.erase(shape.begin() + 1);
  RETURN_IF_ERROR(CheckShape("the labels", call[1], shape));
  RETURN_IF_ERROR(CheckShape("the weights", call[2], {scores.shape()[1]}));
  Value labels = Cast(call[1], DType::kInt64);
  Value ignored;
  if (call.Has("ignore_index")) {
    ignored = Equal(labels, Integer(call.store(), call.Integer("ignore_index")));
    labels = Where(ignored, Literal(labels, 0), labels);
  }
  const auto counted = [&](Value x) {
    return ignored.present() ? Where(ignored, Literal(x, 0), x) : x;
  };
  Shape one_class = scores.shape();
  one_class[1] = 1;
  ASSIGN_OR_RETURN(
      const Value picked,
      call.As("GatherElements", {scores, Reshape(labels, one_class)}, {{"axis", {1.0}}}));
  Value losses = -Widen(Reshape(picked, shape));
  Value weights = Broadcast(Literal(losses, 1), shape);
  if (call[2].present()) {
    ASSIGN_OR_RETURN(weights, Gather(Widen(call[2]), labels, 0));
    losses = losses * weights;
  }
  losses = counted(losses);
  const auto total = [](Value x) {
    return Reshape(Reduce(Reduction::Op::kSum, x, AxesBetween(0, x.rank())), {});
  };
  const std::string& reduction = call.Text("reduction");
  if (reduction != "none") losses = total(losses);
  if (reduction == "mean") losses = losses / total(counted(weights));
  return Cast(losses, call[0].dtype());
}

absl::StatusOr<Value> NegativeLogLikelihoodLoss(Call& call) {
  return LikelihoodLoss(call, call[0]);
}

absl::StatusOr<Value> SoftmaxCrossEntropyLoss(Call& call) {
  ASSIGN_OR_RETURN(const Value scores, call.As("LogSoftmax", {Widen(call[0])}, {{"axis", {1.0}}}));
  call.later_outputs = {Cast(scores, call[0].dtype())};
  return LikelihoodLoss(call, scores);
}

}  // namespace

std::vector<OpDefinition> LossOps() {
  const std::vector inputs = {Operand("scores"), Operand("labels", &kIndices),
                              Optional(Operand("weights"))};
  const std::vector attributes = {ChoiceAttribute("reduction", {"mean", "sum", "none"}),
                                  IntegerAttribute("ignore_index")};
  return {
      Described(
          {"NegativeLogLikelihoodLoss", inputs, kFloats, NegativeLogLikelihoodLoss, attributes},
          {"Minus each label's entry in `x`, which is [batch, classes, ...]."}),
      Described({"SoftmaxCrossEntropyLoss",
                 inputs,
                 kFloats,
                 SoftmaxCrossEntropyLoss,
                 attributes,
                 {"output", "log_prob"}},
                {"The cross entropy of the logits `x`, which are [batch, classes, ...].",
                 "",
                 {},
                 "",
                 "log_prob"}),
  };
}

}  // namespace gpuyard::server
