#pragma once

#include "server/auth/authenticator.h"
#include "server/base/event_loop.h"
#include "server/commands/command_queue.h"
#include "server/detached/detached_jobs.h"
#include "server/leases/lease_manager.h"
#include "server/monitor/device_history.h"
#include "server/monitor/monitor.h"
#include "server/service/open_streams.h"
#include "server/service/report_store.h"
#include "server/serving/batching/batcher.h"
#include "server/serving/model_loader.h"
#include "server/serving/publisher.h"
#include "server/tensors/tensor_store.h"

namespace gpuyard::server {

class InferenceService;

// What a protocol's calls reach.
struct Parts {
  // Any thread may use these.
  const std::string& instance_id;
  const std::string& node_id;
  EventLoop& loop;
  Authenticator& authenticator;
  GraphStore& graphs;
  OpenStreams& streams;
  const Machine& machine;
  const Database& database;
  InferenceService& inference;  // Some of its methods need the loop.

  // Calls post to the loop to use these.
  JobService& jobs;
  const JobRegistry& registry;
  DetachedJobs& detached;
  JobStore& stored_jobs;
  ModelStore& models;
  Catalog& catalog;
  ModelLoader& loader;
  Publisher& publisher;
  Batcher& batcher;
  TensorStore& tensors;
  Residents& residents;
  LeaseManager& leases;
  CommandQueue& commands;
  Monitor& monitor;
  const DeviceHistory& device_history;
  const ReportStore& reports;
};

}  // namespace gpuyard::server
