find_package(hwy CONFIG REQUIRED)

add_executable(conformance_tests
  axis_test.cc
  data_fault_test.cc element_ops_test.cc fixture.cc large_test.cc map_reference.cc map_test.cc
  memory_test.cc numbers.cc product_test.cc random_test.cc reduction_test.cc window_test.cc
  attention_test.cc row_test.cc
  fast_path_test.cc)
target_link_libraries(conformance_tests PRIVATE gpuyard_base gpuyard_cpu gpuyard_cuda hwy::hwy GTest::gtest_main)
# Their loops are short, so optimising harder costs more time than it saves.
if(NOT GPUYARD_SANITIZE)
  target_compile_options(conformance_tests PRIVATE -O1)
endif()
