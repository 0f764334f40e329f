add_library(gpuyard_leases STATIC
  card_gate.cc card_table.cc cards.cc choice.cc family.cc lease_limits.cc lease_manager.cc
  lease_monitor.cc lease_queue.cc lease_record.cc lease_table.cc poller.cc privacy.cc processes.cc
  shell_leases.cc system_processes.cc use_monitor.cc watcher.cc wording.cc)
target_link_libraries(gpuyard_leases PUBLIC gpuyard_jobs gpuyard_store absl::function_ref)
