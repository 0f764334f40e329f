add_executable(server_tests plan_test.cc pool_test.cc scheduler_test.cc)
target_link_libraries(server_tests PRIVATE gpuyard_jobs GTest::gtest_main)
