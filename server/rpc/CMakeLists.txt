add_library(gpuyard_rpc STATIC
  core.cc from_proto.cc graph_store.cc job_service.cc listen_address.cc local_socket.cc
  pool_services.cc rpc_server.cc run_stream.cc to_proto.cc)
target_link_libraries(gpuyard_rpc
  PUBLIC gpuyard_jobs
  PRIVATE gpuyard_grpc gRPC::grpc++_reflection)
