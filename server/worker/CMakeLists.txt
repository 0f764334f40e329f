find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_library(GPUYARD_ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
find_path(GPUYARD_ONNXRUNTIME_INCLUDE_DIR onnxruntime/core/session/onnxruntime_cxx_api.h REQUIRED)
find_library(GPUYARD_OPENBLAS_LIBRARY openblas REQUIRED)
find_path(GPUYARD_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

add_library(gpuyard_cpu STATIC
  cpu/conv.cc cpu/cpu_backend.cc cpu/gemm.cc cpu/map.cc cpu/matmul.cc cpu/onednn.cc cpu/parallel.cc
  cpu/pool.cc cpu/random.cc cpu/reduce.cc cpu/rows.cc cpu/scalar_steps.cc cpu/scratch.cc
  cpu/tile_program.cc cpu/tile_runner.cc cpu/vector_math.cc
  cpu/attention.cc cpu/block_loops.cc cpu/blocked_product.cc
  cpu/depthwise_conv.cc cpu/winograd.cc
  cpu/grouped_conv.cc cpu/row_kernel.cc cpu/row_stages.cc
  cpu/scan.cc cpu/scatter.cc cpu/sort.cc)
# Highway includes such a file once for each instruction set.
set_source_files_properties(cpu/block_loops.cc cpu/vector_math.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(gpuyard_cpu SYSTEM PRIVATE ${GPUYARD_OPENBLAS_INCLUDE_DIR})
target_link_libraries(gpuyard_cpu
  PUBLIC gpuyard_protocol
  PRIVATE DNNL::dnnl hwy::hwy hwy::hwy_contrib OpenMP::OpenMP_CXX ${GPUYARD_OPENBLAS_LIBRARY} rt)

add_library(gpuyard_cuda STATIC
  cuda/fused_product.cc cuda/blas.cc cuda/conv.cc cuda/cuda_backend.cc
  cuda/foreign_memory.cc cuda/gpu.cc cuda/peer_check.cc
  cuda/kernel_compiler.cc cuda/kernel_source.cc cuda/libraries.cc cuda/map.cc cuda/map_source.cc
  cuda/matmul.cc cuda/pool.cc cuda/probe.cc cuda/program_source.cc cuda/random.cc cuda/reduction.cc
  cuda/row_copies.cc cuda/stream.cc cuda/transposing_map.cc cuda/window_source.cc
  cuda/attention.cc cuda/row_kernel.cc cuda/cudnn.cc cuda/direct_conv.cc cuda/epilogue.cc
  cuda/fast_paths.cc cuda/graph_recorder.cc cuda/library_search.cc
  cuda/scan.cc cuda/scatter.cc cuda/sort.cc)
target_link_libraries(gpuyard_cuda
  PUBLIC gpuyard_protocol gpuyard_cuda_headers
  PRIVATE gpuyard_base ${CMAKE_DL_LIBS})

add_executable(gpuyard-worker calibrator.cc compiled_stage.cc lane_runner.cc lane_socket.cc main.cc self_test.cc
  slab_table.cc monitor/card_list.cc monitor/card_reader.cc monitor/monitor.cc monitor/nvml.cc
  monitor/speed_reader.cc)
target_link_libraries(gpuyard-worker PRIVATE gpuyard_base gpuyard_cpu gpuyard_cuda OpenMP::OpenMP_CXX)

add_library(gpuyard_onnx_corrections STATIC
  onnx/analysis.cc onnx/conforming.cc onnx/half_corrections.cc onnx/node_editor.cc
  onnx/other_corrections.cc onnx/reduction_corrections.cc onnx/window_corrections.cc)
target_link_libraries(gpuyard_onnx_corrections
  PUBLIC gpuyard_onnx_file absl::flat_hash_map
  PRIVATE ONNX::onnx ONNX::onnx_proto)
set_target_properties(gpuyard_onnx_corrections PROPERTIES GPUYARD_CASTS_BYTES ON)

add_executable(gpuyard-onnx-worker lane_socket.cc
  onnx/card_memory.cc onnx/main.cc onnx/provider_code.cc onnx/rewriting.cc onnx/session.cc onnx/strings.cc)
target_include_directories(gpuyard-onnx-worker SYSTEM PRIVATE ${GPUYARD_ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(gpuyard-onnx-worker
  PRIVATE gpuyard_base gpuyard_cuda gpuyard_onnx_corrections gpuyard_protocol utf8_range::utf8_validity
    ${GPUYARD_ONNXRUNTIME_LIBRARY} ${CMAKE_DL_LIBS})

set_target_properties(gpuyard_cpu gpuyard-worker gpuyard-onnx-worker PROPERTIES GPUYARD_CASTS_BYTES ON)
