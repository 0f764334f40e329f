#include "server/placement/split/chains.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "server/graph/kernel_work.h"
#include "server/placement/candidates.h"

namespace gpuyard::server {
namespace {

// About a product of two 400 by 400 matrices.
constexpr double kLargeProductFlops = 1e8;
// Devices whose measured speeds are this close get equal shares, since the difference may be noise.
constexpr double kAlikeRatio = 1.1;
constexpr int64_t kMaxTiles = 64;

using Members = std::map<int32_t, Division>;

// By each dimension of the batch, by rows and by columns.
std::vector<Cut> CutsOf(const MatMulKernel& kernel) {
  Shape shape = kernel.batch;
  shape.insert(shape.end(), {kernel.m, kernel.n});
  std::vector<Cut> cuts;
  int64_t outer = 1;
  for (const int64_t size : shape) {
    if (size > 1) cuts.push_back({outer, size, ElementCount(shape) / outer / size});
    outer *= size;
  }
  if (kernel.packed) cuts.pop_back();  // Its columns, of which it has many.
  return cuts;
}

// By each dimension of the batch, and by queries.
std::vector<Cut> CutsOf(const AttentionKernel& kernel) {
  const int64_t count = ElementCount(kernel.batch) * kernel.queries * kernel.value_depth;
  std::vector<Cut> cuts;
  const auto add = [&](int64_t size, int64_t stride) {
    if (size > 1) cuts.push_back({count / size / stride, size, stride});
  };
  for (size_t i = 0; i < kernel.batch.size(); ++i)
    add(kernel.batch[i], kernel.output.batch_strides[i]);
  add(kernel.queries, kernel.output.row_stride);
  return cuts;
}

// Attention counts, since it is two of them.
bool IsProduct(const Task& task) {
  return task.kernel.As<MatMulKernel>() != nullptr || task.kernel.As<AttentionKernel>() != nullptr;
}

std::vector<Cut> CutsOf(const Task& product) {
  const auto* attention = product.kernel.As<AttentionKernel>();
  return attention != nullptr ? CutsOf(*attention)
                              : CutsOf(std::get<MatMulKernel>(*product.kernel));
}

// Libraries like sizes that are multiples of a power of two. Rounding up puts the larger pieces
// first, so that later ones fit in their places.
std::vector<Chain::Share> ShareOut(int64_t length, const std::vector<int32_t>& devices,
                                   std::vector<double> weights) {
  const auto [least, most] = std::ranges::minmax(weights);
  if (most <= kAlikeRatio * least) std::ranges::fill(weights, 1);
  int64_t grain = 64;
  while (grain > 1 && 64 * grain * std::ssize(devices) > length) grain /= 2;
  std::vector<Chain::Share> shares;
  int64_t begin = 0;
  for (size_t i = 0; i < devices.size() && begin < length; ++i) {
    const double rest =
        std::accumulate(weights.begin() + static_cast<int64_t>(i), weights.end(), 0.);
    const auto size =
        static_cast<int64_t>(std::ceil(static_cast<double>(length - begin) * (weights[i] / rest)));
    const int64_t end = std::min(length, begin + RoundUp(size, grain));
    shares.push_back({devices[i], {std::exchange(begin, end), end}});
  }
  return shares;
}

// The memory that a task needs, by whether dividing it makes that less.
struct Footprint {
  Footprint(const Task& task, const Division& division, const std::vector<Task>& tasks)
      : divided(task.bytes) {
    for (size_t i = 0; i < task.inputs.size(); ++i)
      (division.inputs[i].has_value() ? divided : whole) += tasks[task.inputs[i]].bytes;
  }

  int64_t whole = 0;
  int64_t divided;
};

class ChainFinder {
 public:
  ChainFinder(const Program& program, const SplitRules& rules, const Spread& spread)
      : graph_(*program.graph),
        tasks_(program.tasks),
        rules_(rules),
        machine_(rules.machine()),
        spread_(spread),
        readers_(tasks_.size()),
        is_output_(tasks_.size()),
        taken_(tasks_.size()) {
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      for (const int32_t input : tasks_[task].inputs) readers_[input].push_back(task);
    }
    for (const int32_t output : program.outputs) is_output_[output] = true;
  }

  std::vector<Chain> FindAll() && {
    std::vector<Chain> chains;
    for (int32_t task = 0; task < std::ssize(tasks_); ++task) {
      if (taken_[task] || !ChooseDevices(tasks_[task])) continue;
      Members best;
      Merit best_merit;
      for (const Cut& cut : CutsOf(tasks_[task])) {
        Members members = Grow(task, cut);
        const Merit merit = MeritOf(members, cut.length);
        if (!best.empty() && merit <= best_merit) continue;
        best = std::move(members);
        best_merit = merit;
      }
      for (const auto& [member, division] : best) taken_[member] = true;
      if (best.empty() || (!spread_.to_fit() && best_merit.seconds_saved <= 0)) continue;
      std::vector<Chain::Share> shares = SharesOf(best);
      if (shares.size() > 1) chains.push_back({std::move(best), std::move(shares)});
    }
    return chains;
  }

 private:
  // Each outranks those after it.
  struct Merit {
    // Tiles can still fit a product, but only a chain can fit any other task.
    int64_t bulky_steps = 0;
    int64_t spare_bytes = 0;  // Never positive.
    double seconds_saved = 0;

    auto operator<=>(const Merit&) const = default;
  };

  int64_t RoomOf(int32_t device) const { return spread_.room[machine_.MemoryOf(device)]; }

  // Returns whether a chain may start from this task.
  bool ChooseDevices(const Task& task) {
    if (!IsProduct(task)) return false;
    allowed_ = &rules_.DevicesFor(task);
    devices_.clear();
    std::ranges::set_intersection(*allowed_, spread_.devices, std::back_inserter(devices_));
    if (devices_.size() < 2 || WouldMoveWeights(task)) return false;
    return IsLargeProduct(task) || (spread_.to_fit() && IsBulky(task));
  }

  // A model's weights stay on one GPU between jobs, and each job would have to spread them again.
  bool WouldMoveWeights(const Task& task) const {
    if (spread_.to_fit() || rules_.options().loop.has_value() ||
        !machine_.devices[devices_[0]].is_gpu) {
      return false;
    }
    return std::ranges::any_of(task.inputs, [this](int32_t input) {
      return tasks_[input].feed != kNone && graph_.nodes[tasks_[input].node].from_model;
    });
  }

  bool IsBulky(const Task& task) const {
    return 4 * task.traffic_bytes > static_cast<double>(RoomOf(devices_[0]));
  }

  bool MayJoin(int32_t task, const Members& members) const {
    return !taken_[task] && !members.contains(task) &&
           &rules_.DevicesFor(tasks_[task]) == allowed_ && !WouldMoveWeights(tasks_[task]);
  }

  // Adds the task if, so divided, it reads each member in just the pieces that that is made in.
  bool TryJoin(int32_t task, std::optional<Division> division, Members& members) const {
    if (!division.has_value()) return false;
    for (size_t i = 0; i < division->inputs.size(); ++i) {
      const auto member = members.find(tasks_[task].inputs[i]);
      if (member != members.end() &&
          (member->second.reduces || division->inputs[i] != member->second.cut)) {
        return false;
      }
    }
    members.emplace(task, *std::move(division));
    return true;
  }

  // A reader of members may be cut as they are, from one of its dimensions on, or as it reduces.
  bool TryJoinReader(int32_t index, int64_t length, Members& members) const {
    const Task& task = tasks_[index];
    const int64_t count = ElementCount(task.type.shape);
    std::vector<Cut> theirs;
    for (const int32_t input : task.inputs) {
      if (members.contains(input)) theirs.push_back(members.at(input).cut);
    }
    for (const Cut& cut : theirs) {
      if (cut.outer * length * cut.inner == count &&
          TryJoin(index, Divide(task, cut, tasks_), members))
        return true;
    }
    int64_t outer = 1;
    for (const int64_t size : task.type.shape) {
      if (count > 0 && count / outer % length == 0 &&
          TryJoin(index, Divide(task, {outer, length, count / outer / length}, tasks_), members)) {
        return true;
      }
      outer *= size;
    }
    return std::ranges::any_of(theirs, [&](const Cut& cut) {
      return TryJoin(index, DivideReduction(task, cut, tasks_), members);
    });
  }

  // Nothing, unless only members read the task, and all in the same pieces.
  std::optional<Cut> CutWantedOf(int32_t task, const Members& members) const {
    std::optional<Cut> wanted;
    for (const int32_t reader : readers_[task]) {
      const auto member = members.find(reader);
      if (member == members.end()) return std::nullopt;
      for (size_t i = 0; i < tasks_[reader].inputs.size(); ++i) {
        if (tasks_[reader].inputs[i] != task) continue;
        const std::optional<Cut>& cut = member->second.inputs[i];
        if (!cut.has_value() || (wanted.has_value() && wanted != cut)) return std::nullopt;
        wanted = cut;
      }
    }
    return wanted;
  }

  // Forwards through readers and then backwards through inputs, each in the program's order.
  Members Grow(int32_t seed, const Cut& cut) const {
    Members members;
    TryJoin(seed, Divide(tasks_[seed], cut, tasks_), members);
    std::set<int32_t> next(readers_[seed].begin(), readers_[seed].end());
    while (!next.empty()) {
      const int32_t task = next.extract(next.begin()).value();
      if (MayJoin(task, members) && TryJoinReader(task, cut.length, members))
        next.insert(readers_[task].begin(), readers_[task].end());
    }
    for (const auto& [task, division] : members)
      next.insert(tasks_[task].inputs.begin(), tasks_[task].inputs.end());
    while (!next.empty()) {
      const int32_t task = next.extract(std::prev(next.end())).value();
      if (!MayJoin(task, members)) continue;
      const std::optional<Cut> wanted = CutWantedOf(task, members);
      if (wanted.has_value() && TryJoin(task, Divide(tasks_[task], *wanted, tasks_), members))
        next.insert(tasks_[task].inputs.begin(), tasks_[task].inputs.end());
    }
    return members;
  }

  Merit MeritOf(const Members& members, int64_t length) const {
    Merit merit{.seconds_saved = SecondsSaved(members, length)};
    if (!spread_.to_fit()) return merit;
    const int64_t parts = std::min(length, spread_.rounds * std::ssize(devices_));
    for (const auto& [index, division] : members) {
      const Task& task = tasks_[index];
      if (IsBulky(task) && task.kind == Task::Kind::kKernel && WorkOf(*task.kernel).map != nullptr)
        ++merit.bulky_steps;
      const Footprint bytes(task, division, tasks_);
      merit.spare_bytes =
          std::min(merit.spare_bytes, RoomOf(devices_[0]) - bytes.whole - bytes.divided / parts);
    }
    return merit;
  }

  double SecondsOn(int32_t device, const Members& members) const {
    double seconds = 0;
    for (const auto& [task, division] : members)
      seconds += TaskSeconds(tasks_[task], machine_.devices[device]);
    return seconds;
  }

  // A rough figure against one device, to choose between cuts. The placer judges the whole plan.
  double SecondsSaved(const Members& members, int64_t length) const {
    const int32_t memory = machine_.MemoryOf(devices_[0]);
    const double share =
        std::ceil(static_cast<double>(length) / static_cast<double>(devices_.size())) /
        static_cast<double>(length);
    double saved = SecondsOn(devices_[0], members) * (1 - share);
    const auto cross = [&](int32_t task, const std::optional<Cut>& cut, bool crosses_anyway) {
      const int64_t bytes = tasks_[task].bytes;
      const double copy = CopySeconds(machine_, kHostMemory, memory, bytes);
      saved -= copy * (cut.has_value() ? share : 1) + (crosses_anyway ? -copy : copy);
      if (cut.has_value() && !cut->contiguous())
        saved -= 2 * static_cast<double>(bytes) / machine_.devices.back().memory_bandwidth;
    };
    std::map<int32_t, std::optional<Cut>> inputs;
    for (const auto& [task, division] : members) {
      for (size_t i = 0; i < division.inputs.size(); ++i) {
        if (members.contains(tasks_[task].inputs[i])) continue;
        std::optional<Cut>& cut =
            inputs.try_emplace(tasks_[task].inputs[i], division.inputs[i]).first->second;
        // CPU devices read their pieces in place.
        if (cut != division.inputs[i] || memory == kHostMemory) cut = std::nullopt;
      }
      const bool is_read_outside = !std::ranges::all_of(
          readers_[task], [&](int32_t reader) { return members.contains(reader); });
      if (is_read_outside || is_output_[task]) cross(task, division.result(), is_output_[task]);
    }
    for (const auto& [task, cut] : inputs)
      cross(task, cut, tasks_[task].kind == Task::Kind::kSource);
    return saved;
  }

  std::vector<Chain::Share> SharesOf(const Members& members) const {
    std::vector<int32_t> devices;
    std::vector<double> weights;
    for (int32_t round = 0; round < spread_.rounds; ++round) {
      for (const int32_t device : devices_) {
        devices.push_back(device);
        weights.push_back(spread_.to_fit() ? static_cast<double>(RoomOf(device))
                                           : 1 / SecondsOn(device, members));
      }
    }
    return ShareOut(members.begin()->second.cut.length, devices, std::move(weights));
  }

  const Graph& graph_;
  const std::vector<Task>& tasks_;
  const SplitRules& rules_;
  const Machine& machine_;
  const Spread& spread_;
  std::vector<std::vector<int32_t>> readers_;
  std::vector<bool> is_output_;
  std::vector<bool> taken_;
  // For the chain being grown: what its nodes allow, and those of them that it gets.
  const std::vector<int32_t>* allowed_ = nullptr;
  std::vector<int32_t> devices_;
};

}  // namespace

SplitRules::SplitRules(const Graph& graph, const Constraints& constraints,
                       const PlanOptions& options, const Machine& machine)
    : constraints_(constraints),
      options_(options),
      machine_(machine),
      group_sizes_(graph.nodes.size()) {
  for (const Node& node : graph.nodes) ++group_sizes_[node.group];
  for (int32_t i = 0; i < std::ssize(machine.devices); ++i) {
    if (machine.devices[i].fault.empty()) (machine.devices[i].is_gpu ? gpus_ : cpus_).push_back(i);
  }
}

bool SplitRules::IsMovable(const Task& task) const {
  const Constraint& constraint = constraints_.Of(task.group);
  return group_sizes_[task.group] == 1 && constraint.devices.size() != 1 &&
         constraint.moved_cause.empty();
}

const std::vector<int32_t>& SplitRules::DevicesFor(const Task& task) const {
  if (!IsMovable(task)) return none_;
  const std::vector<int32_t>& allowed = constraints_.Of(task.group).devices;
  const bool on_gpu = allowed.empty() ? !gpus_.empty() : machine_.devices[allowed[0]].is_gpu;
  const std::vector<int32_t>& kind = on_gpu ? gpus_ : cpus_;
  return allowed.empty() || std::ranges::includes(allowed, kind) ? kind : none_;
}

int32_t SplitRules::KnownDevice(const Task& task) const {
  if (task.kind == Task::Kind::kSource) {
    // From the second iteration on, a carried input comes from the join of its next value.
    const bool carried =
        options_.loop.has_value() &&
        std::ranges::count(options_.loop->carries, task.feed, &PlanOptions::Loop::Carry::feed) > 0;
    return carried ? machine_.first_cpu() : HomeOf(task, options_, machine_);
  }
  if (task.kind == Task::Kind::kCall || task.kind == Task::Kind::kResult) {
    return machine_.first_cpu();
  }
  if (task.device != kNone) return task.device;
  const std::vector<int32_t>& allowed = constraints_.Of(task.group).devices;
  return allowed.size() == 1 ? allowed[0] : kNone;
}

bool IsLargeProduct(const Task& task) {
  return task.flops >= kLargeProductFlops && IsProduct(task);
}

std::vector<Chain> FindChains(const Program& program, const SplitRules& rules,
                              const Spread& spread) {
  return ChainFinder(program, rules, spread).FindAll();
}

std::vector<Chain> FindTiles(const Program& program, const Machine& machine,
                             const std::vector<int64_t>& room) {
  std::vector<Chain> chains;
  for (int32_t index = 0; index < std::ssize(program.tasks); ++index) {
    const Task& task = program.tasks[index];
    const auto* product = task.kernel.As<MatMulKernel>();
    if (product == nullptr || task.device == kNone || !machine.devices[task.device].is_gpu)
      continue;
    std::vector<Division> divisions;
    for (const Cut& cut : CutsOf(*product)) divisions.push_back(*Divide(task, cut, program.tasks));
    if (divisions.empty()) continue;
    const Division division = std::ranges::min(divisions, {}, [&](const Division& it) {
      return Footprint(task, it, program.tasks).whole;
    });
    const Footprint bytes(task, division, program.tasks);
    // Half of the rest is left for the gaps between places, and for the tasks around it.
    const int64_t spare = (room[machine.MemoryOf(task.device)] - bytes.whole) / 2;
    if (spare <= 0 || bytes.divided <= spare) continue;
    const int64_t tiles = std::min(kMaxTiles, RoundUp(bytes.divided, spare) / spare);
    chains.push_back(
        {{{index, division}},
         ShareOut(division.cut.length, std::vector(tiles, task.device), std::vector(tiles, 1.0))});
  }
  return chains;
}

}  // namespace gpuyard::server
