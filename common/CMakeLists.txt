add_library(gpuyard_common STATIC
  date_text.cc device_hint.cc dtype.cc einsum.cc errors.cc huge_pages.cc input_file.cc npy.cc npy_header.cc
  process_identity.cc replace_file.cc shape.cc shape_rules.cc tensor.cc text.cc time_text.cc
  unix_socket.cc users_file.cc window_rules.cc)
target_include_directories(gpuyard_common PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(gpuyard_common PUBLIC cxx_std_20)
target_compile_definitions(gpuyard_common
  INTERFACE $<BUILD_INTERFACE:GPUYARD_VERSION="${PROJECT_VERSION}">)
target_link_libraries(gpuyard_common PUBLIC
  absl::cord absl::status absl::statusor absl::str_format absl::strings absl::time)
set_target_properties(gpuyard_common PROPERTIES GPUYARD_CASTS_BYTES ON)
