# Everything needed to build, test and lint gpuyard. `make` installs it in .conda/.
name: gpuyard
channels: [conda-forge, nodefaults]
dependencies:
  # Toolchain
  - gxx_linux-64 =15
  - sysroot_linux-64 =2.28  # Programs run on glibc 2.28 and later.
  - cmake >=4.1,<5
  - ninja >=1.13,<2
  - ccache >=4.11,<5
  - patchelf >=0.17,<0.20
  - xz =5
  # Libraries
  - libgrpc =1.78
  - libprotobuf =6.33
  - libabseil =20260107
  - openssl >=3.5,<4
  - cereal =1.3
  - cli11 >=2.5,<3
  - nlohmann_json =3.12
  - libhwy >=1.3,<1.5
  - xxhash =0.8
  - toml11 =4
  - onednn >=3.11,<4 omp*
  - openblas >=0.3.30,<0.4 openmp*  # Shares oneDNN's threads instead of competing with them.
  - libsqlite >=3.50,<4
  - prometheus-cpp =1.3
  - cpp-httplib =0.43
  - zlib =1.3
  - ftxui =6
  - onnx =1.21  # Its library, and its node tests, which docs/ops.md counts.
  - onnxruntime-cpp >=1.24,<1.27 *cpu*
  - gtest =1.17
  - gmock =1.17
  # CUDA: 12.9 still compiles for old cards. Workers load 12 or 13 at run time.
  - cuda-version =12.9
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvml-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  # Python client, tests and benchmarks
  - python >=3.12,<3.15
  - pip >=25
  - setuptools >=77
  - grpcio =1.78
  - protobuf =6.33
  - numpy >=2.2,<3
  - tqdm >=4.66,<5
  - psutil >=7,<8
  - pytest >=8,<10
  # Node.js client
  - nodejs >=22,<27
  # Checks
  - buf >=1.60,<2
  - grpcurl =1.9
  - prometheus >=2.34,<4
  - pyte =0.8  # A terminal, to test what is drawn in one.
  - zsh =5.9
  - tmux =3  # To test leases that are handed on through it.
  - clang =22
  - clang-tools =22
  - mypy >=1.18,<2
  - ruff =0.16
  - shellcheck =0.11
