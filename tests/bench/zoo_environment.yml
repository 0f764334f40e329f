name: gpuyard-zoo
channels: [conda-forge, nodefaults]
dependencies:
  - python =3.12
  - pip >=25
  - setuptools >=77
  - numpy >=2,<3
  - grpcio >=1.60,<2
  - protobuf >=5
  - tqdm >=4.66,<5
  - pytorch-cpu =2.10  # zoo.py picks an exporter for each model by this version's faults.
  - torchvision =0.25
  - timm >=1,<2
  - transformers >=5,<6
  - onnx >=1.17,<2
  - onnxscript >=0.5,<1
  - onnxruntime >=1.24,<1.25 *cpu*
