add_subdirectory(rows)
add_subdirectory(batching)

add_library(gpuyard_serving STATIC
  catalog.cc expansion.cc model_loader.cc served_graphs.cc warm_up.cc)
target_link_libraries(gpuyard_serving PUBLIC gpuyard_auth gpuyard_rows gpuyard_service)

add_library(gpuyard_publishing STATIC
  configured_body.cc describe.cc name_store.cc output_ports.cc publication.cc publish_request.cc
  publisher.cc repository.cc repository_files.cc repository_update.cc stored_version.cc
  text_format.cc triton_config.cc)
target_link_libraries(gpuyard_publishing PUBLIC gpuyard_serving)
