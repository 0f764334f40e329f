find_package(nlohmann_json CONFIG REQUIRED)

add_library(gpuyard_http STATIC
  browser_check.cc client_socket.cc exchange.cc http_server.cc http_session.cc infer_body.cc
  inference_routes.cc json_reader.cc json_tensors.cc tls_context.cc)
# It alone includes cpp-httplib, which is slow to compile and seldom needs to be compiled again.
set_source_files_properties(http_session.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuyard_http
  PUBLIC gpuyard_api
  PRIVATE gpuyard_httplib nlohmann_json::nlohmann_json)
