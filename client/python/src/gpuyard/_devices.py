"""Device: a GPU, or a set of CPU cores."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ._api import Message
from ._errors import InvalidArgumentError
from ._tables import Table, size_text


@dataclasses.dataclass(frozen=True)
class Device:
    """A device at one moment. The fields are those of `Device` in devices.proto."""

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

    def _cells(self) -> dict[str, str]:
        unmarked = self.emulated and "emulated" not in self.model.lower()
        live, total = size_text(self.memory_live_bytes), size_text(self.memory_total_bytes)
        return {
            "DEVICE": self.name,
            "MODEL": f"{self.model} (emulated)" if unmarked else self.model,
            "STATE": f"{self.state}: {self.state_cause}" if self.state_cause else self.state,
            "MEMORY": f"{live} of {total}",
            "JOBS": str(self.jobs),
            "UUID": self.uuid,
        }


class DeviceList(Table[Device]):
    """A list of devices. Its `notes` say why GPUs are hidden, missing or unusable, if any are."""

    _note_label = "Note: "


def device_list(pages: Sequence[Message]) -> DeviceList:
    names = [field.name for field in dataclasses.fields(Device) if field.name != "peers"]
    return DeviceList(
        (
            Device(peers=tuple(message.peers), **{name: getattr(message, name) for name in names})
            for page in pages
            for message in page.devices
        ),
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
