find_package(nlohmann_json CONFIG REQUIRED)
set(op_sources
  attributes.cc elementwise_ops.cc graph.cc op_families.cc op_table.cc ops.cc
  product_ops.cc reduction_ops.cc shape_ops.cc source_ops.cc window_ops.cc)
set(network_sources
  activation_ops.cc attention_ops.cc control_ops.cc conv_transpose_ops.cc loss_ops.cc model_ops.cc
  norm_ops.cc older_ops.cc quantization_ops.cc recurrent_ops.cc sampling_ops.cc sequence_ops.cc
  subgraphs.cc)
set(program_sources
  call.cc expression.cc folding.cc formulas.cc half_precision.cc kernel_work.cc
  numbers.cc products.cc program.cc
  random.cc round.cc value.cc)
set(indexing_sources indexing_ops.cc math_ops.cc order_ops.cc tiling_ops.cc)
set(fusion_sources
  attention_build.cc attention_match.cc channel_scales.cc epilogues.cc fusion.cc layouts.cc
  lookahead.cc map_tasks.cc packed_weights.cc prepared_weights.cc readings.cc
  rewriting.cc tasks.cc)
add_library(gpuyard_graph STATIC
  ${fusion_sources} ${indexing_sources} ${network_sources} ${op_sources} ${program_sources})
# In batches, which compile side by side.
set_target_properties(gpuyard_graph PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${op_sources} PROPERTIES UNITY_GROUP ops)
set_source_files_properties(${network_sources} PROPERTIES UNITY_GROUP networks)
set_source_files_properties(${program_sources} PROPERTIES UNITY_GROUP programs)
set_source_files_properties(${indexing_sources} PROPERTIES UNITY_GROUP indexing)
set_source_files_properties(${fusion_sources} PROPERTIES UNITY_GROUP fusion)
target_link_libraries(gpuyard_graph PUBLIC
  gpuyard_protocol absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::int128
  absl::node_hash_map
  PRIVATE nlohmann_json::nlohmann_json)
