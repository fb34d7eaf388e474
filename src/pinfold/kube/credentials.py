"""Where the API server is, how to recognise it, and how to prove who we are."""

import asyncio
import base64
import contextlib
import math
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yarl import URL

from pinfold.kube.exec_plugin import run_exec_plugin
from pinfold.kube.kubeconfig import Cluster, User, read_kubeconfig, read_kubeconfigs
from pinfold.kube.proxy import choose_proxy
from pinfold.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_INTERVAL = 60.0  # Tokens and certificates in files get rotated.
_EXPIRY_MARGIN = 10.0


@dataclass(frozen=True, slots=True)
class Identity:
    token: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None  # None for a server on plain HTTP.
    lifetime: float = math.inf  # Seconds until it should be renewed.


class Credentials:
    def __init__(
        self,
        server: str,
        identity: Identity | None = None,
        *,
        renew: Callable[[], Awaitable[Identity]] | None = None,
        proxy: URL | None = None,
    ) -> None:
        self.server = server.rstrip("/")
        self.proxy = proxy
        self._identity = identity or Identity()
        self._renew_at = time.monotonic() + identity.lifetime if identity else -math.inf
        self._renew = renew
        self._renewing = asyncio.Lock()

    async def identity(self) -> Identity:
        async with self._renewing:
            if self._renew is not None and time.monotonic() >= self._renew_at:
                self._identity = await self._renew()
                self._renew_at = time.monotonic() + self._identity.lifetime
            return self._identity

    def reject(self, identity: Identity) -> bool:
        """Note that `identity` has failed. Returns whether another may be had."""
        if identity is self._identity:
            self._renew_at = -math.inf
        return self._renew is not None


def load_credentials(kubeconfig: Path | None) -> Credentials:
    """From a kubeconfig file, or with None from the pod's service account."""
    if kubeconfig is None:
        return _in_cluster()
    try:
        return _Source(*read_kubeconfig(kubeconfig), kubeconfig.absolute().parent).credentials()
    except InputError as error:
        raise InputError(f"kubeconfig {kubeconfig}: {error}") from error


def user_credentials(kubeconfigs: Sequence[Path], context: str | None) -> Credentials:
    """For a person's command. Without `context`, the current one."""
    try:
        return _Source(*read_kubeconfigs(kubeconfigs, context), Path()).credentials()
    except InputError as error:
        raise InputError(f"kubeconfig {', '.join(map(str, kubeconfigs))}: {error}") from error


def _in_cluster() -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise InputError("this is not a pod (KUBERNETES_SERVICE_HOST or _PORT is unset); pass --kubeconfig")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    try:
        return _Source(Cluster(server, "ca.crt"), User(token_file="token"), SERVICE_ACCOUNT).credentials()
    except InputError as error:
        if (SERVICE_ACCOUNT / "token").exists():
            raise
        raise InputError(f"{error}; set automountServiceAccountToken: true, or pass --kubeconfig") from error


class _Source:
    """Makes identities from a cluster and a user, whose relative paths start at `directory`."""

    def __init__(self, cluster: Cluster, user: User, directory: Path) -> None:
        self._cluster = cluster
        self._user = user
        self._directory = directory
        self._server = cluster.server if "://" in cluster.server else f"https://{cluster.server}"
        self._proxy = choose_proxy(_server_url(self._server), cluster.proxy_url, os.environ)
        self._authority = self._pem(cluster.certificate_authority_data, cluster.certificate_authority)
        if self._authority and cluster.insecure_skip_tls_verify:
            raise InputError("it has both a certificate authority and insecure-skip-tls-verify; remove one")
        if user.exec is not None and "/" in user.exec.command:
            user.exec.command = str(directory / user.exec.command)
        self._last_tls: tuple[tuple[bytes, bytes, bytes], ssl.SSLContext] | None = None

    def credentials(self) -> Credentials:
        first = self._from_files()  # Even with an exec plugin, so that a bad file shows at start-up.
        user = self._user
        runs_plugin = user.exec is not None and not (user.token or user.token_file)
        return Credentials(
            self._server,
            None if runs_plugin else first,
            renew=self._from_plugin if runs_plugin else lambda: asyncio.to_thread(self._from_files),
            proxy=self._proxy,
        )

    def _from_files(self) -> Identity:
        user = self._user
        token = self._read(user.token_file).decode(errors="replace") if user.token_file else user.token
        return Identity(_checked(token), self._tls(*self._client_certificate()), REREAD_INTERVAL)

    async def _from_plugin(self) -> Identity:
        assert self._user.exec is not None
        cluster_info = {
            "server": self._server,
            "tls-server-name": self._cluster.tls_server_name or "",
            "insecure-skip-tls-verify": self._cluster.insecure_skip_tls_verify,
            "certificate-authority-data": self._authority,
            "proxy-url": self._cluster.proxy_url or "",
        }
        status = await run_exec_plugin(self._user.exec, cluster_info)
        if status.client_certificate_data:
            tls = self._tls(status.client_certificate_data.encode(), (status.client_key_data or "").encode())
        else:
            tls = self._tls(*self._client_certificate())
        expiry = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
        return Identity(_checked(status.token), tls, expiry - time.time() - _EXPIRY_MARGIN)

    def _client_certificate(self) -> tuple[bytes, bytes]:
        user = self._user
        return (
            self._pem(user.client_certificate_data, user.client_certificate),
            self._pem(user.client_key_data, user.client_key),
        )

    def _tls(self, certificate: bytes, key: bytes) -> ssl.SSLContext | None:
        if self._server.startswith("http://"):
            return None
        self._reread_authority()
        # Connections are pooled by context, so keep it while the certificates stay.
        if self._last_tls is None or self._last_tls[0] != (self._authority, certificate, key):
            context = _trusting(self._authority, insecure=self._cluster.insecure_skip_tls_verify)
            context.server_name = self._cluster.tls_server_name
            if certificate or key:
                _load_client_certificate(context, certificate, key)
            self._last_tls = (self._authority, certificate, key), context
        return self._last_tls[1]

    def _reread_authority(self) -> None:
        """A file that is missing, empty or half written leaves the last one in force."""
        with contextlib.suppress(InputError):
            found = self._pem(self._cluster.certificate_authority_data, self._cluster.certificate_authority)
            if found and found != self._authority:
                _trusting(found, insecure=False)
                self._authority = found

    def _pem(self, data: str | None, path: str | None) -> bytes:
        if not data:
            return self._read(path) if path else b""
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise InputError("a certificate's or key's -data field is not base64; encode it") from None

    def _read(self, path: str) -> bytes:
        try:
            return (self._directory / path).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self._directory / path}: {error.strerror}") from error


def _server_url(server: str) -> URL:
    with contextlib.suppress(ValueError):
        if (url := URL(server)).host and url.scheme in ("https", "http"):
            return url
    raise InputError(f"the server {server!r} is not a URL; write https://HOST:PORT")


def _checked(token: str | None) -> str | None:
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token is not one line of ASCII text; replace it")
    return token or None


class _Context(ssl.SSLContext):
    """Holds `tls-server-name`, for every way in which a connection is made."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def _trusting(authority: bytes, *, insecure: bool) -> _Context:
    # Not create_default_context: from Python 3.13 it rejects authorities that Go clients accept.
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError) as error:
            raise InputError(f"the certificate authority is not a PEM certificate: {error}") from error
    return context


def _load_client_certificate(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    try:
        # The ssl module takes these only from a file. This one is private, and gone at once.
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate + b"\n" + key)
            file.flush()
            context.load_cert_chain(file.name, password="")  # Fail on an encrypted key, never prompt.
    except ssl.SSLError as error:
        raise InputError(f"the client certificate and key must be a matching PEM pair: {error}") from error
    except OSError as error:
        raise InputError(f"cannot load the client certificate: {error}; make TMPDIR writable") from error
