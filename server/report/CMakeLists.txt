add_library(gpuyard_report STATIC
  job_report.cc job_trace.cc plan_drawing.cc report.cc stage_summary.cc)
target_link_libraries(gpuyard_report PUBLIC gpuyard_jobs gpuyard_proto)
