#include "server/jobs/loops.h"

#include <algorithm>

#include "server/graph/numbers.h"

namespace gpuyard::server {
namespace {

// Long beside a trip to the server, and short for a job that waits behind it.
constexpr double kTurnSeconds = 2e-3;
// One quick iteration says little about the next.
constexpr double kMostTurnGrowth = 4;

}  // namespace

std::optional<Repetition> RepetitionFor(const Job& job, const Stage& stage) {
  const Job::Attempt& attempt = job.attempt;
  // A trace shows each iteration.
  if (attempt.part != Job::Attempt::Part::kLoop || job.request.trace) return std::nullopt;
  const Plan::Loop& loop = *job.plan().loop;
  Repetition repetition{
      std::min(attempt.iterations_per_turn, job.request.repeat - attempt.iterations)};
  if (loop.end - loop.first != 1 || repetition.most == 1) return std::nullopt;
  bool has_all = true;
  const auto binding_of = [&](int32_t slot) {
    const auto found = std::ranges::find(stage.slots, slot);
    has_all = has_all && found != stage.slots.end();
    return static_cast<int32_t>(found - stage.slots.begin());
  };
  for (const auto& [input, output] : loop.swaps) {
    repetition.swaps.emplace_back(binding_of(input), binding_of(output));
  }
  if (loop.until.has_value()) {
    const Program& program = *job.plan().program;
    repetition.until = Address{binding_of(loop.until->address.slot), loop.until->address.offset};
    repetition.until_dtype = program.tasks[program.outputs[loop.until->output]].type.dtype;
  }
  if (!has_all) return std::nullopt;
  return repetition;
}

void EndTurn(Job& job, const StageDone& done) {
  if (job.attempt.part != Job::Attempt::Part::kLoop) return;
  const double growth = std::min(kTurnSeconds / done.seconds, kMostTurnGrowth);
  job.attempt.iterations_per_turn =
      std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(done.iterations) * growth));
  job.attempt.iterations += done.iterations - 1;
  if (done.iterations % 2 == 0) Carry(job);
}

bool EndIteration(Job& job) {
  const Plan::Loop& loop = *job.plan().loop;
  const Program& program = *job.plan().program;
  const auto task_of = [&](int32_t output) -> const Task& {
    return program.tasks[program.outputs[output]];
  };
  int64_t& iterations = job.attempt.iterations;
  JobProgress progress{job.fraction_done(), ++iterations, &program};
  for (const auto& [output, address] : loop.scalars) {
    progress.scalars.push_back({output, job.BytesAt(address, task_of(output).bytes)});
  }
  job.observer->OnProgress(progress);
  if (loop.until.has_value()) {
    const DType dtype = task_of(loop.until->output).type.dtype;
    const Number until = ElementAt(job.BytesAt(loop.until->address, 0).bytes.data(), dtype, 0);
    if (Convert(until, dtype, DType::kBool).integer != 0) return true;
  }
  // With no stages, every iteration is like the first.
  if (loop.first == loop.end) iterations = job.request.repeat;
  return iterations == job.request.repeat;
}

void Carry(Job& job) {
  for (const auto& [input, output] : job.plan().loop->swaps) {
    job.attempt.slots[input].swap(job.attempt.slots[output]);
  }
}

}  // namespace gpuyard::server
