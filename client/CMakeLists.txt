find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_subdirectory(cpp)
add_subdirectory(web)
add_subdirectory(cli)
