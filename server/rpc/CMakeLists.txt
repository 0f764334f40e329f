set(message_sources
  core.cc detached_run.cc devices_to_proto.cc from_proto.cc graph_store.cc health.cc job_gate.cc
  job_trace.cc ../api/listen_address.cc local_socket.cc open_streams.cc plan_drawing.cc report.cc
  stored_models.cc stored_request.cc to_proto.cc users.cc)
set(call_sources
  callers.cc detached_service.cc device_service.cc job_listing.cc job_service.cc lease_service.cc
  model_service.cc result_stream.cc rpc_server.cc run_stream.cc status_service.cc submission.cc
  tensor_service.cc tls.cc)
add_library(gpuyard_rpc STATIC ${message_sources} ${call_sources} error_info.proto health.proto)
# Two batches, which compile side by side.
set_target_properties(gpuyard_rpc PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${message_sources} PROPERTIES UNITY_GROUP messages)
set_source_files_properties(${call_sources} PROPERTIES UNITY_GROUP calls)
protobuf_generate(TARGET gpuyard_rpc
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
# These only register their descriptors, and use the same static names.
set_source_files_properties(
  ${PROJECT_BINARY_DIR}/generated/error_info.pb.cc ${PROJECT_BINARY_DIR}/generated/health.pb.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuyard_rpc
  PUBLIC gpuyard_detached gpuyard_leases gpuyard_models gpuyard_monitor gpuyard_store
    gpuyard_tensors
  PRIVATE gpuyard_grpc gRPC::grpc++_reflection)
