"""The two ways to get a Pool."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from ._nodes import Nodes
from ._pool import Pool
from ._private_server import PrivateServer

_DEFAULT_ADDRESS = "127.0.0.1:7460"
_CONNECT_SECONDS = 5.0


def connect(
    address: str | os.PathLike[str] | Sequence[str] | None = None,
    *,
    connect_timeout: float = _CONNECT_SECONDS,
    shared_memory: bool = True,
) -> Pool:
    """Connects to a running server, or raises UnavailableError.

    Args:
        address: "host:port", "unix:PATH", a list of those, "dns:NAME:PORT" for each host of that
            name, or a connection file, "FILE.json". The default is $GPUYARD_ADDRESS, else
            127.0.0.1:7460.
        connect_timeout: How long a server may take to answer, and later to come back if it is lost.
        shared_memory: False streams large tensors even to a server on this machine.
    """
    if isinstance(address, Sequence) and not isinstance(address, str):
        address = ",".join(address) or ","  # An empty list must not mean the default.
    address = address or os.environ.get("GPUYARD_ADDRESS") or _DEFAULT_ADDRESS
    return Pool(Nodes(os.fspath(address), connect_timeout, shared_memory))


def local(
    *,
    gpus: str | Iterable[int | str] | None = None,
    cpu_devices: int | None = None,
    emulate_gpus: int | None = None,
    emulated_gpu_memory: int | str | None = None,
    split_gpus: int | None = None,
    host_memory: int | str | None = None,
    shared_memory: bool = True,
) -> Pool:
    """Starts a private server, which stops with the pool. The arguments are the server's flags."""
    if isinstance(gpus, Iterable) and not isinstance(gpus, str):
        gpus = ",".join(map(str, gpus))
    settings = {
        "--gpus": gpus,
        "--cpu-devices": cpu_devices,
        "--emulate-gpus": emulate_gpus,
        "--emulated-gpu-memory": emulated_gpu_memory,
        "--split-gpus": split_gpus,
        "--host-memory": host_memory,
    }
    given = [(flag, str(value)) for flag, value in settings.items() if value is not None]
    server = PrivateServer([word for pair in given for word in pair])
    try:
        return Pool(Nodes(server.address, _CONNECT_SECONDS, shared_memory, private=True), server)
    except BaseException:
        server.stop()
        raise
