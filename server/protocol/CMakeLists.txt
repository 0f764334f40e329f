find_package(cereal CONFIG REQUIRED)

add_library(gpuyard_protocol STATIC samples.cc strides.cc wire.cc)
target_link_libraries(gpuyard_protocol PUBLIC gpuyard_common PRIVATE cereal::cereal)
