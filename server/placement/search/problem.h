// A scheduling problem in plain numbers. It knows nothing of tensors or GPUs, so that the planner
// and placement_bench put their questions to the same search.
//
//   Problem problem(2);
//   const int32_t first = problem.AddTask({{1.0, 4.0}});
//   problem.AddTask({{2.0, kNever}});
//   problem.AddInput(first, 4096);
//   problem.Seal();
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace gpuyard::server::search {

inline constexpr double kNever = std::numeric_limits<double>::infinity();
inline constexpr int32_t kNowhere = -1;

struct Link {
  double latency = 0;
  double seconds_per_byte = 0;

  double Seconds(double bytes) const { return latency + bytes * seconds_per_byte; }
};

struct Edge {
  int32_t task;  // At the other end.
  double bytes;
};

// Each task's edges, in one array.
struct Edges {
  std::vector<int32_t> first = {0};
  std::vector<Edge> all;

  std::span<const Edge> operator[](int32_t task) const {
    return {all.data() + first[task], all.data() + first[task + 1]};
  }
};

// With lanes, a result is copied once to each memory, and copies queue. The devices before `host`
// each have a memory, a lane into it and a lane out of it. The others share the host's memory.
struct Lanes {
  int32_t host = 0;
  // By source and destination, as `links`: whether a copy need not pass through the host.
  std::vector<bool> direct;
};

// Heuristics also run from the outputs to the inputs, with time reversed.
enum class Direction : uint8_t { kForward, kBackward };

struct Problem {
  explicit Problem(int32_t device_count);

  void Reserve(size_t task_count);
  // Tasks come after their inputs. `seconds_on` has a time for each device: kNever where the task
  // may not run, which must not be everywhere.
  int32_t AddTask(std::span<const double> seconds_on, double weight = 0);
  // A marker stands for data that is on a device from the start, or must reach one by the end. It
  // takes no time and does not wait for its device. It has inputs or readers, but not both.
  int32_t AddMarker(int32_t device);
  int32_t AddMarkerBeside(int32_t task);
  // Gives the last task an input.
  void AddInput(int32_t producer, double bytes);
  // Puts `task`, so far alone, in the group of `member`. They must be allowed on the same devices.
  void Colocate(int32_t task, int32_t member);
  // Call it once the tasks and `ready` are complete.
  void Seal();

  int32_t tasks() const { return static_cast<int32_t>(weights.size()); }
  double Seconds(int32_t task, int32_t device) const { return seconds[Cell(task, device)]; }
  bool Allows(int32_t task, int32_t device) const { return Seconds(task, device) != kNever; }
  size_t Cell(int32_t row, int32_t device) const {
    return static_cast<size_t>(row) * devices + device;
  }
  // What an edge takes if it waits for no lane.
  double Delay(int32_t from, int32_t to, double bytes) const {
    return links[Cell(from, to)].Seconds(bytes);
  }
  double Delay(Direction direction, int32_t earlier, int32_t later, double bytes) const {
    return direction == Direction::kForward ? Delay(earlier, later, bytes)
                                            : Delay(later, earlier, bytes);
  }
  const Edges& Before(Direction direction) const {
    return direction == Direction::kForward ? inputs : readers;
  }
  const Edges& After(Direction direction) const {
    return direction == Direction::kForward ? readers : inputs;
  }
  // Whether it stands for data that is on a GPU from the start.
  bool IsOnGpu(int32_t task) const {
    return is_marker[task] && lanes.has_value() && only_device[task] != kNowhere &&
           only_device[task] < lanes->host;
  }
  // Calls `visit` with each task of this one's group, itself first.
  template <typename Visit>
  void ForGroup(int32_t task, Visit visit) const {
    int32_t member = task;
    do {
      visit(member);
      member = next_in_group[member];
    } while (member != task);
  }

  int32_t devices;
  std::vector<double> ready;  // When each device is free of other work.
  std::vector<double> caps;   // The most that the weights of each device's tasks may add up to.
  std::vector<Link> links;    // By source and destination. Within a device they cost nothing.
  std::optional<Lanes> lanes;
  // The share of the run time that one more device must save to be worth using.
  double negligible_share = 0;

  std::vector<double> seconds;  // By task and device.
  std::vector<double> weights;
  std::vector<uint8_t> is_marker;
  std::vector<int32_t> next_in_group;  // Each group is a ring.
  Edges inputs;

  // Seal() fills in the rest.
  Edges readers;
  std::vector<int32_t> preference;   // The devices as they win ties: soonest ready, then lowest.
  std::vector<int32_t> only_device;  // For each task; kNowhere if it has a choice.
  int32_t free_tasks = 0;            // How many have one.
  double shortest = kNever;          // The least time of any task but a marker.
};

struct Schedule {
  std::vector<int32_t> devices;  // For each task.
  // All the tasks, each after its inputs. Devices run them, and lanes copy for them, in this order.
  std::vector<int32_t> order;
  // Timer::Evaluate() fills in the rest.
  double makespan = kNever;
  double copy_seconds = 0;    // Added up over the lanes, if there are any.
  double moving_seconds = 0;  // The part of that which takes data off the GPU that it started on.
};

// The weight on each device. Tasks that are kNowhere count for none.
std::vector<double> Loads(const Problem& problem, std::span<const int32_t> devices);

bool WithinCaps(const Problem& problem, std::span<const int32_t> devices);

}  // namespace gpuyard::server::search
