add_library(gpuyard_models STATIC
  call_work.cc import.cc import_ops.cc import_tensor.cc inlining.cc job_router.cc joined_plan.cc layout.cc model_job.cc
  model_store.cc model_worker.cc output_types.cc ways.cc weight_sets.cc whole_call.cc whole_plan.cc
  work/element_rules.cc work/estimate.cc work/layout_rules.cc work/outline.cc work/product_rules.cc
  work/step.cc)
target_link_libraries(gpuyard_models PUBLIC gpuyard_jobs gpuyard_onnx_file)
