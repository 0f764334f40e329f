# Read by find_package(gpuyard). It defines the target gpuyard::client.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(OpenSSL COMPONENTS Crypto)
find_dependency(Protobuf CONFIG)
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/gpuyard-targets.cmake)
