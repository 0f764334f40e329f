find_package(nlohmann_json CONFIG REQUIRED)

add_library(gpuyard_detached STATIC job_book.cc stored_job.cc)
target_link_libraries(gpuyard_detached
  PUBLIC gpuyard_store
  PRIVATE nlohmann_json::nlohmann_json)
