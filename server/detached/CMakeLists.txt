find_package(nlohmann_json CONFIG REQUIRED)

add_library(gpuyard_detached STATIC bundle.cc job_book.cc stored_job.cc)
target_link_libraries(gpuyard_detached
  PUBLIC gpuyard_store absl::crc32c
  PRIVATE nlohmann_json::nlohmann_json)
