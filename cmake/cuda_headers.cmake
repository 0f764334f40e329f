# CUDA is loaded at run time, so only its headers are needed. FindCUDAToolkit is avoided because
# it can mix the system's headers with an environment's libraries.

set(GPUYARD_CUDA_TARGET_DIRS targets/${CMAKE_SYSTEM_PROCESSOR}-linux targets/sbsa-linux)
list(TRANSFORM GPUYARD_CUDA_TARGET_DIRS APPEND /include OUTPUT_VARIABLE cuda_include_suffixes)
find_path(GPUYARD_CUDA_INCLUDE_DIR cublas_v2.h
  HINTS ${CMAKE_PREFIX_PATH}
  PATHS ${CUDAToolkit_ROOT} ENV CUDA_HOME /usr/local/cuda
  PATH_SUFFIXES ${cuda_include_suffixes} include
  DOC "The folder with cuda.h, cublas_v2.h, nvrtc.h and nvml.h, from CUDA 12 or 13"
  REQUIRED)

add_library(gpuyard_cuda_headers INTERFACE)
target_include_directories(gpuyard_cuda_headers SYSTEM INTERFACE ${GPUYARD_CUDA_INCLUDE_DIR})
