#include "tests/server/simulation.h"

#include <future>
#include <thread>

#include "server/base/event_loop.h"

namespace gpuyard::server {
namespace {

using std::chrono::milliseconds;

void ExpectOnlyFairOutcomes(const Simulation::Tally& tally) {
  const std::set<std::string> failures = {"cancelled",   "OUT_OF_MEMORY", "TENSOR_LOST",
                                          "INPUTS_LOST", "WORKER_FAILED", "QUOTA_EXCEEDED",
                                          "DISK_FULL"};
  for (const auto& [outcome, count] : tally.outcomes) {
    EXPECT_TRUE(outcome.empty() || outcome.starts_with("the job") || failures.contains(outcome))
        << outcome;
    if (std::getenv("GPUYARD_SIMULATION_SEEDS") != nullptr)
      std::printf("%6d %s\n", count, outcome.c_str());
  }
  EXPECT_GT(tally.outcomes.at(""), tally.submitted / 2);
}

// Set GPUYARD_SIMULATION_SEEDS to run more than one.
TEST(Simulation, ThousandsOfJobsWithLeasesAndFaults) {
  ConfigureLog(LogLevel::kWarning, LogFormat::kText);
  const char* seeds = std::getenv("GPUYARD_SIMULATION_SEEDS");
  for (int seed = 1; seed <= (seeds == nullptr ? 1 : std::stoi(seeds)) && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    FakeExecutor executor;
    Simulation simulation(executor, Store::Thread::kOffloaded, seed, milliseconds(100));
    // Bursts overload the machine. The whole takes four minutes, so a starved job stands out.
    for (int job = 0; job < 2500; ++job) {
      simulation.Step();
      executor.Advance(milliseconds(job % 100 < 33 ? 0 : 150));
    }
    executor.Advance(std::chrono::minutes(1));
    simulation.Leftovers();
    executor.Advance();
    const Simulation::Tally& tally = simulation.tally();
    ASSERT_TRUE(simulation.is_quiet()) << tally.finished << " jobs finished";
    EXPECT_EQ(simulation.Leftovers(), 0);
    EXPECT_LT(tally.longest_job, 60);
    EXPECT_LT(tally.longest_lease_wait, 60);
    ExpectOnlyFairOutcomes(tally);
    EXPECT_TRUE(std::ranges::any_of(tally.outcomes, [](const auto& outcome) {
      return outcome.first.starts_with("the job was placed again, as device") &&
             outcome.first.ends_with("failed: its worker");
    }));
    for (const char* must_happen : {"the job was paused, to make way for a lease of one of its",
                                    "the job was placed again, as another program took memory on",
                                    "the job was placed again, to make way for a lease of"}) {
      EXPECT_TRUE(tally.outcomes.contains(must_happen)) << must_happen;
    }
    if (seeds != nullptr) std::printf("%g %g\n", tally.longest_job, tally.longest_lease_wait);
  }
}

TEST(Simulation, WholeModelsWithTightMemoryDiskAndQuotas) {
  ConfigureLog(LogLevel::kWarning, LogFormat::kText);
  const char* seeds = std::getenv("GPUYARD_SIMULATION_SEEDS");
  for (int seed = 1; seed <= (seeds == nullptr ? 1 : std::stoi(seeds)) && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    FakeExecutor executor;
    Simulation simulation(executor, Store::Thread::kOffloaded, seed, milliseconds(100),
                          Simulation::Mix::kModels);
    for (int job = 0; job < 1000; ++job) {
      simulation.Step();
      executor.Advance(milliseconds(job % 100 < 33 ? 0 : 150));
      simulation.Measure();
    }
    executor.Advance(std::chrono::minutes(1));
    simulation.Leftovers();
    executor.Advance(std::chrono::seconds(2));
    const Simulation::Tally& tally = simulation.tally();
    ASSERT_TRUE(simulation.is_quiet()) << tally.finished << " jobs finished";
    EXPECT_EQ(simulation.Leftovers(), 0);
    EXPECT_LT(tally.longest_job, 60);
    EXPECT_LT(tally.longest_lease_wait, 60);
    ExpectOnlyFairOutcomes(tally);
    EXPECT_GT(tally.model_outcomes.at(""), tally.submitted / 4);
    EXPECT_EQ(tally.limits_met,
              (std::set<std::string>{"", "quota_jobs", "quota_resident", "tensor_disk"}));
    EXPECT_GT(tally.most_host_bytes, Simulation::kTightHostBytes / 2);
    EXPECT_LE(tally.most_host_bytes, Simulation::kTightHostBytes);
    EXPECT_GT(tally.most_disk_bytes, Simulation::kDiskBytes / 2);
    // The cap counts the tensors' bytes, and each file ends with a few dozen more.
    EXPECT_LE(tally.most_disk_bytes, Simulation::kDiskBytes + 1024);
    for (const auto& [outcome, count] : tally.model_outcomes) {
      // Each of these jobs fits, so it must wait for other programs instead of failing.
      EXPECT_EQ(outcome.find("out of memory"), std::string::npos) << outcome;
      if (seeds != nullptr) std::printf("%6d model: %s\n", count, outcome.c_str());
    }
  }
}

// For ThreadSanitizer: callers, timers, planning and the store each have threads of their own.
TEST(Simulation, OnRealThreads) {
  ConfigureLog(LogLevel::kWarning, LogFormat::kText);
  // Never destroyed, as in the server.
  static EventLoop& loop = *Must(EventLoop::Create()).release();
  static Simulation* simulation = nullptr;
  const auto ask = [](const auto& question) {
    const auto answer = std::make_shared<std::promise<decltype(question())>>();
    loop.Post([answer, question] { answer->set_value(question()); });
    return answer->get_future().get();
  };
  simulation = ask([] { return new Simulation(loop, Store::Thread::kOwn, 1, milliseconds(1)); });
  {
    std::array<std::jthread, 4> callers;
    for (std::jthread& caller : callers) {
      caller = std::jthread([] {
        for (int job = 0; job < 75; ++job) {
          loop.Post([] { simulation->Step(); });
          std::this_thread::sleep_for(milliseconds(20));
        }
      });
    }
  }
  const Clock::time_point deadline = Clock::now() + std::chrono::minutes(5);
  while (!ask([] { return simulation->is_quiet() && simulation->Leftovers() == 0; })) {
    ASSERT_LT(Clock::now(), deadline) << "jobs or memory were lost";
    std::this_thread::sleep_for(milliseconds(20));
  }
  ExpectOnlyFairOutcomes(ask([] { return simulation->tally(); }));
}

}  // namespace
}  // namespace gpuyard::server
