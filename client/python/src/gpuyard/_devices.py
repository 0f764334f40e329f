"""Device: a GPU, or a set of CPU cores."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from ._api import Message
from ._errors import InvalidArgumentError
from ._records import record
from ._tables import Table, size_text, state_text


@dataclasses.dataclass(frozen=True)
class GpuProcess:
    """A process on a GPU. `kind` is "worker", "leased", "unleased", "display" or "mps"."""

    pid: int
    user: str
    command: str
    memory_bytes: int | None
    kind: str


@dataclasses.dataclass(frozen=True)
class GpuHolder:
    """A lease on a GPU. `memory_bytes` is its share, or 0 if it has the whole GPU."""

    lease_id: str
    user: str
    purpose: str
    memory_bytes: int


@dataclasses.dataclass(frozen=True)
class Device:
    """A device at one moment, with the fields in devices.proto. What is unknown is None."""

    name: str
    type: str
    uuid: str
    model: str
    state: str
    state_cause: str
    emulated: bool
    memory_total_bytes: int
    memory_live_bytes: int
    memory_cached_bytes: int
    jobs: int
    queued_seconds: float
    worker_pid: int
    pci_id: str
    compute_capability: str
    peers: tuple[str, ...]
    cores: int
    vector_instructions: str
    memory_outside_bytes: int | None
    utilization_percent: int | None
    temperature_celsius: int | None
    power_watts: float | None
    power_limit_watts: float | None
    ecc_corrected_errors: int | None
    ecc_uncorrected_errors: int | None
    xid_errors: int | None
    last_xid: int
    processes: tuple[GpuProcess, ...] | None
    holders: tuple[GpuHolder, ...]
    queued_leases: int
    reading_error: str
    mig_parent_uuid: str
    clock_mhz: int | None
    max_clock_mhz: int | None
    memory_clock_mhz: int | None
    max_memory_clock_mhz: int | None
    throttle_causes: tuple[str, ...] | None
    energy_joules: float | None
    pcie_rx_bytes_per_second: int | None
    pcie_tx_bytes_per_second: int | None
    pcie_generation: int | None
    pcie_lanes: int | None
    max_pcie_lanes: int | None

    def _cells(self) -> dict[str, str]:
        unmarked = self.emulated and "emulated" not in self.model.lower()
        live, total = size_text(self.memory_live_bytes), size_text(self.memory_total_bytes)
        return {
            "DEVICE": self.name,
            "MODEL": f"{self.model} (emulated)" if unmarked else self.model,
            "STATE": state_text(self.state, self.state_cause),
            "MEMORY": f"{live} of {total}",
            "OUTSIDE": self._reading(self.memory_outside_bytes, size_text),
            "LOAD": self._reading(self.utilization_percent, "{}%".format),
            "JOBS": str(self.jobs),
            "UUID": self.uuid,
        }

    def _reading(self, value: int | None, text: Callable[[int], str]) -> str:
        if value is not None:
            return text(value)
        return "unknown" if self.type == "GPU" and not self.emulated else ""


class DeviceList(Table[Device]):
    """A list of devices. Its `notes` say why GPUs are hidden, missing or unusable, if any are."""

    _note_label = "Note: "


def read_device(message: Message) -> Device:
    processes = tuple(record(GpuProcess, process) for process in message.processes)
    return record(
        Device,
        message,
        processes=processes if message.processes_known else None,
        throttle_causes=tuple(message.throttle_causes) if message.throttle_causes_known else None,
        holders=tuple(record(GpuHolder, holder) for holder in message.holders),
    )


def device_list(pages: Sequence[Message]) -> DeviceList:
    return DeviceList(
        (read_device(message) for page in pages for message in page.devices),
        dict.fromkeys(note for page in pages for note in page.notes),
    )


def hint_text(hint: str | Device | None) -> str:
    if isinstance(hint, Device):
        return hint.name or hint.uuid
    if hint is None or isinstance(hint, str):
        return hint or ""
    raise InvalidArgumentError(
        f'a device hint is text such as "/gpu:1", or a Device, not {hint!r}', "INVALID_DEVICE"
    )
