#include "server/placement/split/rewrite.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "server/placement/candidates.h"

namespace gpuyard::server {
namespace {

// Tasks of the given program are `old`, and those of the one that it makes are `made`.
class ChainSplitter {
 public:
  ChainSplitter(const Program& program, const std::vector<Chain>& chains, const SplitRules& rules,
                bool to_fit)
      : program_(program),
        old_(program.tasks),
        rules_(rules),
        machine_(rules.machine()),
        to_fit_(to_fit),
        chain_of_(old_.size()),
        made_of_(old_.size()) {
    for (const Chain& chain : chains) {
      for (const auto& [task, division] : chain.members) {
        chain_of_[task] = &chain;
        for (size_t i = 0; i < division.inputs.size(); ++i) {
          if (!division.inputs[i].has_value()) read_whole_.emplace(&chain, old_[task].inputs[i]);
        }
      }
    }
  }

  Program Split() && {
    AddTasks();
    Program split{.graph = program_.graph,
                  .feed_types = program_.feed_types,
                  .fates = program_.fates,
                  .reordered = program_.reordered,
                  .round = program_.round};
    split.outputs.reserve(program_.outputs.size());
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const int32_t old = program_.outputs[i];
      const bool kept = rules_.options().deliveries[i] == PlanOptions::Delivery::kKept;
      const bool stays = kept && chain_of_[old] != nullptr;
      split.outputs.push_back(
          Whole(old, stays ? chain_of_[old]->shares[0].device : machine_.first_cpu()));
    }
    for (Fate& fate : split.fates) {
      if (fate.task != kNone) fate.task = made_of_[fate.task][0];
    }
    LeaveSlicedSourcesAtHome(split.outputs);
    split.tasks = std::move(made_);
    return split;
  }

 private:
  int32_t Add(Task task, std::vector<int32_t> inputs, int32_t device) {
    task.inputs = std::move(inputs);
    task.device = device;
    made_.push_back(std::move(task));
    return static_cast<int32_t>(made_.size()) - 1;
  }

  // A run of members is written share by share, which is the order that needs least memory.
  void AddTasks() {
    std::vector<int32_t> computed;
    for (int32_t old = 0; old < std::ssize(old_); ++old) {
      if (old_[old].kind == Task::Kind::kSource) {
        AddUnsplit(old);
      } else {
        computed.push_back(old);
      }
    }
    for (auto first = computed.begin(); first != computed.end();) {
      const Chain* chain = chain_of_[*first];
      if (chain == nullptr) {
        AddUnsplit(*first++);
        continue;
      }
      const auto end =
          std::find_if(first, computed.end(), [&](int32_t old) { return chain_of_[old] != chain; });
      for (const Chain::Share& share : chain->shares)
        std::for_each(first, end, [&](int32_t old) { AddPart(old, share); });
      first = end;
    }
  }

  void AddUnsplit(int32_t old) {
    std::vector<int32_t> inputs = old_[old].inputs;
    for (int32_t& input : inputs) input = Whole(input, rules_.KnownDevice(old_[old]));
    made_of_[old] = {Add(old_[old], std::move(inputs), old_[old].device)};
  }

  void AddPart(int32_t old, const Chain::Share& share) {
    const Task& task = old_[old];
    const Division& division = chain_of_[old]->members.at(old);
    std::vector<int32_t> inputs(task.inputs.size(), kNone);
    std::vector<bool> is_piece(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int32_t input = task.inputs[i];
      if (const std::optional<Cut>& cut = division.inputs[i]) {
        inputs[i] = FindPart(input, *cut, share.range);
        // Views, biases and residuals have no offset at which to read a whole.
        const bool needs_piece =
            task.kind == Task::Kind::kView || (i >= 2 && task.kernel.As<MatMulKernel>() != nullptr);
        if (inputs[i] == kNone && (needs_piece || !IsAtHand(input, *chain_of_[old], share.device)))
          inputs[i] = Slice(Whole(input, kNone), *cut, share);
      }
      is_piece[i] = inputs[i] != kNone;
      if (!is_piece[i]) inputs[i] = Whole(input, share.device);
    }
    made_of_[old].push_back(
        Add(PartOf(task, division, share.range, is_piece, old_), std::move(inputs), share.device));
  }

  // The part that makes just this piece, if one does.
  int32_t FindPart(int32_t old, const Cut& cut, Range range) const {
    const Chain* chain = chain_of_[old];
    if (chain == nullptr || chain->members.at(old).result() != cut) return kNone;
    const auto share = std::ranges::find(chain->shares, range, &Chain::Share::range);
    return share == chain->shares.end() ? kNone : made_of_[old][share - chain->shares.begin()];
  }

  // Whether all of a result will be in the device's memory anyway.
  bool IsAtHand(int32_t old, const Chain& reader, int32_t device) const {
    if (!machine_.devices[device].is_gpu) return true;
    if (chain_of_[old] == nullptr && rules_.KnownDevice(old_[old]) == device) return true;
    return !to_fit_ && read_whole_.contains({&reader, old});
  }

  // A slice is taken where the whole is, so that only the slice travels.
  int32_t Slice(int32_t whole, const Cut& cut, const Chain::Share& share) {
    const int32_t holder = rules_.KnownDevice(made_[whole]);
    // Copies need no alignment, but a GPU's kernel that slices it again for tiles would.
    const bool is_only_copied = holder != kNone &&
                                machine_.MemoryOf(holder) != machine_.MemoryOf(share.device) &&
                                !(to_fit_ && machine_.devices[holder].is_gpu);
    const int64_t offset = made_[whole].bytes / cut.length * share.range.begin;
    const bool as_view = cut.contiguous() && (is_only_copied || offset % kBufferAlignment == 0);
    const auto [entry, added] = slices_.try_emplace({whole, cut, share.range, as_view});
    if (added)
      return entry->second = Add(SliceOf(made_[whole], cut, share.range, as_view), {whole}, holder);
    if (!to_fit_) return entry->second;
    // Under another name it is copied again, and so need not stay on the GPU until then.
    const Task& slice = made_[entry->second];
    return Add({.kind = Task::Kind::kView,
                .node = slice.node,
                .group = slice.group,
                .type = slice.type,
                .bytes = slice.bytes},
               {entry->second}, holder);
  }

  int32_t JoinerOf(const Chain& chain, int32_t reader) const {
    if (to_fit_) return machine_.first_cpu();
    if (reader != kNone) return reader;
    const int32_t first = chain.shares[0].device;
    const bool direct = std::ranges::all_of(chain.shares, [&](const Chain::Share& share) {
      return share.device == first ||
             machine_.CopiesDirectly(machine_.MemoryOf(share.device), machine_.MemoryOf(first));
    });
    return direct ? first : machine_.first_cpu();
  }

  // All of a result, for a reader on this device, which may be kNone.
  int32_t Whole(int32_t old, int32_t reader) {
    const Chain* chain = chain_of_[old];
    if (chain == nullptr) return made_of_[old][0];
    const int32_t device = JoinerOf(*chain, reader);
    const auto [entry, added] = joins_.try_emplace({old, machine_.MemoryOf(device)});
    if (added) entry->second = Join(old, *chain, device);
    return entry->second;
  }

  int32_t Join(int32_t old, const Chain& chain, int32_t device) {
    const Division& division = chain.members.at(old);
    std::vector<Range> ranges(chain.shares.size(), {0, 1});
    if (!division.reduces) {
      std::ranges::transform(chain.shares, ranges.begin(), &Chain::Share::range);
      return Add(JoinOf(old_[old], division.cut, ranges), made_of_[old], device);
    }
    const Cut stack = {1, std::ssize(ranges), ElementCount(old_[old].type.shape)};
    Task stacked = old_[old];
    stacked.type.shape = {stack.length, stack.inner};
    stacked.bytes *= stack.length;
    const int32_t results = Add(JoinOf(stacked, stack, ranges), made_of_[old], device);
    return Add(CombinationOf(old_[old], stack.length), {results}, device);
  }

  // Otherwise one with the hint "gpu" would be sent whole to a GPU that does not need it.
  void LeaveSlicedSourcesAtHome(const std::vector<int32_t>& outputs) {
    std::vector<bool> is_sliced(made_.size());
    std::vector<bool> is_needed_whole(made_.size());
    for (const Task& task : made_) {
      for (const int32_t input : task.inputs)
        (task.role == Task::Role::kSlice ? is_sliced : is_needed_whole)[input] = true;
    }
    for (const int32_t output : outputs) is_needed_whole[output] = true;
    for (size_t i = 0; i < made_.size() && made_[i].kind == Task::Kind::kSource; ++i) {
      if (is_sliced[i] && !is_needed_whole[i] && rules_.IsMovable(made_[i]))
        made_[i].device = HomeOf(made_[i], rules_.options(), machine_);
    }
  }

  const Program& program_;
  const std::vector<Task>& old_;
  const SplitRules& rules_;
  const Machine& machine_;
  const bool to_fit_;
  std::vector<const Chain*> chain_of_;
  std::set<std::pair<const Chain*, int32_t>> read_whole_;

  std::vector<Task> made_;
  std::vector<std::vector<int32_t>> made_of_;  // By old task: itself, or a part for each share.
  std::map<std::tuple<int32_t, Cut, Range, bool>, int32_t> slices_;
  std::map<std::pair<int32_t, int32_t>, int32_t> joins_;  // By old task and memory.
};

}  // namespace

Program SplitChains(const Program& program, const std::vector<Chain>& chains,
                    const SplitRules& rules, bool to_fit) {
  return ChainSplitter(program, chains, rules, to_fit).Split();
}

}  // namespace gpuyard::server
