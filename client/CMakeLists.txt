find_package(nlohmann_json CONFIG REQUIRED)

add_subdirectory(cpp)
add_subdirectory(cli)
