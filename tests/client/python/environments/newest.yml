# The newest grpcio and protobuf that the Python client has been tried with, on the Python that
# conda-forge built both for. The main environment has the newest Python and NumPy.
channels: [conda-forge, nodefaults]
dependencies:
  - python =3.11
  - grpcio =1.83
  - protobuf =7.35
  - numpy >=2.4,<3
  - ml_dtypes >=0.5,<1
  - tqdm =4.70
  - pytest >=8,<10
