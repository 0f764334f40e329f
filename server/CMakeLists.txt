add_subdirectory(base)
add_subdirectory(store)
add_subdirectory(protocol)
add_subdirectory(graph)
add_subdirectory(placement)
add_subdirectory(pool)
add_subdirectory(costs)
add_subdirectory(jobs)
add_subdirectory(models)
add_subdirectory(monitor)
add_subdirectory(leases)
add_subdirectory(detached)
add_subdirectory(tensors)
add_subdirectory(rpc)
add_subdirectory(worker)

add_executable(gpuyard-server lifecycle.cc main.cc options.cc)
target_link_libraries(gpuyard-server PRIVATE gpuyard_rpc CLI11::CLI11)
# These run once, and CLI11 is slow to optimise. But not -O0: the linker takes these files' copies of
# inline functions, such as std::string's, for the whole program.
target_compile_options(gpuyard-server PRIVATE $<IF:$<BOOL:${GPUYARD_SANITIZE}>,-O0,-O1>)
add_dependencies(gpuyard-server gpuyard-worker gpuyard-onnx-worker)

install(TARGETS gpuyard-server gpuyard-worker gpuyard-onnx-worker COMPONENT server)
