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

from . import _numpy
from . import torch as torch
from ._command_info import CommandInfo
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
from ._named_model import ModelVersion, NamedModel, NamedModelInfo
from ._node import Node
from ._onnx_file import ModelPort
from ._ops import generated as _generated
from ._ops import operators as _operators
from ._ops import special as _special
from ._ops.functions import *  # noqa: F403
from ._pool import Pool
from ._prepared import PreparedGraph
from ._progress import Progress
from ._residents import Keep, ResidentTensor
from ._results import Copy, DeviceSummary, MemoryUse, Placement, Plan, Result, TensorType
from ._scopes import colocate_with, device
from ._status import Finding, JobInfo, ServerInfo
from ._usage import Usage

__version__ = "0.1.0"

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "CommandInfo",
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
    "ModelVersion",
    "NamedModel",
    "NamedModelInfo",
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
    "colocate_with",
    "connect",
    "device",
    "load_graph",
    "local",
    "model",
]
__all__ += _generated.__all__
__all__ += _special.__all__

_operators.install()
_numpy.install()

if TYPE_CHECKING:
    from . import keras as keras
    from . import tensorflow as tensorflow
else:

    def __getattr__(name: str) -> object:
        """Few programs need `gy.keras` or `gy.tensorflow`, so each is imported on first use."""
        if name in ("keras", "tensorflow"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
