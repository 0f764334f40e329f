add_library(gpuyard_auth STATIC authenticator.cc local_socket.cc users.cc)
target_link_libraries(gpuyard_auth PUBLIC gpuyard_jobs)
