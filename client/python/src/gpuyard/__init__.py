"""Run tensor graphs on a machine's GPUs and CPUs through a gpuyard server.

import gpuyard as gy

with gy.connect() as pool:
    with gy.device("/gpu:0"):
        a = gy.input("a", "float32", [None, None])
        square = a @ a
    print(pool.run({"square": square}, inputs={"a": [[1, 2], [3, 4]]})["square"])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._connect import connect, local
from ._detached import DetachedJob
from ._devices import Device, DeviceList, GpuHolder, GpuProcess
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
    LeaseWarning,
    NotFoundError,
    PermissionDeniedError,
    PlacementWarning,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from ._graph import Graph, load_graph
from ._lease import Lease
from ._lease_info import GpuWish, LeasedGpu, LeaseInfo, LeaseNotice
from ._model import Model, model
from ._model_calls import ModelInfo
from ._node import Node
from ._onnx_file import ModelPort
from ._ops import operators as _operators
from ._ops.building import constant
from ._ops.elementwise import (
    abs,
    add,
    add_n,
    and_,
    cast,
    cast_like,
    ceil,
    clip,
    cos,
    div,
    elu,
    equal,
    erf,
    exp,
    floor,
    gelu,
    greater,
    greater_or_equal,
    is_inf,
    is_nan,
    leaky_relu,
    less,
    less_or_equal,
    log,
    max,
    maximum,
    mean,
    min,
    minimum,
    mod,
    mul,
    neg,
    not_,
    or_,
    pow,
    reciprocal,
    relu,
    round,
    sigmoid,
    sign,
    sin,
    softplus,
    sqrt,
    sub,
    sum,
    tanh,
    where,
    xor,
)
from ._ops.layout import (
    concat,
    expand,
    flatten,
    gather,
    identity,
    pad,
    reshape,
    shape,
    slice,
    split,
    squeeze,
    transpose,
    unsqueeze,
)
from ._ops.products import einsum, gemm, mat_mul, matmul
from ._ops.reductions import (
    arg_max,
    arg_min,
    argmax,
    argmin,
    batch_normalization,
    layer_normalization,
    log_softmax,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    softmax,
)
from ._ops.sources import constant_of_shape, eye_like, input, random_normal, random_uniform, range
from ._ops.windows import average_pool, conv, global_average_pool, global_max_pool, max_pool
from ._pool import Pool
from ._prepared import PreparedGraph
from ._progress import Progress
from ._residents import Keep, ResidentTensor
from ._results import Copy, DeviceSummary, MemoryUse, Placement, Plan, Result, TensorType
from ._scopes import colocate_with, device
from ._status import Finding, JobInfo, ServerInfo, Usage

__version__ = "0.1.0"

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Copy",
    "DataLossError",
    "DeadlineExceededError",
    "DetachedJob",
    "Device",
    "DeviceList",
    "DeviceSummary",
    "Error",
    "FailedPreconditionError",
    "Finding",
    "GpuHolder",
    "GpuProcess",
    "GpuWish",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "InvalidIndexError",
    "JobInfo",
    "Keep",
    "Lease",
    "LeaseInfo",
    "LeaseNotice",
    "LeaseWarning",
    "LeasedGpu",
    "MemoryUse",
    "Model",
    "ModelInfo",
    "ModelPort",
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
    "ServerInfo",
    "TensorType",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "Usage",
    "abs",
    "add",
    "add_n",
    "and_",
    "arg_max",
    "arg_min",
    "argmax",
    "argmin",
    "average_pool",
    "batch_normalization",
    "cast",
    "cast_like",
    "ceil",
    "clip",
    "colocate_with",
    "concat",
    "connect",
    "constant",
    "constant_of_shape",
    "conv",
    "cos",
    "device",
    "div",
    "einsum",
    "elu",
    "equal",
    "erf",
    "exp",
    "expand",
    "eye_like",
    "flatten",
    "floor",
    "gather",
    "gelu",
    "gemm",
    "global_average_pool",
    "global_max_pool",
    "greater",
    "greater_or_equal",
    "identity",
    "input",
    "is_inf",
    "is_nan",
    "layer_normalization",
    "leaky_relu",
    "less",
    "less_or_equal",
    "load_graph",
    "local",
    "log",
    "log_softmax",
    "mat_mul",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "model",
    "mul",
    "neg",
    "not_",
    "or_",
    "pad",
    "pow",
    "random_normal",
    "random_uniform",
    "range",
    "reciprocal",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "reshape",
    "round",
    "shape",
    "sigmoid",
    "sign",
    "sin",
    "slice",
    "softmax",
    "softplus",
    "split",
    "sqrt",
    "squeeze",
    "sub",
    "sum",
    "tanh",
    "transpose",
    "unsqueeze",
    "where",
    "xor",
]

_operators.install()

if TYPE_CHECKING:
    from . import keras as keras
    from . import tensorflow as tensorflow
else:

    def __getattr__(name: str) -> object:
        """Few programs need `gy.keras` or `gy.tensorflow`, so each is imported on first use."""
        if name in ("keras", "tensorflow"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
