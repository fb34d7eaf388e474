"""Opens a connection to a server: straight, or through a proxy."""

import asyncio
import base64
import ssl
from socket import socket

from yarl import URL

from pinfold.http.exchange import Connection, HttpError, request_head

SOCKS = ("socks5", "socks5h")  # To Go they are the same: the proxy resolves the name.
_NEXT_ADDRESS_SECONDS = 0.25  # One that is silent must not use up the time of the others.


def basic(header: str, url: URL) -> dict[str, str]:
    """The header for a URL's user and password, if it has any."""
    if url.user is None and url.password is None:
        return {}
    return {header: "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()}


async def dial(server: URL, proxy: URL | None, tls: ssl.SSLContext | None) -> Connection:
    """Raises OSError. Without `tls` an HTTP proxy is the other end, and gets each request whole."""
    loop, name = asyncio.get_running_loop(), server.raw_host if tls else None
    if proxy is None:
        return await _straight(server, tls)
    if proxy.scheme in SOCKS:
        tunnel = await _through_socks(server, proxy)
        return (await loop.create_connection(Connection, sock=tunnel, ssl=tls, server_hostname=name))[1]
    to_proxy = await _straight(
        proxy, tls or ssl.create_default_context() if proxy.scheme == "https" else None
    )
    if tls is None:
        return to_proxy
    try:
        target = f"{server.host_subcomponent}:{server.port}"
        head = request_head("CONNECT", target, {"Host": target, **basic("Proxy-Authorization", proxy)})
        async with to_proxy.send(head, lambda _: None) as response:
            await response.head()
        if response.status >= 300 or not to_proxy.is_open:
            raise HttpError(f"the proxy answers {response.status} {response.reason}")
        inner = Connection()
        try:
            transport = await loop.start_tls(to_proxy.transport, inner, tls, server_hostname=name)
        except TypeError as error:  # How Python 3.11.7 reports a failed handshake inside another TLS.
            raise HttpError("the TLS handshake failed; check the server's certificate") from error
        if transport is None:
            raise HttpError("the connection was closed")
    except BaseException:
        to_proxy.close()
        raise
    inner.connection_made(transport)
    return inner


async def _straight(url: URL, tls: ssl.SSLContext | None) -> Connection:
    _, connection = await asyncio.get_running_loop().create_connection(
        Connection, url.raw_host or "", url.port or 0, ssl=tls, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
    )
    return connection


async def _through_socks(server: URL, proxy: URL) -> socket:
    # Few need it, and every agent would pay for it.
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    socks = Proxy(ProxyType.SOCKS5, proxy.raw_host or "", proxy.port or 0, proxy.user, proxy.password, True)
    try:
        return await socks.connect(server.raw_host or "", server.port or 0)
    except ProxyError as error:
        raise HttpError(str(error)) from error
