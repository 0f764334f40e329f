set(graph_sources
  elements.cc graph.cc graph_file.cc graph_reader.cc messages.cc node.cc print.cc terminal_text.cc
  generated_ops.cc layout_rules.cc op_call.cc op_rules.cc placement_log.cc special_ops.cc
  json_scalars.cc model.cc print_devices.cc print_status.cc)
set(call_sources
  address.cc call.cc channel.cc command_client.cc connection.cc handshake.cc local_session.cc
  nodes.cc private_server.cc
  client_state.cc guest_key.cc known_servers.cc local_endpoint.cc trust.cc
  jobs.cc model_upload.cc request_routing.cc string_outputs.cc transfer.cc)
set(pool_sources
  pool.cc device_client.cc job_client.cc lease_client.cc model_client.cc named_model_client.cc run_client.cc
  history_client.cc status_client.cc tensor_client.cc
  held_lease.cc lease_acquisition.cc lease_messages.cc lease_reporter.cc prepared_graph.cc
  gpu_numbers.cc residents.cc tensor_keeper.cc tensor_names.cc)
add_library(gpuyard_client STATIC ${graph_sources} ${call_sources} ${pool_sources})
# Three batches, which compile side by side.
set_target_properties(gpuyard_client PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${graph_sources} PROPERTIES UNITY_GROUP graphs)
set_source_files_properties(${call_sources} PROPERTIES UNITY_GROUP calls)
set_source_files_properties(${pool_sources} PROPERTIES UNITY_GROUP pool)
add_library(gpuyard::client ALIAS gpuyard_client)
target_include_directories(gpuyard_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(gpuyard_client
  PUBLIC gpuyard_common
  PRIVATE gpuyard_grpc gpuyard_onnx_file OpenSSL::Crypto Threads::Threads utf8_range::utf8_validity)
# Only its header is used, so an installed client does not depend on it.
target_include_directories(gpuyard_client SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(gpuyard-config-version.cmake COMPATIBILITY SameMinorVersion)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gpuyard)
set_target_properties(gpuyard_client PROPERTIES EXPORT_NAME client)

install(TARGETS gpuyard_client gpuyard_common gpuyard_grpc gpuyard_onnx_file gpuyard_proto
  EXPORT gpuyard-targets COMPONENT client)
install(DIRECTORY include/ ${PROJECT_SOURCE_DIR}/common/include/ TYPE INCLUDE COMPONENT client)
install(EXPORT gpuyard-targets NAMESPACE gpuyard:: DESTINATION ${package_dir} COMPONENT client)
install(FILES gpuyard-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/gpuyard-config-version.cmake
  DESTINATION ${package_dir} COMPONENT client)
