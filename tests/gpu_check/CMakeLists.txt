add_executable(gpu_check
  bare_card.cc check.cc gpu_check.cc op_families.cc reference_programs.cc speed.cc)
target_link_libraries(gpu_check PRIVATE gpuyard_client gpuyard_cuda)
