"""A gRPC channel to one server, and what becomes of channels in a forked process."""

from __future__ import annotations

import os
import weakref
from typing import Any

import grpc

from . import _api
from ._address import Address
from ._relay import RelayedChannel
from ._relay_process import ChannelSettings, is_connected, open_channel

_KEEPALIVE_MS = 30_000

# gRPC's channels and calls that are in use, or that this process got from its parent.
_grpc_objects: weakref.WeakSet[Any] = weakref.WeakSet()
_grpc_started = False
# This setting makes grpcio end or hang, inside fork(), the children of a process that has used it.
_FORK_SUPPORT = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower() in ("1", "true", "yes")
_needs_relay = _FORK_SUPPORT and hasattr(os, "fork")


class Channel(dict[str, Any]):
    """Maps each RPC's name to its stub. It connects with the first call.

    Attributes:
        transport: What to close once nothing refers to this object, as every call on it does.
        in_doubt: True until a handshake has checked the server, and again once the connection may
            have broken. gRPC reconnects silently, to whatever listens at the address by then.
    """

    def __init__(self, address: Address, patience: float) -> None:
        global _grpc_started
        self.in_doubt = True
        settings = _settings(address, patience)
        self.transport: Any
        if _needs_relay:
            self.transport = RelayedChannel(settings)
        else:
            _grpc_started = True
            self.transport = open_channel(settings)
        _grpc_objects.add(self.transport)

    def __missing__(self, method: str) -> Any:
        stub = self[method] = _api.stub(self.transport, method)
        return stub

    def is_connected(self) -> bool:
        if isinstance(self.transport, grpc.Channel):
            return is_connected(self.transport)
        return bool(self.transport.is_connected())

    def adopt(self, rpc: Any) -> None:
        """Records a call that outlasts the function which started it."""
        rpc.gpuyard_channel = self
        _grpc_objects.add(rpc)


def _after_fork() -> None:
    """gRPC cannot work in a child: its threads are gone, and its sockets are the parent's.

    Its own fork handlers are optional, and give up while another thread is in a call.
    """
    global _needs_relay
    _needs_relay = _needs_relay or _grpc_started
    if inherited := list(_grpc_objects):
        import ctypes

        # Their destructors would wait for those threads, or cancel the parent's calls. A reference
        # that is never dropped keeps them from running, even when the interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _settings(address: Address, patience: float) -> ChannelSettings:
    options: dict[str, int | str] = {
        "grpc.max_receive_message_length": -1,
        "grpc.max_metadata_size": 1 << 20,
        "grpc.keepalive_time_ms": _KEEPALIVE_MS,
        "grpc.http2.max_pings_without_data": 0,
        # Retries are made here, and gRPC's own layer for them slows every call.
        "grpc.enable_retries": 0,
        # A restarted server is found soon, and a new channel shares no other's connection.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.use_local_subchannel_pool": 1,
        # Despite its name, this is how long one attempt to connect may take.
        "grpc.min_reconnect_backoff_ms": max(100, int(patience * 1000)),
        "grpc.enable_http_proxy": int(not address.is_local),
    }
    tls, pems = address.tls, None
    if tls is not None:
        texts = (tls.ca, tls.client_key, tls.client_certificate)
        pems = [text.encode(errors="replace") or None for text in texts]
        if tls.server_name:
            options["grpc.ssl_target_name_override"] = tls.server_name
    return ChannelSettings(address.target, list(options.items()), pems)
