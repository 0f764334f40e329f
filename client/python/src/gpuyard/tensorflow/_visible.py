"""The devices that a session's config lets it use, under TensorFlow's numbers."""

from __future__ import annotations

import re
from typing import Any

from .._devices import Device
from .._errors import FailedPreconditionError, invalid_request, warn_user

_TASK = "/job:localhost/replica:0/task:0"
_DEVICE = re.compile(r"(.*?)/?(?:device:)?(cpu|gpu)(?::(\d+|\*))?", re.IGNORECASE)


class VisibleDevices:
    def __init__(self, devices: list[Device], config: Any) -> None:
        self._cpus = [device for device in devices if device.type == "CPU"]
        present = [device for device in devices if device.type == "GPU"]
        counts = dict(config.device_count) if config is not None else {}
        listed = config.gpu_options.visible_device_list if config is not None else ""
        self.gpus = _listed(present, listed)[: counts.get("GPU")]
        self._cpu_count = counts.get("CPU", len(self._cpus))
        self._soft = bool(config is not None and config.allow_soft_placement)
        self._restricted = len(self.gpus) < len(present)
        if present and counts.get("GPU") == 0:
            warn_user(
                f"the server's {len(present)} GPUs stay idle, because the session's config has "
                'device_count={"GPU": 0}',
                None,
            )

    @property
    def default_hint(self) -> str | None:
        """A job cannot be kept to some of the GPUs, so as in TensorFlow it goes to the first."""
        if not self._restricted:
            return None
        return self.gpus[0].name if self.gpus else "cpu"

    @property
    def server_may_move(self) -> bool:
        """Its soft placement knows nothing of the GPUs that are hidden here."""
        return self._soft and not self._restricted

    def place(self, node: str, device: str) -> str:
        match = _DEVICE.fullmatch(device)
        if match is None:
            return device
        task, kind, number = match[1], match[2].upper(), match[3]
        index = None if number in (None, "*") else int(number)
        if kind == "CPU":
            virtual = index is not None and index < self._cpu_count
            return task + self._cpus[(index or 0) % len(self._cpus)].name if virtual else device
        if (index or 0) < len(self.gpus):
            pinned = index is not None or self._restricted
            return task + self.gpus[index or 0].name if pinned else device
        if not self._restricted:
            return device
        cause = f"the session's config leaves it {len(self.gpus)} of the server's GPUs"
        if self._soft:
            warn_user(f"soft placement moved the nodes on {device!r}, as {cause}", None)
            return ""
        raise FailedPreconditionError(
            f"node {node!r} is pinned to {device!r}, but {cause}; change `device_count` or "
            "`visible_device_list`, or set `allow_soft_placement`",
            "DEVICE_NOT_FOUND",
            {"node": node, "device": device},
        )

    def names(self) -> dict[str, Device]:
        """By the session's name for each."""
        gpus = {f"{_TASK}/device:GPU:{index}": gpu for index, gpu in enumerate(self.gpus)}
        return {**{_TASK + cpu.name: cpu for cpu in self._cpus}, **gpus}


def _listed(gpus: list[Device], listed: str) -> list[Device]:
    if not listed.strip():
        return gpus
    words = [word.strip() for word in listed.split(",")]
    valid = all(word.isdecimal() and int(word) < len(gpus) for word in words)
    if not valid or len(set(map(int, words))) < len(words):
        raise invalid_request(
            f"visible_device_list is {listed!r}; list each of the server's {len(gpus)} GPUs "
            "at most once, by its number"
        )
    return [gpus[int(word)] for word in words]
