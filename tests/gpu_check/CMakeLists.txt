add_executable(gpu_check gpu_check.cc)
target_link_libraries(gpu_check PRIVATE gpuyard_client)
