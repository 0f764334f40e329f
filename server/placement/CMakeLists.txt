add_subdirectory(search)

add_library(gpuyard_placement STATIC
  buffers.cc candidates.cc constraints.cc cost_terms.cc explain.cc fitting.cc machine.cc placer.cc
  plan.cc reasons.cc stages.cc)
target_link_libraries(gpuyard_placement PUBLIC gpuyard_graph gpuyard_search)
target_sources(gpuyard_placement PRIVATE
  draft.cc model_calls.cc split/chains.cc split/cut.cc split/describe.cc split/rewrite.cc split/split.cc)
