#include "server/graph/prepared_weights.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <ranges>

#include "server/protocol/wire.h"

namespace gpuyard::server {
namespace {

// A result may be this much larger than its weights, as a cast makes it. A broadcast to the job's
// shapes is not worth the memory.
constexpr double kMaxGrowth = 2;

class WeightPreparer {
 public:
  WeightPreparer(const ProgramOptions& options, Round& round, Program& program)
      : options_(options),
        given_(*options.round),
        round_(round),
        program_(program),
        tasks_(program.tasks),
        recipes_(tasks_.size()),
        reader_(tasks_.size(), kNone) {}

  void Prepare() {
    for (size_t i = 0; i < tasks_.size(); ++i) recipes_[i] = RecipeOf(tasks_[i]);
    FindReaders();
    for (size_t i = 0; i < tasks_.size(); ++i) FindOwnerOfConstants(i);
    if (!options_.unfused) KeepResults();
    if (!given_.prepared.empty()) UseResults();
  }

 private:
  // How a task follows from a model's own tensors. Equal keys give equal results.
  struct Recipe {
    PreparedWeight name{.owner = kNone};  // It has no owner if it reads no weight.
    double weight_bytes = 0;
    bool keeps = true;  // Whether the job keeps all those weights.
  };

  static bool IsWorthKeeping(const Task& task, const Recipe& recipe) {
    return static_cast<double>(task.bytes) <= kMaxGrowth * recipe.weight_bytes;
  }

  std::optional<Recipe> RecipeOf(const Task& task) const {
    if (!program_.graph->nodes[task.node].from_model) return std::nullopt;
    if (task.kind == Task::Kind::kSource) return RecipeOfSource(task);
    const bool is_view = task.kind == Task::Kind::kView;
    if (!is_view && task.kind != Task::Kind::kKernel) return std::nullopt;
    if (task.kernel.As<RandomUniformKernel>() != nullptr) return std::nullopt;
    Recipe recipe;
    auto& [owner, key] = recipe.name;
    for (const int32_t input : task.inputs) {
      if (!recipes_[input].has_value()) return std::nullopt;
      const auto& [name, weight_bytes, keeps] = *recipes_[input];
      if (owner != kNone && name.owner != kNone && name.owner != owner) return std::nullopt;
      owner = std::max(owner, name.owner);
      key = absl::HashOf(key, name.key);
      recipe.weight_bytes += weight_bytes;
      recipe.keeps = recipe.keeps && keeps;
    }
    if (is_view) return recipes_[task.inputs[0]];
    if (owner != kNone && !IsWorthKeeping(task, recipe)) return std::nullopt;
    const auto steps = std::make_shared<const std::vector<Step>>(1, Step{task.kernel});
    key = absl::HashOf(key, task.bytes, EncodeRequest(RunStage{.steps = steps}));
    return recipe;
  }

  std::optional<Recipe> RecipeOfSource(const Task& task) const {
    if (task.constant.has_value()) {
      const std::string_view bytes(reinterpret_cast<const char*>(task.constant->bytes().data()),
                                   task.bytes);
      return Recipe{{kNone, absl::HashOf(bytes)}, static_cast<double>(task.bytes)};
    }
    const int64_t first = std::ssize(program_.graph->feeds) - std::ssize(given_.weights);
    if (task.feed < first || task.feed >= std::ssize(program_.graph->feeds)) return std::nullopt;
    const auto [owner, index] = given_.weights[task.feed - first];
    return Recipe{{owner, absl::HashOf(index)},
                  static_cast<double>(task.bytes),
                  options_.feeds[task.feed].kept};
  }

  // Gives each task with a recipe the first task without one that reads it, or a view of it.
  void FindReaders() {
    for (auto i = static_cast<int32_t>(tasks_.size()); i-- > 0;) {
      const bool passes_on = recipes_[i].has_value() && tasks_[i].kind == Task::Kind::kView;
      const int32_t reader = passes_on ? reader_[i] : recipes_[i].has_value() ? kNone : i;
      for (const int32_t input : tasks_[i].inputs) {
        if (reader != kNone && recipes_[input].has_value()) reader_[input] = reader;
      }
    }
  }

  // A model's smallest tensors are constants. What is made of them alone, such as a short bias,
  // goes with the weights that its reader takes first.
  void FindOwnerOfConstants(size_t task) {
    std::optional<Recipe>& recipe = recipes_[task];
    if (reader_[task] == kNone || recipe->name.owner != kNone ||
        !IsWorthKeeping(tasks_[task], *recipe)) {
      return;
    }
    for (const int32_t input : tasks_[reader_[task]].inputs | std::views::take(4)) {
      if (!recipes_[input].has_value() || recipes_[input]->name.owner == kNone) continue;
      recipe->name.owner = recipes_[input]->name.owner;
      recipe->keeps = recipes_[input]->keeps;
    }
  }

  bool IsResult(size_t task) const {
    return reader_[task] != kNone && tasks_[task].kind == Task::Kind::kKernel &&
           tasks_[task].bytes > 0 && recipes_[task]->name.owner != kNone;
  }

  static bool CopiesAllOf(const Task& task, const Task& input) {
    if (task.kind == Task::Kind::kView || task.kernel.As<ConcatKernel>() != nullptr) return true;
    return task.kernel.As<MapKernel>() != nullptr &&
           ElementCount(input.type.shape) == ElementCount(task.type.shape);
  }

  void KeepResults() {
    std::vector<int32_t> results;
    std::vector<bool> replaced(tasks_.size());
    for (int32_t i = 0; i < std::ssize(tasks_); ++i) {
      if (!IsResult(i) || !recipes_[i]->keeps) continue;
      Task& task = tasks_[i];
      results.push_back(i);
      round_.prepared.push_back(recipes_[i]->name);
      // It stays where it is made, so that must be where it is read.
      if (program_.NodeOf(i).pin_class == program_.NodeOf(reader_[i]).pin_class) {
        task.group = tasks_[reader_[i]].group;
      }
      replaced[i] = true;
    }
    // A result that is not a whole copy may suit only this job's shapes, so later jobs may need its
    // weights.
    for (size_t i = tasks_.size(); i-- > 0;) {
      for (const int32_t input : tasks_[i].inputs) {
        replaced[input] = replaced[input] || (replaced[i] && reader_[input] == kNone &&
                                              CopiesAllOf(tasks_[i], tasks_[input]));
      }
    }
    std::vector<int32_t>& outputs = program_.outputs;
    const std::vector<int32_t> weights(outputs.end() - std::ssize(round_.kept_feeds),
                                       outputs.end());
    outputs.resize(outputs.size() - weights.size());
    round_.kept_feeds.clear();
    for (const int32_t weight : weights) {
      if (replaced[weight]) continue;
      outputs.push_back(weight);
      round_.kept_feeds.push_back(tasks_[weight].feed);
    }
    outputs.insert(outputs.end(), results.begin(), results.end());
  }

  void UseResults() {
    absl::flat_hash_map<std::pair<int32_t, uint64_t>, int32_t> feeds;
    auto feed = static_cast<int32_t>(program_.graph->feeds.size() + given_.known.size());
    for (const auto [owner, key] : given_.prepared) feeds[{owner, key}] = feed++;

    // For each task, itself if it stays, and otherwise a result that it led to.
    std::vector<int32_t> heirs(tasks_.size(), kNone);
    for (const int32_t output : program_.outputs) heirs[output] = output;
    for (auto i = static_cast<int32_t>(tasks_.size()); i-- > 0;) {
      Task& task = tasks_[i];
      if (heirs[i] == kNone) heirs[i] = i;
      const auto found =
          IsResult(i) ? feeds.find({recipes_[i]->name.owner, recipes_[i]->name.key}) : feeds.end();
      for (const int32_t input : task.inputs) {
        if (heirs[i] == i && found == feeds.end()) {
          heirs[input] = input;
        } else if (heirs[input] == kNone) {
          heirs[input] = heirs[i];
        }
      }
      if (found == feeds.end()) continue;
      task = {.node = task.node,
              .group = task.group,
              .type = task.type,
              .bytes = task.bytes,
              .feed = found->second};
    }
    RemoveTasks(heirs);
  }

  void RemoveTasks(const std::vector<int32_t>& heirs) {
    std::vector<int32_t> places(tasks_.size());
    std::vector<Task> staying;
    for (int32_t i = 0; i < std::ssize(tasks_); ++i) {
      if (heirs[i] != i) continue;
      places[i] = static_cast<int32_t>(staying.size());
      for (int32_t& input : staying.emplace_back(std::move(tasks_[i])).inputs)
        input = places[input];
    }
    tasks_ = std::move(staying);
    for (int32_t& output : program_.outputs) output = places[output];
    for (Fate& fate : program_.fates) {
      if (fate.task == kNone) continue;
      if (heirs[fate.task] != fate.task) fate.kind = Fate::Kind::kFused;
      fate.task = places[heirs[fate.task]];
    }
  }

  const ProgramOptions& options_;
  const RoundOptions& given_;
  Round& round_;
  Program& program_;
  std::vector<Task>& tasks_;
  std::vector<std::optional<Recipe>> recipes_;
  std::vector<int32_t> reader_;
};

}  // namespace

void PrepareWeights(const ProgramOptions& options, Round& round, Program& program) {
  if (!options.round->weights.empty()) WeightPreparer(options, round, program).Prepare();
}

}  // namespace gpuyard::server
