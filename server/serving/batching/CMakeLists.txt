add_library(gpuyard_batching STATIC
  batch_costs.cc batch_limits.cc batch_tensors.cc batcher.cc call.cc gathering.cc
  model_queue.cc verdict.cc)
target_link_libraries(gpuyard_batching PUBLIC gpuyard_rows gpuyard_serving)
