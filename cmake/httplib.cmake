# cpp-httplib is one header. Its own CMake target fixes the features that its packager chose, which
# include zstd and leave out gzip.
find_path(GPUYARD_HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)

add_library(gpuyard_httplib INTERFACE)
target_include_directories(gpuyard_httplib SYSTEM INTERFACE ${GPUYARD_HTTPLIB_INCLUDE_DIR})
target_compile_definitions(gpuyard_httplib INTERFACE CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT)
target_link_libraries(gpuyard_httplib INTERFACE OpenSSL::SSL ZLIB::ZLIB Threads::Threads)
