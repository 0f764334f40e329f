set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# Messages are apart from services, so that code can use them without compiling gRPC's headers.
add_library(gpuyard_proto STATIC
  gpuyard/v1/detached.proto gpuyard/v1/devices.proto gpuyard/v1/errors.proto gpuyard/v1/graph.proto
  gpuyard/v1/commands.proto gpuyard/v1/history.proto gpuyard/v1/jobs.proto
  gpuyard/v1/leases.proto gpuyard/v1/models.proto gpuyard/v1/services.proto
  gpuyard/v1/status.proto gpuyard/v1/tensors.proto)
protobuf_generate(TARGET gpuyard_proto
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
target_include_directories(gpuyard_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(gpuyard_proto PUBLIC protobuf::libprotobuf gpuyard_common)

add_library(gpuyard_onnx_file STATIC gpuyard/onnx/v1/onnx_file.proto onnx_file.cc)
protobuf_generate(TARGET gpuyard_onnx_file
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
target_include_directories(gpuyard_onnx_file SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(gpuyard_onnx_file PUBLIC protobuf::libprotobuf gpuyard_common)

add_library(gpuyard_grpc STATIC bounded_parsing.cc grpc_status.cc)
protobuf_generate(TARGET gpuyard_grpc LANGUAGE grpc
  PROTOS gpuyard/v1/services.proto
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=\$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  PLUGIN_OPTIONS additional_header_includes=proto/bounded_parsing.h
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
target_link_libraries(gpuyard_grpc PUBLIC gpuyard_proto gRPC::grpc++)

# Generated files use the same static names.
set_target_properties(gpuyard_proto gpuyard_onnx_file gpuyard_grpc PROPERTIES UNITY_BUILD OFF)
