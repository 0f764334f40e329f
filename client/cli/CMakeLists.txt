find_package(ftxui CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(gpuyard_cli
  command_line.cc
  devices.cc
  jobs.cc
  json_output.cc
  main.cc
  message_json.cc
  models.cc
  named_models.cc
  output_files.cc
  progress_bar.cc
  session.cc
  tensors.cc)
target_sources(gpuyard_cli PRIVATE
  drain.cc free_gpu.cc lease_heirs.cc lease_request.cc lease_run.cc lease_watch.cc
  leases.cc output_readers.cc processes.cc shells.cc signal_witness.cc wrapped_command.cc)
target_sources(gpuyard_cli PRIVATE command_stopper.cc usage.cc)
target_sources(gpuyard_cli PRIVATE holdings.cc limits.cc)
target_sources(gpuyard_cli PRIVATE doctor.cc status.cc status_json.cc top.cc top_view.cc)
target_sources(gpuyard_cli PRIVATE
  access.cc access_folder.cc cluster.cc slurm.cc text_files.cc trust.cc version.cc)
target_sources(gpuyard_cli PRIVATE
  child_process.cc queue.cc queue_add.cc queue_list.cc queue_runner.cc queue_session.cc
  queue_supervisor.cc runner_launch.cc spool.cc sweep_file.cc)
target_sources(gpuyard_cli PRIVATE
  conversion.cc input_files.cc json_arrays.cc npz_file.cc safetensors_file.cc)
set_target_properties(gpuyard_cli PROPERTIES OUTPUT_NAME gpuyard)
target_link_libraries(gpuyard_cli PRIVATE
  gpuyard::client gpuyard_proto absl::time CLI11::CLI11 ftxui::component nlohmann_json::nlohmann_json
  OpenSSL::Crypto ZLIB::ZLIB utf8_range::utf8_validity)
# The heavy loops are in the libraries, so this is built for a short compile.
target_compile_options(gpuyard_cli PRIVATE -O0)
# CLI11 has a unit of its own, so that a change to a command does not compile it again.
set_target_properties(gpuyard_cli PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(cli_sources gpuyard_cli SOURCES)
set_source_files_properties(${cli_sources} PROPERTIES UNITY_GROUP commands)
set_source_files_properties(command_line.cc PROPERTIES UNITY_GROUP parser)
# These go through every one of thousands of queued commands, so they are optimised.
set_source_files_properties(message_json.cc queue_list.cc spool.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)

# cpp-httplib has one too.
set(web_sources
  web/browser.cc web/parameters.cc web/web_access.cc web/web_api.cc web/web_command.cc
  web/web_site.cc)
target_sources(gpuyard_cli PRIVATE ${web_sources} web/http_server.cc)
set_source_files_properties(${web_sources} PROPERTIES UNITY_GROUP web)
set_source_files_properties(web/http_server.cc PROPERTIES UNITY_GROUP http)
target_link_libraries(gpuyard_cli PRIVATE gpuyard_httplib gpuyard_web_page)
# This one has a loop over every element of an input.
set_source_files_properties(conversion.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)

install(TARGETS gpuyard_cli COMPONENT cli)
