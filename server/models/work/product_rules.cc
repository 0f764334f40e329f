// Rules for the ops that do most of a model's work: products, windows, attention and the like.
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "server/models/work/step.h"

namespace gpuyard::server::work {
namespace {

// A product with few rows takes as long as reading its weights does.
void CountProduct(Step& step, double multiplications, double weights) {
  step.operations = std::max(2 * multiplications, kOperationsPerElement * weights);
}

// In these quantized ops, the first operand's scale and zero point come before the second operand.
const Numbers& SecondOperand(const Step& step) {
  return step.ShapeOf(step.op().starts_with("QLinear") || step.op() == "QGemm" ? 3 : 1);
}

Numbers TransposedIf(Numbers shape, double flag) {
  if (flag != 0 && shape.size() >= 2) std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

Numbers BatchOf(const Numbers& matrices) {
  return {matrices.begin(), matrices.end() - std::min<size_t>(matrices.size(), 2)};
}

void MatMul(Step& step) {
  Numbers a = TransposedIf(step.ShapeOf(0), step.Number("transA", 0));
  const Numbers b = TransposedIf(SecondOperand(step), step.Number("transB", 0));
  const double depth = At(b, b.size() == 1 ? -1 : -2);
  // An earlier guess may have left the right number of elements in the wrong shape.
  if (At(a, -1) != depth) a = {std::ceil(Count(a) / std::max(depth, 1.0)), depth};
  Numbers shape = Broadcast(BatchOf(a), BatchOf(b));
  if (a.size() >= 2) shape.push_back(At(a, -2));
  if (b.size() >= 2) shape.push_back(b.back());
  CountProduct(step, Count(shape) * depth, Count(b));
  step.AddOutput(std::move(shape));
}

// Its weights are packed, so attributes give their sizes.
void PackedMatMul(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const double columns = step.Number("N", 1);
  CountProduct(step, Count(shape) * columns, step.Number("K", 1) * columns);
  Replace(shape, -1, columns);
  step.AddOutput(std::move(shape));
}

void Distances(Step& step) {
  const double points = At(step.ShapeOf(1), 0);
  CountProduct(step, Count(step.ShapeOf(0)) * points, Count(step.ShapeOf(1)));
  step.AddOutput({At(step.ShapeOf(0), 0), points});
}

// The sizes of Einsum's letters, and of the axes that its ellipsis covers.
struct Letters {
  std::map<char, double> sizes;
  Numbers ellipsis;

  double CountOf(std::string_view letters) const {
    double count = letters.find('.') == std::string_view::npos ? 1 : Count(ellipsis);
    for (const auto& [letter, size] : sizes) {
      if (letters.find(letter) != std::string_view::npos) count *= size;
    }
    return count;
  }

  void Read(std::string_view term, const Numbers& shape) {
    size_t axis = 0;
    for (size_t i = 0; i < term.size() && axis < shape.size(); ++i) {
      if (term[i] != '.') {
        sizes[term[i]] = std::max(sizes[term[i]], shape[axis++]);
      } else if (const size_t after = term.size() - i - 1; axis + after <= shape.size()) {
        ellipsis = Broadcast(ellipsis, {shape.begin() + axis, shape.end() - after});
        axis = shape.size() - after;
      }
    }
  }
};

// ONNX Runtime takes the operands from left to right, and sums over a letter after its last use.
void Einsum(Step& step) {
  const std::string equation =
      absl::StrReplaceAll(step.Text("equation"), {{" ", ""}, {"...", "."}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  Letters letters;
  for (size_t i = 0; i < terms.size(); ++i) letters.Read(terms[i], step.ShapeOf(i));
  std::string result = sides.size() > 1 ? sides[1] : ".";
  for (const auto& [letter, size] : letters.sizes) {
    if (sides.size() == 1 && std::ranges::count(sides[0], letter) == 1) result += letter;
  }
  double operations = kOperationsPerElement * Count(step.ShapeOf(0));
  std::string live = terms[0];
  size_t end = terms[0].size();
  for (const std::string& term : std::span(terms).subspan(1)) {
    live += term;
    operations += 2 * letters.CountOf(live);
    end += 1 + term.size();
    const std::string later = sides[0].substr(end) + result;
    std::erase_if(live, [&](char letter) { return later.find(letter) == std::string::npos; });
  }
  Numbers shape;
  for (const char letter : result) {
    const Numbers sizes = letter == '.' ? letters.ellipsis : Numbers{letters.sizes[letter]};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
  }
  step.operations = operations;
  step.AddOutput(std::move(shape));
}

Numbers SpatialAxes(const Numbers& shape) {
  return {shape.begin() + std::min<size_t>(shape.size(), 2), shape.end()};
}

// The shape that a window gives when it slides over the first input, or spreads it out.
Numbers Slide(const Step& step, const Numbers& window, double channels) {
  const Numbers sizes = SpatialAxes(step.ShapeOf(0));
  const Numbers pads = step.List("pads");
  const bool same = step.Text("auto_pad").starts_with("SAME");
  const int rank = static_cast<int>(sizes.size());
  Numbers shape = {At(step.ShapeOf(0), 0), channels};
  for (int i = 0; i < rank; ++i) {
    const double stride = At(step.List("strides"), i);
    const double reach = (At(window, i) - 1) * At(step.List("dilations"), i) + 1;
    const double padding = At(pads, i, 0) + At(pads, rank + i, 0);
    if (step.op() == "ConvTranspose") {
      const double extra = At(step.List("output_padding"), i, 0);
      const double size =
          same ? sizes[i] * stride : (sizes[i] - 1) * stride + reach + extra - padding;
      shape.push_back(At(step.List("output_shape"), i - rank, size));
    } else {
      const double moves = (same ? sizes[i] - 1 : sizes[i] + padding - reach) / stride;
      shape.push_back(1 +
                      (step.Number("ceil_mode", 0) != 0 ? std::ceil(moves) : std::floor(moves)));
    }
  }
  return shape;
}

void Conv(Step& step) {
  const Numbers& weights = SecondOperand(step);
  step.AddOutput(Slide(step, SpatialAxes(weights), At(weights, 0)));
  CountProduct(step, Count(step.outputs[0].shape) * Count(weights, 1), Count(weights));
}

void ConvTranspose(Step& step) {
  const Numbers& weights = step.ShapeOf(1);
  step.AddOutput(Slide(step, SpatialAxes(weights), At(weights, 1) * step.Number("group", 1)));
  CountProduct(step, Count(step.ShapeOf(0)) * Count(weights, 1), Count(weights));
}

void Pool(Step& step) {
  const bool global = step.op().find("Global") != std::string::npos;
  const Numbers window = global ? SpatialAxes(step.ShapeOf(0)) : step.List("kernel_shape");
  step.AddOutput(Slide(step, window, At(step.ShapeOf(0), 1)));
  step.operations = Count(step.outputs[0].shape) * (Count(window) + kOperationsPerElement);
}

// Each weight is used once for each step of each sequence.
void Recurrent(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  const double directions = At(step.ShapeOf(1), 0);
  const double hidden = step.Number("hidden_size", At(step.ShapeOf(2), -1));
  const double weights = Count(step.ShapeOf(1)) + Count(step.ShapeOf(2));
  CountProduct(step, Count(input, 0, 2) * weights, weights);
  if (step.Number("layout", 0) == 0) {
    step.AddOutput({At(input, 0), directions, At(input, 1), hidden});
    step.AddOutput({directions, At(input, 1), hidden});
  } else {
    step.AddOutput({At(input, 0), At(input, 1), directions, hidden});
    step.AddOutput({At(input, 0), directions, hidden});
  }
}

// Its inputs are queries, keys and values, as [batch, length, width] or [batch, heads, length,
// width]. The keys and values of earlier calls are in the second form.
void Attention(Step& step) {
  Numbers shape = step.ShapeOf(0);
  double keys = At(step.ShapeOf(1), -2);
  if (!step.HasInput(1)) {
    // The keys and values are packed with the queries.
    const double heads = step.Number("num_heads", 1);
    const double share = heads / (heads + 2 * step.Number("kv_num_heads", heads));
    keys = At(shape, 1);
    shape = {At(shape, 0), keys, std::round(Count(shape, 2) * share)};
  }
  const size_t past = step.op() == "Attention" ? 4 : step.op() == "MultiHeadAttention" ? 6 : 3;
  keys += At(step.ShapeOf(past), -2, 0);
  const double queries = Count(shape);
  if (step.HasInput(2) && step.ShapeOf(1).size() == shape.size()) {
    // A head's values may be wider or narrower than its keys.
    Replace(shape, -1, At(shape, -1) * At(step.ShapeOf(2), -1) / At(step.ShapeOf(1), -1));
  }
  // Each element of the queries meets each key, and each element of the result each value.
  step.operations = 2 * (queries + Count(shape)) * keys;
  step.AddOutput(std::move(shape));
  Numbers present = step.ShapeOf(past);
  Replace(present, -2, keys);
  step.AddOutput(std::move(present));
}

// It first makes the queries, keys and values from its input, with one matrix of weights.
void ProjectingAttention(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const double columns = At(step.ShapeOf(1), -1);
  const double projection = 2 * Count(shape) * columns;
  Replace(shape, -1, At(step.List("qkv_hidden_sizes"), 2, columns / 3));
  const double keys = At(shape, 1) + At(step.ShapeOf(step.op() == "Attention" ? 4 : 8), -2, 0);
  step.operations = projection + 4 * Count(shape) * keys;
  step.AddOutput(std::move(shape));
}

// Each row goes through `k` of the experts. The experts' weights are the inputs of rank 3.
void MixtureOfExperts(Step& step) {
  const Numbers& input = step.ShapeOf(0);
  double weights = 0;
  for (size_t i = 2; i < step.input_count(); ++i) {
    if (step.ShapeOf(i).size() == 3) weights += step.Number("k", 1) * Count(step.ShapeOf(i), 1);
  }
  CountProduct(step, Count(input, 0, input.size() - 1) * weights, weights);
  step.AddOutput(input);
}

void Fourier(Step& step) {
  Numbers shape = step.ShapeOf(0);
  double length = At(shape, step.Number("axis", -2));
  if (step.op() == "STFT") {
    length = step.HasInput(2) ? At(step.ShapeOf(2), 0) : At(step.Setting("", 3), 0);
    const double frames = std::floor((At(shape, 1) - length) / At(step.Setting("", 1), 0)) + 1;
    shape = {At(shape, 0), frames, step.Number("onesided", 1) != 0 ? length / 2 + 1 : length, 2};
  }
  Replace(shape, -1, 2);
  step.operations = kOperationsPerElement * Count(shape) * std::log2(length + 1);
  step.AddOutput(std::move(shape));
}

// A classical model gives a label for each row if it is a classifier, and then the row's scores.
void PredictRows(Step& step, double operations_per_row) {
  const double rows = At(step.ShapeOf(0), -2);
  const double classes = step.Length("classlabels_ints") + step.Length("classlabels_int64s") +
                         step.Length("classlabels_strings");
  step.operations = rows * operations_per_row;
  if (classes > 0) step.AddOutput({rows});
  step.AddOutput({rows, std::max(classes, step.Number("n_targets", step.Number("targets", 1)))});
}

void LinearModel(Step& step) {
  PredictRows(step, 2 * (step.Length("coefficients") + step.Length("support_vectors")));
}

// A row goes down each tree. Each node on its way takes several reads and a branch.
void Forest(Step& step) {
  constexpr double kOperationsPerNode = 4 * kOperationsPerElement;
  const double nodes = step.Length("nodes_featureids");
  const Outline::Attribute* ids = step.Find("nodes_treeids");
  const double trees = std::max({1.0, step.Length("tree_roots"), ids != nullptr ? ids->runs : 0});
  PredictRows(step, kOperationsPerNode * trees * std::log2(nodes / trees + 1));
}

}  // namespace

void AddProductRules(RuleTable& table) {
  AddRule(table,
          "DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm GemmFastGelu MatMul MatMulInteger "
          "MatMulInteger16 MatMulIntegerToFloat QGemm QLinearMatMul TransposeMatMul",
          MatMul);
  AddRule(table, "MatMulBnb4 MatMulNBits", PackedMatMul);
  AddRule(table, "CDist", Distances);
  AddRule(table, "Einsum", Einsum);
  AddRule(table, "Conv ConvInteger DeformConv FusedConv QLinearConv", Conv);
  AddRule(table, "ConvTranspose", ConvTranspose);
  AddRule(table,
          "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool "
          "QLinearAveragePool QLinearGlobalAveragePool",
          Pool);
  AddRule(table, "DynamicQuantizeLSTM GRU LSTM RNN", Recurrent);
  AddRule(table, "Attention GroupQueryAttention MultiHeadAttention", Attention);
  AddRule(table, "com.microsoft.Attention QAttention", ProjectingAttention);
  AddRule(table, "MoE QMoE", MixtureOfExperts);
  AddRule(table, "DFT STFT", Fourier);
  AddRule(table, "LinearClassifier LinearRegressor SVMClassifier SVMRegressor", LinearModel);
  AddRule(table, "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", Forest);
}

}  // namespace gpuyard::server::work
