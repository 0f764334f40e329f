add_library(gpuyard_models STATIC
  forecast.cc import.cc import_ops.cc import_tensor.cc inlining.cc model_store.cc output_types.cc
  ways.cc weight_sets.cc work/element_rules.cc work/estimate.cc work/layout_rules.cc work/outline.cc
  work/product_rules.cc work/step.cc)
target_link_libraries(gpuyard_models PUBLIC gpuyard_placement gpuyard_pool gpuyard_onnx_file)
