add_library(gpuyard_pool STATIC
  gpu_list.cc gpu_lock.cc gpu_numbering.cc host.cc inventory.cc ledger.cc mig.cc pool.cc prober.cc
  replica.cc slab.cc spawn.cc visibility.cc worker.cc worker_process.cc)
target_link_libraries(gpuyard_pool PUBLIC gpuyard_base gpuyard_protocol)
