add_library(gpuyard_leases STATIC
  card_gate.cc cards.cc choice.cc family.cc granting.cc lease_manager.cc lease_record.cc
  processes.cc system_processes.cc watching.cc wording.cc)
target_link_libraries(gpuyard_leases PUBLIC gpuyard_jobs gpuyard_store absl::function_ref)
