add_library(gpuyard_leases STATIC
  booking_table.cc bookings.cc calendar.cc card_gate.cc card_sets.cc card_table.cc cards.cc
  choice.cc family.cc lease_ends.cc lease_intake.cc lease_limits.cc lease_manager.cc
  lease_monitor.cc lease_queue.cc lease_record.cc lease_table.cc limits_file.cc
  limits_report.cc poller.cc privacy.cc processes.cc recent_use.cc shell_leases.cc
  snapshot_builder.cc system_processes.cc timeline.cc turns.cc use_monitor.cc
  user_limits.cc watcher.cc wording.cc)
target_link_libraries(gpuyard_leases PUBLIC gpuyard_jobs gpuyard_store absl::function_ref)
