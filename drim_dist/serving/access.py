"""Who may ask: anyone on loopback, or whoever holds the token."""

import hashlib
import hmac
import os
import re
from ipaddress import ip_address
from pathlib import Path

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from drim_dist.errors import InputError
from drim_dist.serving.options import TOKEN_VARIABLE


def read_token(file: str | None) -> bytes | None:
    """The token in `file` or else the environment. One that is set but empty is a mistake."""
    try:
        token = Path(file).read_bytes() if file else os.environb.get(TOKEN_VARIABLE.encode())
    except OSError as error:
        raise InputError(f"--token-file {file} cannot be read: {error.strerror}.") from None
    if token is not None and not re.fullmatch(rb"[!-~]+", token := token.strip()):
        raise InputError(
            f"The token in {file or TOKEN_VARIABLE} must be one word of printable ASCII. "
            "Make one with `openssl rand -hex 32`."
        )
    return token


def check_exposure(address: str, token: bytes | None) -> None:
    if token is None and not ip_address(address).is_loopback:
        raise InputError(
            f"--host {address} can be reached from other machines, so it needs a token. "
            f"Set {TOKEN_VARIABLE}, or pass --token-file."
        )


def requiring(app: ASGIApp, token: bytes) -> ASGIApp:
    """Middleware that refuses a request before reading its body. Health probes need no token."""
    expected = hashlib.sha256(token).digest()  # Digests hide the token's length too.
    refusal = JSONResponse(
        {"detail": "Send the header `Authorization: Bearer TOKEN`, with the server's token."},
        401,
        {"WWW-Authenticate": "Bearer"},
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(hashlib.sha256(given.strip()).digest(), expected)
        allowed = (matches and scheme.lower() == b"bearer") or scope["path"] == "/health"
        await (app if allowed else refusal)(scope, receive, send)

    return guarded
