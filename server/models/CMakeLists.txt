add_library(gpuyard_models STATIC
  import.cc import_ops.cc import_tensor.cc inlining.cc job_router.cc joined_plan.cc layout.cc model_job.cc
  model_store.cc model_worker.cc output_types.cc ways.cc weight_sets.cc whole_call.cc whole_plan.cc)
target_link_libraries(gpuyard_models PUBLIC gpuyard_jobs gpuyard_onnx_file)
