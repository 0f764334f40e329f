add_library(gpuyard_jobs STATIC
  admission.cc dispatcher.cc fingerprint.cc gpu_gate.cc gpu_health.cc idle_slabs.cc job_memory.cc
  job_record.cc
  mover.cc one_call.cc plan_finder.cc planner.cc residents.cc scheduler.cc stage_error.cc
  workload.cc job_models.cc job_ways.cc loops.cc model_calls.cc rounds.cc)
target_link_libraries(gpuyard_jobs PUBLIC gpuyard_costs gpuyard_models)
