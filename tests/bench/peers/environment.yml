# What people use instead of gpuyard. `make peers` installs it in .conda-peers/.
name: gpuyard-peers
channels: [conda-forge, nodefaults]
dependencies:
  - python =3.12
  - pip >=25
  - setuptools >=77
  - numpy >=2,<3
  - tqdm >=4.66,<5
  - psutil >=7,<8
  - tensorflow-cpu =2.19
  - keras =3
  - ray-core >=2.54,<3
  - dask-core >=2026.1
  - distributed >=2026.1
