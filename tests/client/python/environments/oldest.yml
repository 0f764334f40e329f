# The lower bounds in client/python/pyproject.toml.
channels: [conda-forge, nodefaults]
dependencies:
  - python =3.10
  - grpcio =1.42.0
  - protobuf =3.19.6
  - numpy =1.23.0
  - tqdm =4.28.1
  - pytest >=8,<10
