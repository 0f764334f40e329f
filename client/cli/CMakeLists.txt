add_executable(gpuyard_cli
  devices.cc jobs.cc json_output.cc main.cc output_files.cc progress_bar.cc session.cc tensors.cc)
set_target_properties(gpuyard_cli PROPERTIES OUTPUT_NAME gpuyard)
target_link_libraries(gpuyard_cli PRIVATE
  gpuyard::client absl::time CLI11::CLI11 nlohmann_json::nlohmann_json)
# The heavy loops are in the libraries, so this is built for a short compile.
target_compile_options(gpuyard_cli PRIVATE -O0)

install(TARGETS gpuyard_cli COMPONENT cli)
