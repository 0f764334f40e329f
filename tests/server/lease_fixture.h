// A lease manager over four GPUs of 8 GiB, with a real database, that can crash and start again.
#pragma once

#include <gtest/gtest.h>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/leases/lease_manager.h"
#include "server/store/schema.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"
#include "tests/server/lease_fakes.h"

namespace gpuyard::server {

class LeaseTest : public testing::Test {
 protected:
  using Gpus = std::vector<int32_t>;
  using State = Lease::State;
  static constexpr int64_t kGigabyte = 1024 * kMiB;

  // What a caller has heard.
  struct Call {
    bool held() const { return status.ok() && lease.state == State::kHeld; }

    uint64_t ticket = 0;
    absl::Status status;
    Lease lease;
    std::string key;
  };

  // All that a crash loses.
  struct Server {
    FakeExecutor executor;
    FakeSharing sharing{executor};
    std::optional<FakeReadings> readings;
    std::optional<Store> store;
    std::optional<LeaseManager> leases;
  };

  LeaseTest() {
    ConfigureLog(LogLevel::kWarning, LogFormat::kText);
    for (int i = 0; i < 4; ++i) {
      inventory_.devices.push_back({.name = absl::StrCat("GPU:", i),
                                    .is_gpu = true,
                                    .index = i,
                                    .uuid = absl::StrCat("GPU-a", i),
                                    .model = i == 0 ? "Tesla V100" : "NVIDIA H100",
                                    .memory_bytes = 8 * kGigabyte});
    }
    Restart();
  }

  void Restart() {
    auto next = std::make_unique<Server>();
    processes_.ChangeClock(next->executor);
    server_ = std::move(next);
    server_->readings.emplace(server_->executor, truth_);
    server_->store.emplace(server_->executor, *database_, Store::Thread::kOffloaded);
    server_->leases.emplace(
        server_->executor, server_->sharing, *server_->readings, processes_, *server_->store,
        LeaseSetup{options_, Must(ListCards(inventory_, options_.jobs_only_gpus)),
                   Must(LoadLeases(*database_, processes_.Self())), "", "", "", limits_});
    Pass(0);
  }

  void Pass(double seconds) { server_->executor.Advance(FromSeconds(seconds)); }
  LeaseManager& leases() { return *server_->leases; }
  FakeSharing::Gpu& Shared(int32_t gpu) { return server_->sharing.gpus[gpu]; }

  // It confirms a grant, as clients do, unless `confirming_` is off. With neither a holder nor a
  // duration, a process that never ends holds it.
  Call& Ask(LeaseRequest request = {}, const LeaseCaller& caller = {"ann"}) {
    if (!request.holder && !request.duration) request.holder = Identify(FakeProcesses::kInit + 1);
    Call& call = calls_.emplace_back();
    call.ticket = leases().Acquire(
        caller, std::move(request),
        [this, &call, caller](const absl::StatusOr<Lease>& lease, const std::string& key) {
          call.status = lease.status();
          if (!lease.ok()) return;
          call.lease = *lease;
          call.key = key;
          if (call.held() && confirming_)
            leases().Renew(caller, {lease->id, key}, [](const auto&) {});
        });
    Pass(0);
    return call;
  }
  Call& AskFor(int32_t count, const std::string& user = "ann") {
    return Ask({.wish = {.count = count}}, {user});
  }
  Call& AskAs(int32_t holder, int32_t count = 4) {
    return Ask({.wish = {.count = count}, .holder = Identify(holder)});
  }

  absl::StatusOr<Lease> Renew(const LeaseRenewal& renewal, const LeaseCaller& caller = {"ann"}) {
    absl::StatusOr<Lease> answer;
    leases().Renew(caller, renewal, [&](const absl::StatusOr<Lease>& lease) { answer = lease; });
    Pass(0);
    return answer;
  }
  absl::StatusOr<Lease> Release(const std::string& id, const std::string& key,
                                const LeaseCaller& caller) {
    absl::StatusOr<Lease> answer;
    leases().Release(caller, id, key, [&](const absl::StatusOr<Lease>& lease) { answer = lease; });
    Pass(0);
    return answer;
  }
  State Release(const Call& call) { return Must(Release(call.lease.id, call.key, {"ann"})).state; }
  // `start` is in seconds from now.
  absl::StatusOr<Lease> Book(double start, double seconds, BookingRequest request = {},
                             const LeaseCaller& caller = {"ann"}) {
    request.start = In(start);
    request.duration = FromSeconds(seconds);
    absl::StatusOr<Lease> answer;
    leases().Book(caller, request, [&](const absl::StatusOr<Lease>& booking) { answer = booking; });
    Pass(0);
    return answer;
  }
  void SetLimits(std::string_view text) {
    limits_ = Must(ParseLimits(text));
    leases().SetLimits(limits_);
    Pass(0);
  }
  WallTime In(double seconds) const { return processes_.WallNow() + FromSeconds(seconds); }
  absl::Status Drain(const std::string& hint, std::optional<std::string> reason,
                     const LeaseCaller& caller = {"root", true}) {
    absl::Status answer = absl::UnknownError("no answer");
    leases().SetDrain(caller, hint, std::move(reason),
                      [&](const absl::StatusOr<int32_t>& gpu) { answer = gpu.status(); });
    Pass(0);
    return answer;
  }

  // As the server has it now.
  Lease Now(const Call& call) {
    for (const Lease* lease : leases().List()) {
      if (lease->id == call.lease.id) return *lease;
    }
    return {.state = State::kEnded};
  }
  ProcessIdentity Identify(int32_t pid) const { return processes_.Identify(pid); }

  void Occupy(int32_t gpu, int32_t pid, int64_t bytes = 300 * kMiB, std::string user = "ann") {
    truth_[gpu].processes->push_back(
        {.pid = pid, .memory_bytes = bytes, .user = std::move(user), .command = "python"});
  }
  void Kill(int32_t pid) {
    processes_.Kill(pid);
    for (GpuReading& reading : truth_) {
      if (!reading.processes.has_value()) continue;
      std::erase_if(*reading.processes, [&](const GpuProcess& it) { return it.pid == pid; });
    }
  }

  LeaseOptions options_;
  Limits limits_;
  Inventory inventory_;
  std::vector<GpuReading> truth_{4, {.processes = std::vector<GpuProcess>()}};
  std::unique_ptr<Database> database_ = Must(Database::Open({}, Migrations()));
  std::unique_ptr<Server> server_ = std::make_unique<Server>();
  FakeProcesses processes_{server_->executor};
  std::deque<Call> calls_;
  bool confirming_ = true;
};

}  // namespace gpuyard::server
