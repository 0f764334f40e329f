# Builds against an installed client (docs/cpp.md), or as part of gpuyard's own tests.
cmake_minimum_required(VERSION 3.25)
project(gpuyard_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(gpuyard 0.1 REQUIRED)
endif()

foreach(example two_towers matrix_powers power_iteration)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE gpuyard::client)
endforeach()
