# The page of `gpuyard web`, as a library that has its files.
if(NOT GPUYARD_WEB_PAGE)
  add_library(gpuyard_web_page STATIC ../cli/web/no_page_files.cc)
  target_include_directories(gpuyard_web_page PRIVATE ${PROJECT_SOURCE_DIR})
  return()
endif()

find_program(GPUYARD_NODE node)
find_program(GPUYARD_NPM npm)
if(NOT GPUYARD_NODE OR NOT GPUYARD_NPM)
  message(FATAL_ERROR "The web page needs Node.js and npm. -DGPUYARD_WEB_PAGE=OFF leaves it out.")
endif()
cmake_path(GET GPUYARD_NODE PARENT_PATH node_folder)

# Each build folder has its own packages, so that two builds can run side by side.
add_custom_command(OUTPUT packages.stamp
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/package.json .
  COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_prepend:${node_folder}
    ${GPUYARD_NPM} install --omit=dev --no-package-lock --ignore-scripts --prefer-offline
    --no-audit --no-fund --loglevel=error
  COMMAND ${CMAKE_COMMAND} -E touch packages.stamp
  DEPENDS package.json
  COMMENT "Installing the web page's packages from npm"
  VERBATIM)

file(GLOB_RECURSE page_sources CONFIGURE_DEPENDS src/*)
set(licences ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/web-page-licences.txt)
add_custom_command(OUTPUT page_files.cc ${licences}
  COMMAND ${GPUYARD_NODE} ${CMAKE_CURRENT_SOURCE_DIR}/build.mjs ${CMAKE_CURRENT_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} -E copy licences.txt ${licences}
  DEPENDS build.mjs tsconfig.json ${page_sources} ${CMAKE_CURRENT_BINARY_DIR}/packages.stamp
  COMMENT "Bundling the web page"
  VERBATIM)

add_library(gpuyard_web_page STATIC ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
set_target_properties(gpuyard_web_page PROPERTIES UNITY_BUILD OFF)
target_include_directories(gpuyard_web_page PRIVATE ${PROJECT_SOURCE_DIR})
install(FILES ${licences} TYPE DOC COMPONENT cli)
