add_library(gpuyard_search STATIC
  anneal.cc board.cc contiguous.cc list_scheduling.cc problem.cc search.cc sweep.cc timing.cc)
target_include_directories(gpuyard_search PUBLIC ${PROJECT_SOURCE_DIR})
