"""Reads the config of this node's kubelet from its own port."""

from collections.abc import Awaitable, Callable

import aiohttp

from pinfold.model.errors import InputError, PinfoldError

_TIMEOUT = aiohttp.ClientTimeout(total=2)  # The first offer waits for it.
_REMEDIES = {
    401: "turn on the kubelet's authentication.webhook",
    403: "let the agent's account get nodes/configz",
}


class ConfigzRefusedError(PinfoldError):
    """The kubelet has answered, and would answer the same again."""


async def read_configz(token: Callable[[], Awaitable[str | None]], port: int) -> bytes:
    """Raises PinfoldError."""
    url = f"https://127.0.0.1:{port}/configz"
    headers = {"Authorization": f"Bearer {bearer}"} if (bearer := await token()) else {}
    try:
        # A kubelet's certificate is often self-signed, and never for loopback.
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.get(url, headers=headers, ssl=False, allow_redirects=False) as response,
        ):
            status, body = response.status, await response.read()
    except (aiohttp.ClientError, OSError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"cannot reach {url}: {cause}; check that it listens on loopback") from error
    if status == 200:
        return body
    # Without the API server, a kubelet answers 401 or 500 to a good token.
    failure = ConfigzRefusedError if status in (403, 404, 405) else InputError
    raise failure(f"{url} answers {status}; {_REMEDIES.get(status, 'check its enableDebuggingHandlers')}")
