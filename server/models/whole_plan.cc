#include "server/models/whole_plan.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <bit>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/one_call.h"
#include "server/models/call_work.h"
#include "server/models/ways.h"
#include "server/placement/candidates.h"
#include "server/placement/reasons.h"

namespace gpuyard::server {
namespace {

constexpr int32_t kArenaSlot = 1;
// ONNX Runtime does not say what a call will need. It starts with this much, or with a multiple of
// its inputs, and gets more if it runs out.
constexpr int64_t kUsualWorkBytes = int64_t{256} << 20;
constexpr int64_t kWorkPerInputByte = 8;
constexpr double kUnknownCallSeconds = 5e-3;
constexpr double kMemoryWaitSeconds = 1;

class WholePlanner {
 public:
  WholePlanner(const Job& job, Model& model, const Machine& machine, const Workload& workload,
               ModelStore& store)
      : job_(job),
        graph_(*job.request.graph),
        node_(static_cast<int32_t>(graph_.nodes.size()) - 1),
        model_(model),
        content_(*model.content),
        machine_(machine),
        workload_(workload),
        store_(store) {}

  absl::StatusOr<WholePlan> Make() && {
    program_->graph = job_.request.graph;
    plan_->program = program_;
    plan_->slots = {{Slot::Kind::kReserved}, {Slot::Kind::kArena}};
    plan_->memory.resize(machine_.capacity.size());
    RETURN_IF_ERROR(ReadInputs());
    if (const Model::Experience* known = model_.experience.Find(result_.signature)) {
      experience_ = *known;
    }
    const bool shares = job_.request.accept_shared_memory && job_.request.caller.session != nullptr;
    if (!shares && experience_.output_bytes > job_.request.max_returned_bytes) {
      return UseStream(absl::StrCat("the outputs take ", BytesText(experience_.output_bytes)));
    }
    program_->tasks.push_back({.kind = Task::Kind::kKernel, .node = node_});
    ASSIGN_OR_RETURN(const Constraints constraints,
                     ResolveConstraints(graph_,
                                        {.default_device = job_.request.default_device,
                                         .soft_placement = job_.request.soft_placement},
                                        machine_));
    const Constraint& constraint = constraints.Of(graph_.nodes[node_].group);
    ASSIGN_OR_RETURN(const std::vector<Offer> offers, ListOffers(constraint));
    const Offer& chosen = Choose(offers);
    WriteStage(chosen);
    WriteReport(constraint, offers, chosen);
    return std::move(result_);
  }

 private:
  struct Offer {
    int32_t device = 0;
    int64_t least_budget = 0;
    int64_t budget = 0;  // For a new worker; 0 if the one that is there will do.
    bool fits_now = true;
    double start_seconds = 0;
  };

  int32_t ModelTask() const { return static_cast<int32_t>(program_->tasks.size()) - 1; }

  absl::StatusOr<Task> SourceTask(int32_t index) const {
    const Node& node = graph_.nodes[index];
    Task task{.node = index, .feed = node.feed};
    if (node.constant != kNone) {
      task.type = task.constant.emplace(graph_.constants[node.constant]).type();
    } else if (job_.request.inputs[node.feed].has_value()) {
      task.type = job_.request.inputs[node.feed]->type;
      RETURN_IF_ERROR(CheckFeed(graph_.feeds[node.feed], task.type));
    } else {
      return InvalidArgument("MISSING_INPUT",
                             "no tensor was given for it; pass an input of that name");
    }
    task.bytes = ByteSize(task.type);
    return task;
  }

  // Each source is loaded once, however often the model reads it.
  absl::Status ReadInputs() {
    std::map<int32_t, WholePlan::Input> by_node;
    for (const Port port : graph_.nodes[node_].inputs) {
      const auto [entry, added] = by_node.try_emplace(port.node);
      WholePlan::Input& input = entry->second;
      if (added) {
        absl::StatusOr<Task> task = SourceTask(port.node);
        RETURN_IF_ERROR(graph_.Blame(port.node, task.status()));
        input.type = task->type;
        input_bytes_ += task->bytes;
        if (task->feed != kNone && job_.feeds[task->feed].block != nullptr) {
          input.feed = task->feed;
        } else {
          int64_t& arena = plan_->slots[kArenaSlot].bytes;
          input.address = {kArenaSlot, arena};
          arena += BufferBytes(task->bytes);
          plan_->loads.push_back({ModelTask() + 1, input.address, {0}});
        }
        program_->tasks.push_back(*std::move(task));
      }
      RETURN_IF_ERROR(
          graph_.Blame(node_, CheckInput(content_.inputs[result_.inputs.size()], input.type)));
      result_.signature += TypeText(input.type);
      result_.inputs.push_back(input);
    }
    return absl::OkStatus();
  }

  static absl::Status CheckInput(const OnnxPort& port, const TensorType& given) {
    const absl::StatusOr<DType> dtype = ParseDType(port.dtype);
    const absl::Status status =
        dtype.ok() ? CheckFeed({.dtype = *dtype, .shape = port.shape}, given) : Lacking(port);
    return status.ok() ? status : WithContext(status, absl::StrCat("input ", Quote(port.name)));
  }

  static absl::Status Lacking(const OnnxPort& port) {
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat("gpuyard has no dtype for its type, ", port.dtype,
                                        "; export the model with tensors of numbers"));
  }

  // Leaves out those that cannot run it, and those that others have if any is free.
  std::vector<int32_t> OpenDevices(const Constraint& constraint) {
    std::vector<int32_t> devices = TargetDevices(constraint, machine_);
    const int32_t first = devices[0];
    std::erase_if(devices, [&](int32_t device) { return !store_.ObstacleOn(device).empty(); });
    const auto reach = [&](int32_t device) { return ReachOf(machine_.devices[device]); };
    const Reach nearest =
        devices.empty() ? Reach::kFree : reach(std::ranges::min(devices, {}, reach));
    std::erase_if(devices, [&](int32_t device) { return reach(device) > nearest; });
    if (!constraint.devices.empty()) return devices;
    if (!machine_.devices[first].is_gpu) {
      no_gpu_cause_ = NoGpuCause(machine_);
    } else if (devices.empty()) {
      no_gpu_cause_ = store_.ObstacleOn(first);
    } else if (nearest == Reach::kWithheld && job_.request.soft_placement) {
      no_gpu_cause_ = TakenText(machine_, devices);
    }
    return no_gpu_cause_.empty() ? devices : CpuDevices(machine_);
  }

  // What a worker could have of a device, if all that can go went.
  int64_t RoomOn(int32_t device) const {
    const int32_t memory = machine_.MemoryOf(device);
    int64_t room = machine_.capacity[memory];
    if (memory == kHostMemory) room -= input_bytes_ + plan_->slots[kArenaSlot].bytes;
    const std::shared_ptr<ModelWorker> own = model_.WorkerOn(device);
    store_.ForEachBlock(memory, [&](const BlockRef& block, bool kept) {
      if (kept && (own == nullptr || block != own->reservation())) room -= block->bytes;
    });
    return std::max<int64_t>(room, 0) / kBufferAlignment * kBufferAlignment;
  }

  std::optional<Offer> OfferOf(int32_t device) {
    const int64_t least =
        std::max(LeastBudget(content_, machine_.devices[device]), experience_.least_budget);
    Offer offer{
        .device = device, .least_budget = least, .start_seconds = workload_.backlog()[device]};
    const std::shared_ptr<ModelWorker> worker = model_.WorkerOn(device);
    const int64_t room = RoomOn(device);
    result_.most_budget = std::max(result_.most_budget, room);
    if (worker != nullptr && worker->reservation()->bytes >= least) return offer;
    if (least > room) return std::nullopt;
    const int64_t work =
        std::max<int64_t>(std::min(kUsualWorkBytes, room / 8),
                          std::bit_ceil<uint64_t>(kWorkPerInputByte * input_bytes_));
    // What is only a guess takes no more than half of what is free.
    const int64_t available = LedgerOfMemory(store_.pool(), machine_.MemoryOf(device)).available();
    const int64_t spare = std::clamp<int64_t>((std::min(room, available) - least) / 2, 0, work);
    offer.budget = least + spare / kBufferAlignment * kBufferAlignment;
    offer.fits_now = least <= available;
    offer.start_seconds += model_.load_seconds + (offer.fits_now ? 0 : kMemoryWaitSeconds);
    return offer;
  }

  absl::StatusOr<std::vector<Offer>> ListOffers(const Constraint& constraint) {
    const std::vector<int32_t> devices = OpenDevices(constraint);
    if (devices.empty()) return absl::AbortedError("its device has changed; run it again");
    std::vector<Offer> offers;
    for (const int32_t device : devices) {
      if (const std::optional<Offer> offer = OfferOf(device)) offers.push_back(*offer);
    }
    if (!offers.empty()) return offers;
    const int32_t device = std::ranges::max(devices, {}, [&](int32_t it) { return RoomOn(it); });
    const int64_t needed =
        std::max(LeastBudget(content_, machine_.devices[device]), experience_.least_budget);
    return OutOfMemory(*program_, machine_, machine_.MemoryOf(device), {needed, ModelTask()},
                       RoomOn(device), "for it; use smaller inputs, or run it op by op");
  }

  const Offer& Choose(const std::vector<Offer>& offers) {
    const Offer& best = *std::ranges::min_element(offers, {}, &Offer::start_seconds);
    const Offer* spare = nullptr;
    const auto backlog = [&](const Offer& it) { return workload_.backlog()[it.device]; };
    for (const Offer& offer : offers) {
      if (offer.budget > 0 && offer.fits_now && backlog(offer) < backlog(spare ? *spare : best)) {
        spare = &offer;
      }
    }
    spreads_ = best.budget == 0 && spare != nullptr && job_.id != kPlanOnlyId &&
               model_.RepaysReplica(backlog(best) - backlog(*spare), model_.load_seconds);
    return spreads_ ? *spare : best;
  }

  double CallSeconds() const {
    if (experience_.seconds > 0) return experience_.seconds;
    return model_.last_call_seconds > 0 ? model_.last_call_seconds : kUnknownCallSeconds;
  }

  void WriteStage(const Offer& offer) {
    const int32_t memory = machine_.MemoryOf(offer.device);
    plan_->slots[WholePlan::kReservationSlot] = {Slot::Kind::kReserved, memory, offer.budget};
    for (const Slot& slot : plan_->slots) {
      plan_->memory[slot.memory].bytes += slot.bytes;
      plan_->memory[slot.memory].largest_task = ModelTask();
    }
    plan_->predicted_seconds = CallSeconds() + (offer.budget > 0 ? model_.load_seconds : 0);
    plan_->stages.push_back({.device = offer.device,
                             .steps = {{DiscardKernel()}},
                             .step_tasks = {ModelTask()},
                             .slots = {WholePlan::kReservationSlot},
                             .seconds = plan_->predicted_seconds});
    result_.device = offer.device;
    result_.overhead = ModelWorkerOverhead(machine_.devices[offer.device]);
    result_.budget = offer.least_budget;
    result_.planned = {.plan = plan_,
                       .predicted_seconds = plan_->predicted_seconds +
                                            workload_.DelayOf(*plan_, plan_->predicted_seconds)};
  }

  Reason ReasonFor(const Constraint& constraint, const std::vector<Offer>& offers,
                   const Offer& chosen) const {
    if (!constraint.moved_cause.empty()) return Reason::Moved(constraint.moved_cause);
    if (constraint.devices.size() == 1) return Reason::Pinned(constraint.hint);
    if (!no_gpu_cause_.empty()) return Reason::NoGpu(no_gpu_cause_);
    const Offer* other = nullptr;
    for (const Offer& offer : offers) {
      if (&offer != &chosen && (!other || offer.start_seconds < other->start_seconds))
        other = &offer;
    }
    if (other == nullptr) return Reason::OnlyCandidate();
    const std::string& runner_up = machine_.devices[other->device].name;
    if (spreads_) {
      return {"best_overall",
              absl::StrCat("a further replica, since calls keep waiting for ", runner_up)};
    }
    const bool follows = chosen.budget == 0 && other->budget > 0;
    return {follows ? "next_to_data" : "earliest_finish",
            absl::StrCat(follows ? "loaded here already: " : "", "finishes first here, at ",
                         SecondsText(chosen.start_seconds + CallSeconds()), " against ",
                         SecondsText(other->start_seconds + CallSeconds()), " on ", runner_up)};
  }

  void WriteReport(const Constraint& constraint, const std::vector<Offer>& offers,
                   const Offer& chosen) {
    Report& report = plan_->report;
    const int32_t memory = machine_.MemoryOf(chosen.device);
    report.placement.assign(graph_.nodes.size(), {kNone, "unused"});
    for (const Task& task : std::span(program_->tasks).first(ModelTask())) {
      report.placement[task.node] =
          Reason::WithConsumer(graph_.nodes[node_].name).On(chosen.device);
      if (memory != kHostMemory)
        report.copies.push_back({task.node, kHostMemory, memory, task.bytes});
    }
    report.placement[node_] = ReasonFor(constraint, offers, chosen).On(chosen.device);
    report.placement[node_].reason += SharingNote(machine_, chosen.device);
    result_.pinned = !constraint.devices.empty() && !job_.request.soft_placement;
    if (!constraint.moved_cause.empty()) {
      report.warnings.push_back(MovedWarning(
          graph_.Describe(node_), machine_.devices[chosen.device], constraint.moved_cause));
    }
    if (!no_gpu_cause_.empty()) WarnIfHeavy(report);
  }

  std::string_view BytesAtHand(const Node& source) const {
    if (source.constant != kNone) {
      const std::span<const std::byte> bytes = graph_.constants[source.constant].bytes();
      return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }
    const auto* given = std::get_if<JobInput::Inline>(&job_.request.inputs[source.feed]->content);
    return given == nullptr ? std::string_view() : given->bytes;
  }

  void WarnIfHeavy(Report& report) {
    std::vector<CallInput> inputs;
    for (const Port port : graph_.nodes[node_].inputs) {
      inputs.push_back({result_.inputs[inputs.size()].type, BytesAtHand(graph_.nodes[port.node])});
    }
    const work::Estimate estimate = EstimateWork(model_, inputs);
    const bool heavy = estimate.operations >= kHeavyFlops;
    if (!heavy && !estimate.guessed) return;
    // The number stays out of the warning, since clients show each distinct warning once.
    if (heavy) {
      absl::StrAppendFormat(&report.placement[node_].reason, "; about %.1e operations",
                            estimate.operations);
    }
    std::string warning = CpuWarning("heavy work", graph_.Describe(node_), no_gpu_cause_);
    if (heavy || experience_.seconds > WholePlan::kSlowCallSeconds) {
      report.fallback_cause = no_gpu_cause_;
      report.warnings.push_back(std::move(warning));
    } else {
      result_.warning_if_slow = std::move(warning);
    }
  }

  const Job& job_;
  const Graph& graph_;
  const int32_t node_;
  Model& model_;
  const ModelContent& content_;
  const Machine& machine_;
  const Workload& workload_;
  ModelStore& store_;

  const std::shared_ptr<Program> program_ = std::make_shared<Program>();
  const std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  WholePlan result_;
  Model::Experience experience_;
  int64_t input_bytes_ = 0;
  std::string no_gpu_cause_;
  bool spreads_ = false;
};

}  // namespace

absl::StatusOr<WholePlan> PlanWholeCall(const Job& job, Model& model, const Machine& machine,
                                        const Workload& workload, ModelStore& store) {
  return WholePlanner(job, model, machine, workload, store).Make();
}

std::vector<TensorType> DeclaredOutputs(const Graph& graph, const ModelContent& content,
                                        const WholePlan& plan) {
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const std::vector<std::string>& symbols = content.inputs[i].symbols;
    for (size_t axis = 0; axis < symbols.size(); ++axis) {
      if (!symbols[axis].empty()) sizes[symbols[axis]] = plan.inputs[i].type.shape[axis];
    }
  }
  std::vector<TensorType> types;
  for (const Output& output : graph.outputs) {
    const OnnxPort& port = content.outputs[output.port.output];
    const bool is_string = port.dtype == "string";
    TensorType& type = types.emplace_back(is_string ? DType::kUInt8 : *ParseDType(port.dtype),
                                          port.shape.value_or(Shape{kUnknownSize}));
    // Only a run shows how long strings are, and nothing that is planned depends on it.
    if (is_string) type.shape.push_back(1);
    for (size_t axis = 0; axis < port.symbols.size(); ++axis) {
      const auto size = sizes.find(port.symbols[axis]);
      if (size != sizes.end()) type.shape[axis] = size->second;
    }
  }
  return types;
}

}  // namespace gpuyard::server
