// Writes the programs of the roots that become a MapKernel or a RowKernel.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "server/graph/fusion.h"
#include "server/graph/program.h"

namespace gpuyard::server {

class MapTaskMaker {
 public:
  // `task_of` has each expression's place among `tasks`, or kNone.
  MapTaskMaker(const Expressions& expressions, const Fusion& fusion,
               const std::vector<int32_t>& task_of, const std::vector<Task>& tasks)
      : expressions_(expressions),
        fusion_(fusion),
        task_of_(task_of),
        tasks_(tasks),
        register_of_(expressions.size()) {}

  // Gives the task its kernel and its inputs, and adds what it reads to its traffic.
  void Make(int32_t root, Task& task);

 private:
  // Hashes and compares kernels by what they compute.
  struct ByContent {
    bool operator()(const Kernel* a, const Kernel* b) const;
    size_t operator()(const Kernel* kernel) const;
  };

  void AddElement(const Reading& member, Task& task);
  void AddTotal(const Reading& member, Task& task);
  int32_t Append(const Instruction& instruction);
  int32_t AppendOnce(const Instruction& instruction);
  int32_t InputFor(MapInput input);
  int32_t RegisterFor(Reading named, Task& task);
  void Finish(Task& task);
  SharedKernel Share(Kernel kernel);

  const Expressions& expressions_;
  const Fusion& fusion_;
  const std::vector<int32_t>& task_of_;
  const std::vector<Task>& tasks_;
  std::vector<int32_t> register_of_;
  absl::flat_hash_map<const Kernel*, SharedKernel, ByContent, ByContent> shared_;

  // Of the task that is being made. Without totals, only its map is kept.
  int32_t root_ = 0;
  RowKernel rows_;
  std::vector<Strides> strides_;
};

}  // namespace gpuyard::server
