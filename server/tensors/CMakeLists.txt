add_library(gpuyard_tensors STATIC
  keeping_service.cc stored_tensor.cc tensor_copier.cc tensor_store.cc)
target_link_libraries(gpuyard_tensors PUBLIC gpuyard_auth gpuyard_service gpuyard_store)
