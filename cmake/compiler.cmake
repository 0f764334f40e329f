# Settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# The link path leaves out the compiler's own folder, which in a conda environment has gRPC too.
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}" ${CMAKE_BUILD_RPATH})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Most of a file's time in the compiler and in clang-tidy goes on the same headers, so each target is
# compiled as one file. Names in its anonymous namespaces must therefore differ.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Packaged Abseil and gRPC are built with NDEBUG, and their headers link only with it.
add_compile_definitions(NDEBUG)
# Fused multiply-adds would make results differ between processors, and from the GPU's.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
add_link_options(LINKER:--as-needed)

if(GPUYARD_SANITIZE)
  # GCC's null checks stop Abseil's headers from compiling.
  add_compile_options(
    -fsanitize=address,undefined -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute
    -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
  if(NOT GPUYARD_FUZZ)
    # A check at each use of a pointer is a third of the compiler's time. Targets that cast bytes
    # to other types keep them, by setting this property.
    add_compile_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:GPUYARD_CASTS_BYTES>>>:-fno-sanitize=alignment,pointer-overflow,vptr>")
  endif()
elseif(GPUYARD_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
if(GPUYARD_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(GPUYARD_SANITIZE OR GPUYARD_SANITIZE_THREADS)
  add_compile_options(-fno-omit-frame-pointer
    "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/sanitizer_prelude.h>")
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
    include_directories(SYSTEM ${prefix}/include)
  endforeach()
endif()
