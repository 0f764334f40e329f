find_package(nlohmann_json CONFIG REQUIRED)

add_library(gpuyard_costs STATIC
  cost_files.cc cost_model.cc device_family.cc estimates.cc factor_filter.cc siblings.cc)
target_link_libraries(gpuyard_costs
  PUBLIC gpuyard_placement gpuyard_pool
  PRIVATE nlohmann_json::nlohmann_json)
