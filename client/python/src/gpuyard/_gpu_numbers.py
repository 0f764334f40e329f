"""GPUs by number, for programs that cannot read UUIDs in CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import os

from ._connection import Connection
from ._control import Control
from ._errors import FailedPreconditionError

# /dev/nvidia254 and /dev/nvidia255 would be the driver's control files.
_DEVICE_FILES = range(254)


def fetch_numbers(connection: Connection, control: Control, *, for_here: bool) -> dict[str, int]:
    """Each UUID's number in PCI order. `for_here` says that our own children will use them."""
    answer = connection.call("GetGpuNumbers", b"", control)
    own = [n for n in _DEVICE_FILES if os.access(f"/dev/nvidia{n}", os.R_OK | os.W_OK)]
    if for_here and own != list(answer.device_files):
        raise FailedPreconditionError(
            f"the server's GPU numbers would be wrong here: this process may open /dev/nvidia{own}"
            f", and the server /dev/nvidia{list(answer.device_files)}, as happens in a container "
            "or a Slurm job; use UUIDs, or give both the same GPUs",
            "NO_GPU_NUMBERS",
        )
    return {gpu.uuid: gpu.pci_order for gpu in answer.gpus}
