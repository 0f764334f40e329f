add_library(gpuyard_service STATIC
  from_proto.cc graph_store.cc job_history.cc job_registry.cc model_upload.cc open_streams.cc
  stored_models.cc report_store.cc to_proto.cc upload.cc)
target_link_libraries(gpuyard_service PUBLIC gpuyard_jobs gpuyard_report gpuyard_store absl::cord)
