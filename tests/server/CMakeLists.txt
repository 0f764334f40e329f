add_executable(server_tests conformance_test.cc plan_test.cc pool_test.cc scheduler_test.cc)
target_link_libraries(server_tests PRIVATE gpuyard_cpu gpuyard_cuda gpuyard_jobs GTest::gtest_main)
