add_library(gpuyard_jobs STATIC dispatcher.cc job_memory.cc planner.cc residents.cc scheduler.cc)
target_link_libraries(gpuyard_jobs PUBLIC gpuyard_costs)
