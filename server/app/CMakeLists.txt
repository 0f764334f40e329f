find_package(toml11 CONFIG REQUIRED)
add_executable(gpuyard-server config_file.cc core.cc lifecycle.cc main.cc options.cc)
target_link_libraries(gpuyard-server PRIVATE gpuyard_http CLI11::CLI11 toml11::toml11)
# These run once, and CLI11 is slow to optimise. But not -O0: the linker takes these files' copies of
# inline functions, such as std::string's, for the whole program.
target_compile_options(gpuyard-server PRIVATE $<IF:$<BOOL:${GPUYARD_SANITIZE}>,-O0,-O1>)
add_dependencies(gpuyard-server gpuyard-worker gpuyard-onnx-worker)

install(TARGETS gpuyard-server gpuyard-worker gpuyard-onnx-worker COMPONENT server)
