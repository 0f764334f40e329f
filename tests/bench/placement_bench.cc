// Runs the planner's search on a case of the placement benchmark, and prints the schedule.
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include "server/placement/search/search.h"
#include "tests/bench/placement_case.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kUsage =
    "usage: placement_bench [--refine] CASE.json\n"
    "Prints a schedule for the case: a list for each device, with its tasks in running order.\n"
    "  --refine  improve the schedule for one second\n";

search::Effort OneSecond() {
  using Clock = std::chrono::steady_clock;
  return {.refine_seconds = 1, .clock = [start = Clock::now()] {
            return std::chrono::duration<double>(Clock::now() - start).count();
          }};
}

std::string ScheduleText(const PlacementCase& read, const search::Schedule& schedule) {
  std::vector<std::string> lists(read.problem.devices);
  for (const int32_t task : schedule.order) {
    std::string& list = lists[schedule.devices[task]];
    if (!list.empty()) list += ',';
    list += std::to_string(read.file_indices[task]);
  }
  std::string text = "[";
  for (const std::string& list : lists) text.append("[").append(list).append("],");
  text.back() = ']';
  return text;
}

int RunBench(std::span<char*> arguments) {
  bool refine = false;
  std::vector<std::string> paths;
  for (const std::string_view argument : arguments) {
    if (argument == "--help" || argument == "-h") {
      std::cout << kUsage;
      return 0;
    }
    if (argument == "--refine") {
      refine = true;
    } else {
      paths.emplace_back(argument);
    }
  }
  if (paths.size() != 1 || paths[0].starts_with('-')) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    const PlacementCase read = ReadPlacementCase(paths[0]);
    const auto schedule = search::Search(read.problem, refine ? OneSecond() : search::Effort());
    if (!schedule.has_value())
      throw std::runtime_error("found no placement within the devices' memory");
    std::cout << ScheduleText(read, *schedule) << '\n' << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write the schedule");
  } catch (const std::exception& error) {
    std::cerr << "placement_bench: " << paths[0] << ": " << error.what() << '\n';
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace gpuyard::server

int main(int argc, char** argv) { return gpuyard::server::RunBench({argv + 1, argv + argc}); }
