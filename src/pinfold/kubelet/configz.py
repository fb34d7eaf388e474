"""Reads the config of this node's kubelet from its own port."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable

from pinfold.http.session import Session
from pinfold.model.errors import InputError, PinfoldError

_SECONDS = 2  # The first offer waits for it.
_REMEDIES = {
    401: "turn on the kubelet's authentication.webhook",
    403: "let the agent's account get nodes/configz",
}


class ConfigzRefusedError(PinfoldError):
    """The kubelet has answered, and would answer the same again."""


async def read_configz(token: Callable[[], Awaitable[str | None]], port: int) -> bytes:
    """Raises PinfoldError."""
    server, path = f"https://127.0.0.1:{port}", "/configz"
    url = server + path
    headers = {"Authorization": f"Bearer {bearer}"} if (bearer := await token()) else {}
    # A kubelet's certificate is often self-signed, and never for loopback.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    try:
        with contextlib.closing(Session(server)) as session:
            async with asyncio.timeout(_SECONDS):
                async with await session.request("GET", path, headers=headers, tls=tls) as response:
                    status, body = response.status, await response.read()
    except OSError as error:
        cause = error.strerror or str(error) or type(error).__name__
        raise InputError(f"cannot reach {url}: {cause}; check that it listens on loopback") from error
    if status == 200:
        return body
    # Without the API server, a kubelet answers 401 or 500 to a good token.
    failure = ConfigzRefusedError if status in (403, 404, 405) else InputError
    raise failure(f"{url} answers {status}; {_REMEDIES.get(status, 'check its enableDebuggingHandlers')}")
