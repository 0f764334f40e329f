add_library(gpuyard_graph STATIC attributes.cc graph.cc math_ops.cc program.cc shape_ops.cc)
target_link_libraries(gpuyard_graph PUBLIC gpuyard_protocol absl::flat_hash_map absl::flat_hash_set)
