add_executable(server_tests
  booking_test.cc
  batching_test.cc
  costs_test.cc
  date_text_test.cc
  fusion_test.cc
  lease_day_test.cc
  lease_life_test.cc
  lease_limits_test.cc
  lease_queue_test.cc
  lease_waste_test.cc
  making_room_test.cc
  peer_memory_test.cc
  placer_test.cc
  plan_order_test.cc
  plan_test.cc
  pool_test.cc
  program_test.cc
  queue_test.cc
  scheduler_test.cc
  search_test.cc
  simulation_test.cc
  split_test.cc
  store_test.cc)
target_link_libraries(server_tests PRIVATE gpuyard_batching gpuyard_leases gpuyard_tensors GTest::gmock GTest::gtest_main)
# The heavy loops are in the libraries, so this is built for a short compile.
target_compile_options(server_tests PRIVATE -O0)
