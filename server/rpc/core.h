#pragma once

#include <atomic>
#include <string>

#include "server/base/event_loop.h"
#include "server/jobs/scheduler.h"
#include "server/leases/lease_manager.h"
#include "server/leases/system_processes.h"
#include "server/models/job_router.h"
#include "server/monitor/driver_readings.h"
#include "server/monitor/monitor.h"
#include "server/pool/worker_process.h"
#include "server/rpc/graph_store.h"
#include "server/rpc/local_socket.h"
#include "server/store/store.h"

namespace gpuyard::server {

// The parts of a server that its services use. Calls reach the pool and the scheduler by posting to
// the loop.
struct Core {
  Core(std::unique_ptr<EventLoop> event_loop, Inventory inventory, const WorkerProgram& worker,
       Clock::duration tensor_grace, std::unique_ptr<Database> state, LeaseSetup lease_setup,
       std::filesystem::path costs_folder);

  // From a call's `authorization` header, which may be empty.
  absl::StatusOr<Caller> Identify(std::string_view authorization);
  // As clients see it. Like a tensor's id, it starts with the server's own.
  std::string JobName(uint64_t id) const;

  const std::string instance_id;
  const std::unique_ptr<EventLoop> loop;
  const std::unique_ptr<Database> database;
  Store store;
  WorkerCensus census;
  Pool pool;
  DriverReadings readings;
  Scheduler scheduler;
  ModelStore models;
  JobRouter jobs;
  SystemProcesses processes;
  LeaseManager leases;
  Monitor monitor;
  GraphStore graphs;
  LocalSocket local_socket;
  std::atomic<uint64_t> next_job_id = 1;
};

}  // namespace gpuyard::server
