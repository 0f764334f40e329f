add_library(gpuyard_monitor STATIC
  driver_readings.cc monitor_process.cc outside_use.cc worker_census.cc)
target_link_libraries(gpuyard_monitor PUBLIC gpuyard_jobs gpuyard_store)
