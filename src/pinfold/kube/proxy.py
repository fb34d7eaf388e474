"""Which proxy leads to the API server, by the rules of Go's HTTP client."""

import contextlib
from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from yarl import URL

from pinfold.http.dial import SOCKS
from pinfold.model.errors import InputError

_SOCKS_PORT = 1080


def choose_proxy(server: URL, proxy_url: str | None, environment: Mapping[str, str]) -> URL | None:
    """The kubeconfig's `proxy_url` holds for any server, whatever NO_PROXY says. Raises InputError."""

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    if proxy_url:
        return _parsed(proxy_url, "proxy-url")
    proxy = variable(name := f"{server.scheme.upper()}_PROXY")
    host = server.raw_host or ""
    exempt = ("127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(","))
    if not proxy or host == "localhost" or any(_covers(one.strip(), host, server.port) for one in exempt):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", name)


def _parsed(text: str, source: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text)
        if url.host and url.scheme in ("http", "https", *SOCKS):
            return url if url.port else url.with_port(_SOCKS_PORT)
    # Not quoted, since it may hold a password.
    raise InputError(f"{source} is not a proxy's URL; write http://, https:// or socks5://, then HOST:PORT")


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry is `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, colon, own_port = entry.rpartition(":")
    if not colon:
        name = entry
    elif own_port not in ("", str(port)):
        return False
    with contextlib.suppress(ValueError):
        return ip_address(host) == ip_address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and f".{host}".endswith(f".{name}")
