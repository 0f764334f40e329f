add_subdirectory(base)
add_subdirectory(store)
add_subdirectory(protocol)
add_subdirectory(graph)
add_subdirectory(placement)
add_subdirectory(pool)
add_subdirectory(costs)
add_subdirectory(jobs)
add_subdirectory(monitor)
add_subdirectory(rpc)
add_subdirectory(worker)

add_executable(gpuyard-server main.cc options.cc)
target_link_libraries(gpuyard-server PRIVATE gpuyard_rpc CLI11::CLI11)
# These run once, and CLI11 is slow to optimise.
target_compile_options(gpuyard-server PRIVATE -O0)
add_dependencies(gpuyard-server gpuyard-worker)

install(TARGETS gpuyard-server gpuyard-worker COMPONENT server)
