add_subdirectory(rows)
add_subdirectory(batching)

add_library(gpuyard_serving STATIC
  catalog.cc expansion.cc model_loader.cc served_graphs.cc warm_up.cc)
target_link_libraries(gpuyard_serving PUBLIC gpuyard_auth gpuyard_service)
