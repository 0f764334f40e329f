find_package(ONNX CONFIG REQUIRED)
add_library(gpuyard_models STATIC
  forecast.cc import.cc import_functions.cc import_graph.cc import_tensor.cc
  inlining.cc model_store.cc output_types.cc
  way_choice.cc ways.cc weight_sets.cc
  work/element_rules.cc work/estimate.cc work/layout_rules.cc work/outline.cc
  work/product_rules.cc work/step.cc)
target_link_libraries(gpuyard_models PUBLIC gpuyard_placement gpuyard_pool gpuyard_onnx_file
  PRIVATE ONNX::onnx ONNX::onnx_proto)
# Apart, so that the names in ONNX's headers reach no other file.
set_source_files_properties(import_functions.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
