"""Where the servers are: an address, a list, a DNS name or a connection file (docs/security.md)."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import re
import socket
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from ._errors import InvalidArgumentError, UnavailableError

_MOST_FILE_BYTES = 1 << 20
_DNS_ANSWER_SECONDS = 0.5


@dataclass(frozen=True, repr=False)
class Credentials:
    """A connection file's keys. Each may be empty, and the last three are PEM."""

    token: str = ""
    server_name: str = ""
    ca: str = ""
    client_certificate: str = ""
    client_key: str = ""


@dataclass(frozen=True)
class Address:
    text: str
    is_local: bool  # On this machine, and so never behind a proxy.
    tls: Credentials | None = field(default=None, repr=False)
    is_private: bool = False  # The server is one that this process started.
    dns: DnsNodes | None = None  # Set if it came from dns:NAME:PORT.

    @property
    def target(self) -> str:
        """As gRPC takes it, which is as a URI."""
        if not self.text.startswith("unix:"):
            return self.text
        return "unix:" + quote(self.text.removeprefix("unix:"), errors="surrogateescape")


class DnsNodes:
    """The nodes of one DNS name. Each keeps its task when its address changes."""

    def __init__(self, name: str, port: str, timeout: float) -> None:
        self._name, self._port = name, port
        self.latest = _nodes_named(name, port, timeout)
        self._taken = set(self.latest)
        self._next_lookup = time.monotonic() + _DNS_ANSWER_SECONDS
        self._lock = threading.Lock()

    def follow(self, node: Address, timeout: float) -> Address:
        """Gives `node` a new address of the name, if the name no longer has its own."""
        if time.monotonic() >= self._next_lookup:
            self._next_lookup = time.monotonic() + _DNS_ANSWER_SECONDS
            try:
                self.latest = _nodes_named(self._name, self._port, timeout)
            except UnavailableError:
                self.latest = []  # While the name server fails, the old address is the best guess.
        with self._lock:
            latest = self.latest
            free = [text for text in latest if text not in self._taken]
            if node.text in latest or not free:
                return node
            self._taken = self._taken - {node.text} | {free[0]}
        return replace(_parse(free[0], node.tls), dns=self)


def resolve(text: str, timeout: float) -> list[Address]:
    """The nodes, in the order of their tasks. Each DNS name gets `timeout` seconds."""
    tls = None
    if text.endswith(".json") and not text.startswith("unix:"):
        entries, tls = _read_connection_file(text)
    else:
        entries = text.split(",")
    nodes = []
    for entry in entries:
        if not (entry.startswith("dns:") and entry.count(":") == 2):
            nodes.append(_parse(entry, tls))
            continue
        _, name, port = entry.split(":")
        host = _host_of(f"{name}:{port}")
        named = tls and replace(tls, server_name=tls.server_name or host)
        dns = DnsNodes(host, port, timeout)
        nodes += [replace(_parse(one, named), dns=dns) for one in dns.latest]
    return nodes


def look_up(name: str, timeout: float) -> set[str]:
    """A host's IP addresses. It raises TimeoutError if the name server is silent for that long."""
    with contextlib.suppress(ValueError):
        return {str(ipaddress.ip_address(name))}
    answer: Future[set[str]] = Future()

    def ask() -> None:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            answer.set_result({str(entry[4][0]) for entry in found})
        except Exception as failure:
            answer.set_exception(failure)

    # Nothing can interrupt the C library's lookup, so it is left to end by itself.
    threading.Thread(target=ask, name="gpuyard-dns", daemon=True).start()
    if wait([answer], timeout).not_done:
        raise TimeoutError(f"the name server gave no answer in {timeout:g} s")
    return answer.result()


def _parse(text: str, tls: Credentials | None) -> Address:
    is_socket = re.fullmatch(r"unix:.+", text) is not None
    return Address(text, is_socket or _is_local(_host_of(text)), tls)


def _nodes_named(name: str, port: str, timeout: float) -> list[str]:
    """Sorted, so that all clients number the nodes alike. A node may have both kinds of address."""
    try:
        found = look_up(name, timeout)
    except (OSError, UnicodeError) as cause:
        raise UnavailableError(
            f"cannot look up {name} ({cause}); check the name",
            "SERVER_UNREACHABLE",
            {"address": f"dns:{name}:{port}"},
        ) from None
    v4 = {f"{ip}:{port}" for ip in found if ":" not in ip}
    return sorted(v4 or {f"[{ip}]:{port}" for ip in found})


def _read_connection_file(path: str) -> tuple[list[str], Credentials]:
    """Its errors quote nothing from the file, which holds secrets."""

    def refuse(cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"cannot use the connection file {path!r}: {cause}; `gpuyard access add` writes one",
            "INVALID_ADDRESS",
            {"address": path},
        )

    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_FILE_BYTES + 1)
        content = json.loads(data.decode("utf-8-sig")) if len(data) <= _MOST_FILE_BYTES else None
    except OSError as cause:
        raise refuse(str(cause.strerror)) from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise refuse("it is not a JSON object of at most 1 MiB")
    entries = content.get("addresses")
    if not (entries and isinstance(entries, list) and all(isinstance(e, str) for e in entries)):
        raise refuse("it has no list of `addresses`")
    given = {key: content[key] for key in Credentials.__dataclass_fields__ if key in content}
    for key, value in given.items():
        if not isinstance(value, str):
            raise refuse(f"`{key}` is not a string")
    tls = Credentials(**given)
    if not re.fullmatch("[!-~]*", tls.token + tls.server_name):
        raise refuse("`token` or `server_name` has a character that none has")
    if bool(tls.client_certificate) != bool(tls.client_key):
        raise refuse("`client_certificate` and `client_key` go together")
    if any(
        pem and "-----BEGIN " not in pem for pem in (tls.ca, tls.client_certificate, tls.client_key)
    ):
        raise refuse("certificates and keys must be PEM text, not paths")
    return entries, tls


def _host_of(address: str) -> str:
    """Raises unless it is host:port."""
    match = re.fullmatch(r"(?:\[([^\]/]+)\]|([^\s:/\[\]]+)):([0-9]{1,5})", address)
    if match is None or not 0 < int(match[3]) < 65536:
        raise InvalidArgumentError(
            f"address {address!r} is malformed; write host:port, unix:PATH or FILE.json",
            "INVALID_ADDRESS",
            {"address": address},
        )
    return match[1] or match[2]


def _is_local(host: str) -> bool:
    host = host.lower().rstrip(".")
    if host.rpartition(".")[2] == "localhost" or host == socket.gethostname().lower():
        return True
    try:
        ip = ipaddress.ip_address(host)
        if not ip.is_loopback:
            # Only an address of this machine can be bound.
            with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
                probe.bind((host, 0))
    except (ValueError, OSError):
        return False
    return True
