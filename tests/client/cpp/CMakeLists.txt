add_executable(client_tests
  graph_test.cc iteration_test.cc npy_test.cc ops_test.cc pool_test.cc resident_test.cc support.cc
  deadline_test.cc detached_test.cc lease_test.cc model_test.cc safety_test.cc transfer_test.cc)
target_compile_definitions(client_tests PRIVATE GPUYARD_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
target_link_libraries(client_tests PRIVATE gpuyard::client GTest::gmock_main)
# The tests mostly wait on servers, so they are built for a short compile.
target_compile_options(client_tests PRIVATE -O0)

# test_install.py builds and runs these. They are here for clang-tidy and editors.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp examples EXCLUDE_FROM_ALL)
