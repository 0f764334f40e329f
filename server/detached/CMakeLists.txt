find_package(nlohmann_json CONFIG REQUIRED)

add_library(gpuyard_detached STATIC
  attempt.cc detached_jobs.cc job_listing.cc job_store.cc stored_job.cc
  stored_request.cc stored_result.cc submission.cc)
target_link_libraries(gpuyard_detached
  PUBLIC gpuyard_tensors
  PRIVATE nlohmann_json::nlohmann_json)
