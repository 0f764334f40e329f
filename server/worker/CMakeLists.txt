find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_library(GPUYARD_OPENBLAS_LIBRARY openblas REQUIRED)
find_path(GPUYARD_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

add_library(gpuyard_cpu STATIC
  cpu/cpu_backend.cc cpu/elementwise.cc cpu/matmul.cc cpu/vector_math.cc)
target_include_directories(gpuyard_cpu SYSTEM PRIVATE ${GPUYARD_OPENBLAS_INCLUDE_DIR})
target_link_libraries(gpuyard_cpu
  PUBLIC gpuyard_protocol
  PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX ${GPUYARD_OPENBLAS_LIBRARY} rt)

add_library(gpuyard_cuda STATIC
  cuda/blas.cc cuda/cuda_backend.cc cuda/kernel_compiler.cc cuda/kernel_source.cc
  cuda/libraries.cc cuda/probe.cc cuda/stream.cc)
target_link_libraries(gpuyard_cuda
  PUBLIC gpuyard_protocol gpuyard_cuda_headers
  PRIVATE gpuyard_base ${CMAKE_DL_LIBS})

add_executable(gpuyard-worker lane_runner.cc lane_socket.cc main.cc slab_table.cc)
target_link_libraries(gpuyard-worker PRIVATE gpuyard_base gpuyard_cpu gpuyard_cuda)
