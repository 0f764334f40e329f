# Only the fuzz preset can link it. In the others it is here for clang-tidy and editors.
find_package(ONNX CONFIG REQUIRED)
add_executable(fuzz EXCLUDE_FROM_ALL targets.cc)
if(GPUYARD_FUZZ)
  # Not the libraries that these belong to, which would compile the whole server for it.
  set(borrowed proto/bounded_parsing.cc server/models/import.cc
    server/models/import_functions.cc server/models/import_graph.cc
    server/models/import_tensor.cc server/pool/visibility.cc server/service/from_proto.cc
    server/service/graph_store.cc server/models/work/element_rules.cc server/models/work/estimate.cc
    server/models/work/layout_rules.cc server/models/work/outline.cc
    server/models/work/product_rules.cc server/models/work/step.cc server/jobs/fingerprint.cc)
  list(APPEND borrowed server/api/http/infer_body.cc server/api/http/json_reader.cc
    server/api/http/json_tensors.cc server/api/infer_messages.cc server/serving/inference/tensors.cc)
  list(APPEND borrowed server/serving/text_format.cc server/serving/triton_config.cc
    server/serving/configured_body.cc server/serving/served_graphs.cc)
  list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/)
  target_sources(fuzz PRIVATE ${borrowed})
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
target_link_libraries(fuzz PRIVATE
  gpuyard_base gpuyard_graph gpuyard_inference_proto gpuyard_onnx_file gpuyard_proto gRPC::grpc++
  ONNX::onnx ONNX::onnx_proto)
