add_library(gpuyard_leases STATIC
  card_gate.cc cards.cc choice.cc family.cc granting.cc lease_manager.cc lease_record.cc
  privacy.cc processes.cc shell_leases.cc system_processes.cc watcher.cc watching.cc wording.cc)
target_link_libraries(gpuyard_leases PUBLIC gpuyard_jobs gpuyard_store absl::function_ref)
