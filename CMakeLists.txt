cmake_minimum_required(VERSION 3.25)
project(gpuyard VERSION 0.1.0 LANGUAGES C CXX)

option(GPUYARD_BUILD_SERVER "Build the server and its worker, not only the client" ON)
option(GPUYARD_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GPUYARD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GPUYARD_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)

# gRPC's dependencies set this later, which would change every compile command on the second run.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(client)
if(GPUYARD_BUILD_SERVER)
  include(cmake/cuda_headers.cmake)
  add_subdirectory(server)
  if(GPUYARD_BUILD_TESTS)
    add_subdirectory(tests)
  endif()
endif()
