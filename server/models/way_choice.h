// Which way `auto` runs a model that could run either way on one kind of device.
//
// It starts with the way that is predicted to be faster. Once the model has been used enough to
// repay it, a trial gives a few calls to the other way, and the faster of the two stays.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/base/executor.h"
#include "server/graph/definition.h"

namespace gpuyard::server {

class WayChoice {
 public:
  // Calls with the same key do about the same work for each unit of their size.
  struct Call {
    size_t key = 0;
    double size = 1;
  };

  explicit WayChoice(ModelRun predicted) : run_(std::move(predicted)) {}

  // The way for calls outside a trial.
  const ModelRun& run() const { return run_; }
  bool in_trial() const { return trial_.has_value(); }
  // Whether the other way may serve a call that this way has failed.
  bool has_alternative() const { return !final_; }
  // Whether a call has run op by op.
  bool has_split() const { return has_split_; }

  // The way for the next call, which may start a trial. `load_seconds` is what a replica costs.
  ModelRun Next(Call call, double load_seconds, Clock::time_point now);
  void Measured(Call call, bool whole, double seconds);
  // For a way that failed a call which the other way then served. It is never taken again.
  void RuleOut(bool whole, std::string_view cause);
  // Ends a trial whose calls have stopped coming, since it keeps two replicas.
  void Expire(Clock::time_point now);

 private:
  struct Trial {
    size_t key = 0;
    double rival = 0;  // The usual way's time, as it was when the trial began.
    Clock::time_point last_call;
    std::vector<double> times;
  };

  void EndTrial();

  ModelRun run_;
  bool final_ = false;
  bool has_split_ = false;
  std::map<size_t, std::vector<double>> recent_;  // The usual way's last times, for each unit.
  double seconds_used_ = 0;                       // Since the last trial.
  double patience_ = 1;                           // It grows with each trial.
  std::optional<Trial> trial_;
};

}  // namespace gpuyard::server
