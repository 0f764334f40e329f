find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_library(gpuyard_base STATIC
  cgroup.cc connection.cc digest.cc event_loop.cc log.cc quick_hash.cc user_name.cc verdicts.cc)
target_link_libraries(gpuyard_base
  PUBLIC gpuyard_common absl::any_invocable Threads::Threads rt
  PRIVATE absl::time nlohmann_json::nlohmann_json OpenSSL::Crypto ${XXHASH_LIBRARY})
