# Builds with the compiler and libraries in .conda/. The environment is not activated, since
# activation adds flags for old processors.

get_filename_component(environment ${CMAKE_CURRENT_LIST_DIR}/../.conda ABSOLUTE)
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)

set(CMAKE_C_COMPILER ${environment}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${environment}/bin/${triple}-g++)
if(GPUYARD_FUZZ)
  file(GLOB CMAKE_CXX_COMPILER ${environment}/bin/clang++-*)
endif()
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES GPUYARD_FUZZ)
set(CMAKE_CXX_COMPILER_LAUNCHER ${environment}/bin/ccache)
set(CMAKE_PREFIX_PATH ${environment})
set(CMAKE_BUILD_RPATH ${environment}/lib)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,-rpath-link,${environment}/lib")
