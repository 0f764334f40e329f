add_executable(gpuyard_cli
  devices.cc jobs.cc json_output.cc main.cc output_files.cc progress_bar.cc session.cc tensors.cc)
set_target_properties(gpuyard_cli PROPERTIES OUTPUT_NAME gpuyard)
target_link_libraries(gpuyard_cli PRIVATE
  gpuyard::client absl::time CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising these templates would double the time to compile them, and they run only once.
set_source_files_properties(main.cc json_output.cc PROPERTIES COMPILE_OPTIONS -O0)

install(TARGETS gpuyard_cli COMPONENT cli)
