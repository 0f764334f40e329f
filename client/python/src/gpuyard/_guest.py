"""How a client with neither TLS nor a local session proves who it is (docs/security.md)."""

from __future__ import annotations

import hmac
import os
import re

from . import _state
from ._errors import FailedPreconditionError

_PROCESS_SECRET = os.urandom(32).hex()


def key_header(node_id: str) -> tuple[str, str]:
    """Each server gets a key of its own, so that it cannot pose as this user to another."""
    try:
        header, secret = "gpuyard-client-key", _user_secret()
    except OSError:
        header, secret = "gpuyard-process-key", _PROCESS_SECRET
    return header, hmac.new(secret.encode(), node_id.encode(), "sha256").hexdigest()


def _user_secret() -> str:
    path = _state.client_folder() / "key"
    secret = _state.read_or_create(path, os.urandom(32).hex())
    if not re.fullmatch("[0-9a-f]{64}", secret):
        raise FailedPreconditionError(
            f"the client key {path} is damaged: it must hold 64 hexadecimal digits. Restore it, "
            "or delete it to get a new identity, which owns none of your tensors, jobs or leases",
            "BAD_CLIENT_KEY",
            {"file": str(path)},
        )
    return secret
