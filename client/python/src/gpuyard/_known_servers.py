"""Remembers which account serves a local address, since any user can take a port that is free."""

from __future__ import annotations

import contextlib
import hashlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple, TypeAlias

from . import _address, _state
from ._errors import FailedPreconditionError

Ip: TypeAlias = IPv4Address | IPv6Address

UNKNOWN = "unknown"

_LISTEN = "0A"
_LOOPBACK: dict[int, Ip] = {4: IPv4Address("127.0.0.1"), 6: IPv6Address("::1")}

# By file name, the accounts that could not be stored.
_unstored: dict[str, str] = {}


class Listener(NamedTuple):
    """Who listens at a local address now. `name` is that of the address's file."""

    name: str
    account: str


def listener_at(address: str, timeout: float) -> Listener | None:
    """None unless the address is a socket file or a loopback port, on Linux.

    Raises:
        TimeoutError: Its host's name could not be looked up in `timeout` seconds.
    """
    if sys.platform != "linux":
        return None
    if address.startswith("unix:"):
        path = os.path.abspath(address.removeprefix("unix:").removeprefix("//"))
        name = f"unix-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
        try:
            return Listener(name, str(os.stat(path).st_uid))
        except OSError:
            return Listener(name, UNKNOWN)
    host, _, port = address.rpartition(":")
    targets = _loopback_addresses(host.strip("[]"), timeout)
    if not targets:
        return None
    uids = {uid for ip, uid in _listening(int(port)) if _takes(ip, targets)}
    return Listener(f"tcp-{int(port)}", ",".join(map(str, sorted(uids))) or UNKNOWN)


def check(address: str, listener: Listener) -> None:
    """Stores the account on first contact, and after that refuses any other."""
    try:
        path = _state.client_folder() / "servers" / socket.gethostname() / listener.name
        expected = _state.read_or_create(path, _unstored.get(listener.name, listener.account))
        _unstored.pop(listener.name, None)
        remedy = f"run `gpuyard trust {address}`, or delete {path}"
    except OSError:
        expected = _unstored.setdefault(listener.name, listener.account)
        remedy = "start this program again"
    if expected != listener.account:
        raise FailedPreconditionError(
            f"{address} was served by {_described(expected)}, but now by "
            f"{_described(listener.account)}, so nothing was sent to it. If the change is "
            f"expected, {remedy}",
            "SERVER_CHANGED",
            {"address": address, "expected": expected, "found": listener.account},
        )


def _described(account: str) -> str:
    import pwd  # Windows lacks it.

    if account == UNKNOWN:
        return "an unknown account"
    try:
        return f"{pwd.getpwuid(int(account)).pw_name} (uid {account})"
    except (KeyError, ValueError, OverflowError):
        return f"uid {account}"


def _loopback_addresses(host: str, timeout: float) -> set[Ip]:
    """The addresses on this machine's loopback that a connection to `host` may go to."""
    if host.lower().rstrip(".").rpartition(".")[2] == "localhost":
        return set(_LOOPBACK.values())  # gRPC tries both, whatever /etc/hosts says.
    try:
        found = _address.look_up(host, timeout)
    except TimeoutError:
        raise  # A slow name server must not turn the check off.
    except (OSError, UnicodeError):
        return set()
    ips = (_unmapped(ipaddress.ip_address(ip)) for ip in found)
    reached = (_LOOPBACK[ip.version] if ip.is_unspecified else ip for ip in ips)
    return {ip for ip in reached if ip.is_loopback}


def _takes(listening: Ip, targets: set[Ip]) -> bool:
    if not listening.is_unspecified:
        return listening in targets
    # The IPv6 wildcard takes IPv4 connections too.
    return listening.version == 6 or any(target.version == 4 for target in targets)


def _listening(port: int) -> Iterator[tuple[Ip, int]]:
    """The address and the uid of each socket that listens on the port."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as rows:
            rows.readline()
            for fields in map(str.split, rows):
                # Listening sockets come first, and a busy machine has very many others.
                if fields[3] != _LISTEN:
                    break
                digits, _, own_port = fields[1].partition(":")
                if int(own_port, 16) == port:
                    yield _parse_ip(digits), int(fields[7])


def _parse_ip(digits: str) -> Ip:
    """The kernel prints an address as 32-bit words, each in the machine's byte order."""
    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    return _unmapped(ipaddress.ip_address(packed))


def _unmapped(ip: Ip) -> Ip:
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip
