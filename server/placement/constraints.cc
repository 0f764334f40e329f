#include "server/placement/constraints.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr int32_t kFree = 0;

std::vector<int32_t> Matching(const DeviceHint& hint, const Machine& machine) {
  std::vector<int32_t> matches;
  for (int32_t i = 0; i < std::ssize(machine.devices) && hint.IsLocal(); ++i) {
    const DeviceModel& device = machine.devices[i];
    if (!hint.uuid_prefix.empty() && device.uuid == hint.uuid_prefix) return {i};
    if ((hint.type.empty() || hint.type == (device.is_gpu ? "GPU" : "CPU")) &&
        hint.index.value_or(device.index) == device.index &&
        device.uuid.starts_with(hint.uuid_prefix)) {
      matches.push_back(i);
    }
  }
  return matches;
}

std::vector<int32_t> Usable(std::vector<int32_t> devices, const Machine& machine) {
  std::erase_if(devices, [&](int32_t device) { return !machine.devices[device].fault.empty(); });
  return devices;
}

std::vector<int32_t> NotWithheld(std::vector<int32_t> devices, const Machine& machine) {
  std::erase_if(devices, [&](int32_t device) { return !machine.devices[device].withheld.empty(); });
  return devices;
}

// Soft placement moves a node to another device of its type, or failing that leaves it free.
Constraint Moved(const Hint& hint, std::string cause, const Machine& machine) {
  Constraint constraint{.hint = hint.text, .moved_cause = std::move(cause)};
  if (!hint.parsed.type.empty()) {
    constraint.devices =
        NotWithheld(Usable(Matching({.type = hint.parsed.type}, machine), machine), machine);
  }
  return constraint;
}

std::string ExistingDevices(const Machine& machine) {
  return absl::StrCat(
      "this server has ",
      absl::StrJoin(machine.devices, ", ", [](std::string* out, const auto& device) {
        absl::StrAppend(out, device.name, device.emulated ? " (emulated)" : "");
      }));
}

absl::StatusOr<Constraint> Resolve(const Hint& hint, bool soft, const Machine& machine) {
  const std::vector<int32_t> matches = Matching(hint.parsed, machine);
  const ErrorFieldMap fields = {{"device", hint.text}};
  if (!hint.parsed.uuid_prefix.empty() && matches.size() > 1) {
    const std::string uuids = absl::StrJoin(matches, ", ", [&](std::string* out, int32_t device) {
      *out += machine.devices[device].uuid;
    });
    return InvalidArgument(
        "INVALID_DEVICE",
        absl::StrCat(Quote(hint.text), " fits several GPUs (", uuids, "); give more of the UUID"),
        fields);
  }
  Constraint constraint{Usable(matches, machine), hint.text};
  if (!constraint.devices.empty()) {
    const bool moves = soft && NotWithheld(constraint.devices, machine).empty() &&
                       std::ranges::any_of(machine.devices, &DeviceModel::takes_jobs);
    return moves ? Moved(hint, TakenText(machine, constraint.devices), machine) : constraint;
  }

  std::string cause = "does not exist";
  if (!hint.parsed.IsLocal()) {
    cause = "is on another machine (this one is /job:localhost/replica:0/task:0)";
  } else if (!matches.empty()) {
    cause = absl::StrCat("cannot work: ", machine.devices[matches[0]].fault);
  } else if (hint.parsed.type == "GPU" && !machine.no_gpu_cause.empty()) {
    absl::StrAppend(&cause, ": ", machine.no_gpu_cause);
  }
  // As in TensorFlow, soft placement does not excuse the wrong machine.
  if (soft && hint.parsed.IsLocal()) {
    return Moved(hint, absl::StrCat(Quote(hint.text), " ", cause), machine);
  }
  return MakeError(absl::StatusCode::kFailedPrecondition,
                   matches.empty() ? "DEVICE_NOT_FOUND" : "DEVICE_UNUSABLE",
                   absl::StrCat("it is pinned to ", Quote(hint.text), ", which ", cause, "; ",
                                ExistingDevices(machine), ". Change the hint",
                                hint.parsed.IsLocal() ? ", or allow soft placement" : ""),
                   fields);
}

class ConstraintResolver {
 public:
  ConstraintResolver(const Graph& graph, const PlanOptions& options, const Machine& machine)
      : graph_(graph), options_(options), machine_(machine), of_hint_(graph.hints.size(), kNone) {}

  absl::StatusOr<Constraints> ResolveAll() && {
    result_.all.emplace_back();
    result_.of_group.assign(graph_.nodes.size(), kNone);
    for (const Node& node : graph_.nodes) {
      if (node.needed) result_.of_group[node.group] = kFree;
    }
    // An unneeded node's pin still binds the nodes that are colocated with it.
    for (int32_t i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      if (node.hint != kNone && result_.of_group[node.group] != kNone) {
        RETURN_IF_ERROR(graph_.Blame(i, Narrow(node)));
      }
    }
    RETURN_IF_ERROR(ApplyDefault());
    return std::move(result_);
  }

 private:
  absl::StatusOr<int32_t> Add(const Hint& hint) {
    ASSIGN_OR_RETURN(Constraint constraint, Resolve(hint, options_.soft_placement, machine_));
    result_.all.push_back(std::move(constraint));
    return static_cast<int32_t>(result_.all.size()) - 1;
  }

  absl::Status Narrow(const Node& node) {
    int32_t& own = of_hint_[node.hint];
    if (own == kNone) {
      ASSIGN_OR_RETURN(own, Add(graph_.hints[node.hint]));
    }
    int32_t& group = result_.of_group[node.group];
    if (group == kFree || group == own) {
      group = own;
      return absl::OkStatus();
    }
    const Constraint& before = result_.all[group];
    const Constraint& added = result_.all[own];
    // A pin that can be kept outranks one that was set aside.
    const bool before_leads = before.moved_cause.empty() || !added.moved_cause.empty();
    Constraint both = before_leads ? before : added;
    const Constraint& other = before_leads ? added : before;
    std::vector<int32_t> shared;
    std::ranges::set_intersection(both.devices, other.devices, std::back_inserter(shared));
    if (!other.moved_cause.empty()) {
      both.moved_cause = other.moved_cause;
    } else if (!shared.empty()) {
      if (shared != both.devices) both = {std::move(shared), other.hint};
    } else if (options_.soft_placement) {
      both.moved_cause =
          absl::StrCat(Quote(other.hint), " conflicts with colocation on ", Quote(both.hint));
    } else {
      return InvalidArgument("INVALID_DEVICE",
                             absl::StrCat("it is pinned to ", Quote(added.hint),
                                          ", but colocated with a node pinned to ",
                                          Quote(before.hint), "; drop one of the two"),
                             {{"device", added.hint}});
    }
    group = static_cast<int32_t>(result_.all.size());
    result_.all.push_back(std::move(both));
    return absl::OkStatus();
  }

  absl::Status ApplyDefault() {
    const absl::StatusOr<DeviceHint> parsed = ParseDeviceHint(options_.default_device);
    if (!parsed.ok()) return WithContext(parsed.status(), "the default device");
    if (parsed->IsLocal() && !parsed->NamesDevice()) return absl::OkStatus();
    absl::StatusOr<int32_t> fallback = kNone;
    for (int32_t i = 0; i < std::ssize(graph_.nodes); ++i) {
      int32_t& group = result_.of_group[graph_.nodes[i].group];
      if (group != kFree) continue;
      if (*fallback == kNone) fallback = Add({options_.default_device, *parsed});
      if (!fallback.ok()) return graph_.Blame(i, fallback.status());
      group = *fallback;
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const PlanOptions& options_;
  const Machine& machine_;
  std::vector<int32_t> of_hint_;
  Constraints result_;
};

}  // namespace

std::vector<int32_t> TargetDevices(const Constraint& constraint, const Machine& machine) {
  if (!constraint.devices.empty()) return constraint.devices;
  std::vector<int32_t> gpus = Usable(Matching({.type = "GPU"}, machine), machine);
  return gpus.empty() ? Matching({.type = "CPU"}, machine) : gpus;
}

std::string TakenText(const Machine& machine, const std::vector<int32_t>& devices) {
  return absl::StrJoin(devices, ", ", [&](std::string* out, int32_t index) {
    const DeviceModel& device = machine.devices[index];
    if (device.withheld.empty()) {
      absl::StrAppend(out, device.name, " is in use by ", device.outside_users);
    } else {
      absl::StrAppend(out, device.name, " is ", device.withheld);
    }
  });
}

absl::StatusOr<Constraints> ResolveConstraints(const Graph& graph, const PlanOptions& options,
                                               const Machine& machine) {
  return ConstraintResolver(graph, options, machine).ResolveAll();
}

}  // namespace gpuyard::server
