add_library(gpuyard_commands STATIC
  command_queue.cc command_record.cc command_scheduler.cc command_table.cc ready_commands.cc)
target_link_libraries(gpuyard_commands PUBLIC gpuyard_leases)
