"""Run tensor graphs on a machine's GPUs and CPUs through a gpuyard server.

import gpuyard as gy

with gy.connect() as pool:
    with gy.device("/gpu:0"):
        a = gy.input("a", "float32", [None, None])
        square = a @ a
    print(pool.run({"square": square}, inputs={"a": [[1, 2], [3, 4]]})["square"])
"""

from ._devices import Device, DeviceList
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    InvalidIndexError,
    NotFoundError,
    PermissionDeniedError,
    PlacementWarning,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from ._graph import Graph, load_graph
from ._node import Node
from ._ops import (
    add,
    add_n,
    constant,
    div,
    identity,
    input,
    mat_mul,
    matmul,
    mul,
    neg,
    random_uniform,
    reshape,
    slice,
    squeeze,
    sub,
    sum,
    unsqueeze,
)
from ._pool import Pool, connect, local
from ._prepared import PreparedGraph
from ._progress import Progress
from ._residents import Keep, ResidentTensor
from ._results import Copy, MemoryUse, Placement, Plan, Result, TensorType
from ._scopes import colocate_with, device

__version__ = "0.1.0"

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Copy",
    "DataLossError",
    "DeadlineExceededError",
    "Device",
    "DeviceList",
    "Error",
    "FailedPreconditionError",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "InvalidIndexError",
    "Keep",
    "MemoryUse",
    "Node",
    "NotFoundError",
    "PermissionDeniedError",
    "Placement",
    "PlacementWarning",
    "Plan",
    "Pool",
    "PreparedGraph",
    "Progress",
    "ResidentTensor",
    "ResourceExhaustedError",
    "Result",
    "TensorType",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "add",
    "add_n",
    "colocate_with",
    "connect",
    "constant",
    "device",
    "div",
    "identity",
    "input",
    "load_graph",
    "local",
    "mat_mul",
    "matmul",
    "mul",
    "neg",
    "random_uniform",
    "reshape",
    "slice",
    "squeeze",
    "sub",
    "sum",
    "unsqueeze",
]
