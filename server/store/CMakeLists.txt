find_package(SQLite3 3.37 REQUIRED)

add_library(gpuyard_store STATIC bundle.cc database.cc disk_budget.cc schema.cc store.cc)
# Its imported target has another name in each range of CMake's versions.
target_include_directories(gpuyard_store SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})
target_link_libraries(gpuyard_store PUBLIC gpuyard_base absl::crc32c PRIVATE ${SQLite3_LIBRARIES})
