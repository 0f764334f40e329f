name: gpuyard-peers
channels: [conda-forge, nodefaults]
dependencies:
  - python =3.12
  - pip >=25
  - setuptools >=77
  - numpy >=2,<3
  - libblas >=3.9 *openblas  # With MKL, which PyTorch would bring, the peers are slower on AMD.
  - tqdm >=4.66,<5
  - psutil >=7,<8
  - tensorflow-cpu =2.19
  - keras =3
  - ray-core >=2.54,<3
  - dask-core >=2026.1
  - distributed >=2026.1
  # For `make test-interop`
  - pytest >=8,<10
  - pytorch-cpu >=2.6,<3
  - onnx >=1.17,<2
  - onnxscript >=0.2,<1
  - onnxruntime >=1.22,<1.27 *cpu*
  - magika =1.0
  - tritonclient >=2.46,<3
  - geventhttpclient >=2.3,<3  # For Triton's HTTP client.
