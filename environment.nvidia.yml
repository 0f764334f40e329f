# On a machine with an NVIDIA driver, these join environment.yml, in place of its lines for the same
# packages. The CUDA build of ONNX Runtime loads libraries that it does not depend on.
dependencies:
  - onnxruntime-cpp >=1.24,<1.27 *cuda*
  - cudnn =9
  - libcufft
