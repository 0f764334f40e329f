# Stand-in CUDA libraries, for tests only. README.md describes them.

set(standin_dir ${PROJECT_BINARY_DIR}/standin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${standin_dir})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${standin_dir})
# The environment has the real cuBLAS and NVRTC under the same names.
list(PREPEND CMAKE_BUILD_RPATH ${standin_dir})

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_library(STANDIN_OPENBLAS openblas REQUIRED)
find_path(STANDIN_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)
find_library(STANDIN_REAL_NVRTC nvrtc
  HINTS ${GPUYARD_CUDA_INCLUDE_DIR}/../lib ${GPUYARD_CUDA_INCLUDE_DIR}/../lib64 REQUIRED)

# The libraries share one model of the machine, which stays loaded as it handles signals.
add_library(standin_model SHARED
  model/cubin.cc model/driver.cc model/ipc.cc model/kernel_cache.cc model/kernel_runner.cc
  model/machine.cc model/memory.cc model/report.cc model/streams.cc model/usage.cc)
target_include_directories(standin_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(standin_model PUBLIC gpuyard_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(standin_model PRIVATE LINKER:-z,nodelete)
set_property(SOURCE model/kernel_cache.cc PROPERTY COMPILE_DEFINITIONS
  STANDIN_DEFAULT_CACHE_DIR="${PROJECT_SOURCE_DIR}/build/standin-kernels")
set_property(SOURCE model/cubin.cc PROPERTY COMPILE_DEFINITIONS
  STANDIN_COMPILER="${CMAKE_CXX_COMPILER}"
  STANDIN_MODEL_DIR="${CMAKE_CURRENT_SOURCE_DIR}/model")
# It switches stacks, which neither sanitizers nor shadow stacks can follow.
set_property(SOURCE model/kernel_runner.cc PROPERTY COMPILE_OPTIONS
  -O2 -fno-sanitize=all -fcf-protection=none)

function(add_standin_library name version)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  target_link_libraries(standin_${name} PRIVATE standin_model)
  target_link_options(standin_${name} PRIVATE LINKER:-z,nodelete)
  add_dependencies(standin standin_${name})
endfunction()

add_executable(standin-smi smi.cc)
target_link_libraries(standin-smi PRIVATE standin_model)
add_custom_target(standin)
add_dependencies(standin standin-smi)

add_standin_library(cuda 1
  api/cuda_devices.cc api/cuda_graphs.cc api/cuda_memory.cc api/cuda_modules.cc api/cuda_streams.cc)
add_standin_library(cudnn 9 api/cudnn.cc)
target_include_directories(standin_cudnn PRIVATE ${PROJECT_SOURCE_DIR})
add_standin_library(nvidia-ml 1 api/nvml.cc api/nvml_mig.cc api/nvml_speed.cc)
add_standin_library(onnxruntime_cuda 1 api/onnxruntime.cc)
target_include_directories(standin_onnxruntime_cuda SYSTEM PRIVATE ${GPUYARD_ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(standin_onnxruntime_cuda PRIVATE standin_cuda)
add_standin_library(nvrtc 12 api/nvrtc.cc)
target_compile_definitions(standin_nvrtc PRIVATE STANDIN_REAL_NVRTC="${STANDIN_REAL_NVRTC}")
add_standin_library(cublas 12 api/cublas.cc api/cublas_lt.cc api/product.cc)
target_include_directories(standin_cublas SYSTEM PRIVATE ${STANDIN_OPENBLAS_INCLUDE_DIR})
target_link_libraries(standin_cublas PRIVATE ${STANDIN_OPENBLAS} OpenMP::OpenMP_CXX)

add_executable(standin-scenario
  scenarios/blas.cc scenarios/gpu.cc scenarios/ipc.cc scenarios/kernels.cc scenarios/machine.cc
  scenarios/main.cc scenarios/streams.cc)
target_include_directories(standin-scenario PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(standin-scenario PRIVATE
  gpuyard_cuda_headers standin_cublas standin_cuda standin_nvidia-ml standin_nvrtc Threads::Threads)
