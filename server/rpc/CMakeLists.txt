add_library(gpuyard_rpc STATIC
  core.cc devices_to_proto.cc from_proto.cc graph_store.cc job_service.cc listen_address.cc local_socket.cc
  pool_services.cc rpc_server.cc run_stream.cc to_proto.cc error_info.proto health.proto)
target_sources(gpuyard_rpc PRIVATE job_trace.cc lease_service.cc model_service.cc plan_drawing.cc
  report.cc status_service.cc)
protobuf_generate(TARGET gpuyard_rpc
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
# These only register their descriptors, and use the same static names.
set_source_files_properties(
  ${PROJECT_BINARY_DIR}/generated/error_info.pb.cc ${PROJECT_BINARY_DIR}/generated/health.pb.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuyard_rpc
  PUBLIC gpuyard_leases gpuyard_models gpuyard_monitor gpuyard_store
  PRIVATE gpuyard_grpc gRPC::grpc++_reflection)
