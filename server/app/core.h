#pragma once

#include "server/api/parts.h"
#include "server/leases/system_processes.h"
#include "server/monitor/driver_readings.h"
#include "server/pool/worker_process.h"
#include "server/serving/inference/inference_service.h"
#include "server/serving/publishing.h"
#include "server/tensors/keeping_service.h"

namespace gpuyard::server {

struct CoreSetup {
  std::unique_ptr<EventLoop> loop;
  std::unique_ptr<Database> database;
  std::string node_id;
  Inventory inventory;
  WorkerProgram worker;
  Scheduler::Options scheduler;  // But for its prefix and its seed.
  LeaseSetup leases;
  CommandSetup commands;
  JobStore::Setup detached;
  TensorStore::Setup tensors;
  Publishing::Setup publishing;
  LimitOptions limits;
  bool batching = true;
  AccessOptions access;
};

// Owns the parts of a server, and wires them together. Each uses only those before it.
struct Core {
  explicit Core(CoreSetup setup);

  const std::string instance_id;
  const std::string node_id;
  const std::string id_prefix;  // Of the jobs and tensors of this start.
  const std::unique_ptr<EventLoop> loop;
  const std::unique_ptr<Database> database;
  Store store;
  WorkerCensus census;
  Pool pool;
  DriverReadings readings;
  Scheduler scheduler;
  ModelStore models;
  SystemProcesses processes;
  LeaseManager leases;
  CommandQueue commands;
  LocalSocket local_socket;
  Authenticator authenticator;
  GraphStore graphs;
  OpenStreams streams;
  JobStore stored_jobs;
  JobRegistry registry;
  Catalog catalog;
  ModelLoader loader;
  Publishing publishing;
  Batcher batcher;
  TensorCopier copier;
  TensorStore tensors;
  KeepingService keeping;
  InferenceService inference;
  DetachedJobs detached;
  Monitor monitor;
  DeviceHistory device_history;
  ReportStore reports;
  const Parts parts;
};

}  // namespace gpuyard::server
