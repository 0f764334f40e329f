#include "tests/bench/placement_case.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <queue>
#include <stdexcept>

namespace gpuyard::server {
namespace {

using nlohmann::json;

// Near enough for the search's budget. A power of two scales times exactly, so ties stay ties.
constexpr double kSecondsPerMs = 0x1p-10;
// Sums and products of numbers within these bounds stay finite.
constexpr double kLargestNumber = 1e100;
constexpr double kLeastBandwidth = 1e-100;

// A value, and the way to it for error messages. It must not outlive its parent.
class Field {
 public:
  explicit Field(const json& value) : value_(value) {}

  bool Has(const char* key) const {
    if (!value_.is_object()) Fail("must be an object");
    return value_.contains(key) && !value_[key].is_null();
  }
  bool IsNull() const { return value_.is_null(); }

  Field Member(const char* key) const {
    if (!value_.is_object()) Fail("must be an object");
    const auto member = value_.find(key);
    if (member == value_.end()) Fail(std::string("has no \"") + key + "\"");
    return {*member, this, key, 0};
  }
  Field operator[](int32_t index) const { return {value_[index], this, nullptr, index}; }

  int32_t Size() const {
    if (!value_.is_array()) Fail("must be a list");
    return static_cast<int32_t>(value_.size());
  }
  void ExpectSize(int32_t size, const char* what) const {
    if (Size() != size) Fail("must have " + std::to_string(size) + " entries: " + what);
  }
  double Number() const {
    if (!value_.is_number() || value_.get<double>() < 0 || value_.get<double>() > kLargestNumber) {
      Fail("must be a number from 0 to 1e100");
    }
    return value_.get<double>();
  }
  int32_t TaskIndex(int32_t tasks) const {
    if (!value_.is_number_unsigned() || value_.get<double>() >= tasks) {
      Fail("must be the index of one of the " + std::to_string(tasks) + " tasks");
    }
    return value_.get<int32_t>();
  }

  [[noreturn]] void Fail(const std::string& complaint) const {
    throw std::runtime_error((parent_ == nullptr ? "the case" : Path()) + " " + complaint);
  }

 private:
  Field(const json& value, const Field* parent, const char* key, int32_t index)
      : value_(value), parent_(parent), key_(key), index_(index) {}

  std::string Path() const {
    if (parent_->parent_ == nullptr) return key_;
    return parent_->Path() +
           (key_ != nullptr ? std::string(".") + key_ : "[" + std::to_string(index_) + "]");
  }

  const json& value_;
  const Field* parent_ = nullptr;
  const char* key_ = nullptr;
  int32_t index_ = 0;
};

json ParseFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (file == nullptr) throw std::runtime_error(std::strerror(errno));
  std::string text;
  char block[1 << 16];
  while (std::feof(file.get()) == 0) {
    text.append(block, std::fread(block, 1, sizeof(block), file.get()));
    if (std::ferror(file.get()) != 0) throw std::runtime_error(std::strerror(errno));
  }
  try {
    return json::parse(text);
  } catch (const json::exception& error) {
    throw std::runtime_error(std::string("not JSON: ") + error.what());
  }
}

search::Problem ReadMachine(const Field& root) {
  const Field devices = root.Member("devices");
  const int32_t count = devices.Size();
  if (count == 0) devices.Fail("must not be empty");
  const Field bandwidth = root.Member("bandwidth");
  const Field latency = root.Member("latency");
  for (const Field* table : {&bandwidth, &latency}) {
    table->ExpectSize(count, "one for each device");
    for (int32_t row = 0; row < count; ++row)
      (*table)[row].ExpectSize(count, "one for each device");
  }
  search::Problem problem(count);
  for (int32_t from = 0; from < count; ++from) {
    if (devices[from].Has("memory"))
      problem.caps[from] = std::floor(devices[from].Member("memory").Number());
    for (int32_t to = 0; to < count; ++to) {
      if (from == to) continue;
      const double bytes_per_ms = bandwidth[from][to].Number();
      if (bytes_per_ms < kLeastBandwidth) bandwidth[from][to].Fail("must be above 0");
      problem.links[problem.Cell(from, to)] = {latency[from][to].Number() * kSecondsPerMs,
                                               kSecondsPerMs / bytes_per_ms};
    }
  }
  return problem;
}

using InputLists = std::vector<std::vector<search::Edge>>;

InputLists ReadInputs(const Field& edges, int32_t tasks) {
  InputLists inputs(tasks);
  for (int32_t i = 0; i < edges.Size(); ++i) {
    const Field edge = edges[i];
    edge.ExpectSize(3, "producer, consumer and bytes");
    inputs[edge[1].TaskIndex(tasks)].push_back({edge[0].TaskIndex(tasks), edge[2].Number()});
  }
  return inputs;
}

// Of the tasks whose inputs are done, the first in the file comes next.
std::vector<int32_t> SortTasks(const InputLists& inputs) {
  std::vector<std::vector<int32_t>> readers(inputs.size());
  std::vector<size_t> missing(inputs.size());
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready;
  for (int32_t task = 0; task < std::ssize(inputs); ++task) {
    for (const search::Edge& input : inputs[task]) readers[input.task].push_back(task);
    missing[task] = inputs[task].size();
    if (missing[task] == 0) ready.push(task);
  }
  std::vector<int32_t> sorted;
  sorted.reserve(inputs.size());
  while (!ready.empty()) {
    sorted.push_back(ready.top());
    ready.pop();
    for (const int32_t reader : readers[sorted.back()]) {
      if (--missing[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() == inputs.size()) return sorted;
  const auto stuck = std::ranges::find_if(missing, [](size_t count) { return count > 0; });
  throw std::runtime_error("the edges make a cycle, so task " +
                           std::to_string(stuck - missing.begin()) + " could never start");
}

int32_t AddTask(const Field& task, search::Problem& problem) {
  const Field time = task.Member("time");
  time.ExpectSize(problem.devices, "one for each device");
  const double memory = task.Has("memory") ? std::ceil(task.Member("memory").Number()) : 0;
  std::vector<double> seconds(problem.devices, search::kNever);
  bool fits = false;
  for (int32_t device = 0; device < problem.devices; ++device) {
    if (time[device].IsNull()) continue;
    seconds[device] = time[device].Number() * kSecondsPerMs;
    fits = fits || memory <= problem.caps[device];
  }
  if (std::ranges::min(seconds) == search::kNever) time.Fail("allows no device");
  if (!fits) task.Fail("needs more memory than any device that it may run on has");
  return problem.AddTask(seconds, memory);
}

}  // namespace

PlacementCase ReadPlacementCase(const std::string& path) {
  const json document = ParseFile(path);
  const Field root(document);
  search::Problem problem = ReadMachine(root);
  const Field tasks = root.Member("tasks");
  const InputLists inputs = ReadInputs(root.Member("edges"), tasks.Size());
  std::vector<int32_t> sorted = SortTasks(inputs);
  std::vector<int32_t> added(sorted.size());
  for (const int32_t index : sorted) {
    added[index] = AddTask(tasks[index], problem);
    for (const auto& [producer, bytes] : inputs[index]) problem.AddInput(added[producer], bytes);
  }
  problem.Seal();
  return {std::move(problem), std::move(sorted)};
}

}  // namespace gpuyard::server
