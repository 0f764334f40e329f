add_library(gpuyard_rows STATIC analysis.cc counting.cc layout_rules.cc rules.cc tracer.cc)
target_link_libraries(gpuyard_rows PUBLIC gpuyard_models)
