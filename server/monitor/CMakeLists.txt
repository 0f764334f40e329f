find_package(prometheus-cpp CONFIG REQUIRED)

add_library(gpuyard_monitor STATIC
  card_errors.cc device_state.cc disk_findings.cc driver_readings.cc fast_path_watch.cc
  device_history.cc findings.cc metrics.cc
  monitor.cc monitor_process.cc outside_use.cc speed_findings.cc usage.cc
  waste_findings.cc worker_census.cc xids.cc)
target_link_libraries(gpuyard_monitor
  PUBLIC gpuyard_detached gpuyard_leases
  PRIVATE prometheus-cpp::core)
