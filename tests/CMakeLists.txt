find_package(GTest CONFIG REQUIRED)

add_subdirectory(standin)
add_subdirectory(client/cpp)
add_subdirectory(server)
add_subdirectory(conformance)
add_subdirectory(fuzz)
# These measure speed, and only their release builds are run.
if(NOT GPUYARD_SANITIZE)
  add_subdirectory(bench)
endif()
