#pragma once

#include <atomic>

#include "server/base/event_loop.h"
#include "server/jobs/scheduler.h"
#include "server/leases/lease_manager.h"
#include "server/leases/system_processes.h"
#include "server/models/job_router.h"
#include "server/monitor/driver_readings.h"
#include "server/monitor/monitor.h"
#include "server/pool/worker_process.h"
#include "server/rpc/graph_store.h"
#include "server/rpc/job_gate.h"
#include "server/rpc/local_socket.h"
#include "server/rpc/open_streams.h"
#include "server/rpc/users.h"
#include "server/store/store.h"
#include "server/tensors/tensor_store.h"

namespace gpuyard::server {

struct AccessOptions {
  std::filesystem::path folder;  // Of the users file and the certificates.
  Role anonymous_role = Role::kUser;
  bool has_tls = false;
};

struct CoreSetup {
  std::unique_ptr<EventLoop> loop;
  std::unique_ptr<Database> database;
  std::string node_id;
  Inventory inventory;
  WorkerProgram worker;
  Scheduler::Options scheduler;  // But for its prefix and its seed.
  LeaseSetup leases;
  JobBook::Setup detached;
  TensorStore::Setup tensors;
  LimitOptions limits;
  AccessOptions access;
};

// The parts of a server that its services use. Calls reach the pool and the scheduler by posting to
// the loop.
struct Core {
  explicit Core(CoreSetup setup);

  // As clients see it. Call it from an action.
  std::string JobName(uint64_t id) const;
  // Passes an attached job through the gate. Its request holds `bytes` of memory.
  void SubmitAttached(uint64_t id, JobRequest request, int64_t bytes,
                      std::shared_ptr<JobObserver> observer);

  const std::string instance_id;
  const std::string node_id;
  const std::string id_prefix;  // Of the jobs and tensors of this start.
  const AccessOptions access;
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
  JobBook book;
  std::atomic<uint64_t> next_job_id;
  TensorCopier copier;
  TensorStore tensors;
  JobGate gate;
  OpenStreams streams;
  Monitor monitor;
  GraphStore graphs;
  LocalSocket local_socket;
  Users users;
};

}  // namespace gpuyard::server
