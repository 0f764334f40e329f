# One target and so one unity file, since gRPC's headers are slow to compile.
add_library(gpuyard_api STATIC
  devices_to_proto.cc health.cc lease_messages.cc listen_address.cc
  command_messages.cc grpc/command_service.cc
  grpc/callers.cc grpc/detached_service.cc grpc/device_service.cc grpc/job_service.cc
  grpc/lease_service.cc grpc/model_service.cc grpc/result_stream.cc grpc/rpc_server.cc
  grpc/run_stream.cc grpc/status_service.cc grpc/tensor_service.cc grpc/tls.cc
  grpc/infer_stream.cc grpc/inference_service.cc infer_messages.cc
  grpc/named_model_calls.cc
  grpc/history_service.cc
  grpc/error_info.proto grpc/health.proto)
protobuf_generate(TARGET gpuyard_api
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}/grpc PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
# These only register their descriptors, and use the same static names.
set_source_files_properties(
  ${PROJECT_BINARY_DIR}/generated/error_info.pb.cc ${PROJECT_BINARY_DIR}/generated/health.pb.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuyard_api
  PUBLIC gpuyard_commands gpuyard_batching gpuyard_inference gpuyard_monitor gpuyard_publishing
  PRIVATE gpuyard_grpc gpuyard_inference_grpc gRPC::grpc++_reflection)
