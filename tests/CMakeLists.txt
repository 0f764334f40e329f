find_package(GTest CONFIG REQUIRED)

add_subdirectory(standin)
add_subdirectory(client/cpp)
add_subdirectory(server)
add_subdirectory(conformance)
add_subdirectory(gpu_check)
add_subdirectory(bench)
