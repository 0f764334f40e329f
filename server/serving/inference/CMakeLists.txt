find_package(prometheus-cpp CONFIG REQUIRED)

add_library(gpuyard_inference_proto STATIC inference.proto)
protobuf_generate(TARGET gpuyard_inference_proto
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(gpuyard_inference_proto PUBLIC gpuyard_proto)

add_library(gpuyard_inference_grpc STATIC)
protobuf_generate(TARGET gpuyard_inference_grpc LANGUAGE grpc
  PROTOS inference.proto
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=\$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  PLUGIN_OPTIONS additional_header_includes=server/api/grpc/inference_parsing.h
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(gpuyard_inference_grpc PUBLIC gpuyard_inference_proto gpuyard_grpc)
set_target_properties(gpuyard_inference_proto gpuyard_inference_grpc PROPERTIES UNITY_BUILD OFF)

add_library(gpuyard_inference STATIC
  infer_call.cc inference_service.cc matching.cc model_metrics.cc tensors.cc)
target_link_libraries(gpuyard_inference
  PUBLIC gpuyard_inference_proto gpuyard_serving
  PRIVATE prometheus-cpp::core)
