"""Serves the admission webhooks. Every replica does, whoever leads.

Anyone who reaches the port can call them, so no review may take its request for something that happened.
"""

import asyncio
import base64
import contextlib
import math
import ssl
import time
from collections.abc import Mapping
from functools import partial

import msgspec
import structlog
from aiohttp import web

from pinfold.admission.certificates import CertRotator
from pinfold.admission.connections import Listener
from pinfold.admission.metrics import AdmissionMetrics
from pinfold.admission.reviews import ROOM, Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.limits import TooLargeError, at_most, check_object
from pinfold.config.keys import is_subdomain
from pinfold.config.programs import AdmissionConfig, ControllerConfig
from pinfold.kube.client import ApiError, Client, Object
from pinfold.model.errors import InputError

log = structlog.get_logger()

_DEADLINE_SECONDS = 9.0  # The chart gives a webhook 10 s at most.
_LARGEST_BODY = 8 << 20  # An object and its old version.
_MOST_VALUES = 100_000  # In a body. Decoded, a few bytes of JSON take hundreds.
_RETRY_SECONDS = 1.0
_LOG_SECONDS = 1.0


class Webhook:
    def __init__(
        self,
        client: Client,
        config: ControllerConfig,
        admission: AdmissionConfig,
        metrics: AdmissionMetrics,
    ) -> None:
        self._host = config.bind_host
        self._admission = admission
        self._spared = {"kube-system", config.namespace}
        self._metrics = metrics
        self._rotator = CertRotator(client, config.namespace, admission.name, metrics)
        if admission.caller:
            self._rotator.context.verify_mode = ssl.CERT_REQUIRED
            self._rotator.context.load_verify_locations(cadata=admission.caller.authority)
        self._not_listening: str | None = "not listening yet"
        self._turn = asyncio.Lock()
        self._logged_at = -math.inf

    @property
    def problem(self) -> str | None:
        return self._not_listening or self._rotator.problem

    async def run(self, reviews: Mapping[str, Review]) -> None:
        """`reviews` are by the name in their path."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rotator.run())
            listener = await self._listen()
            app = web.Application()
            for name, review in reviews.items():
                app.router.add_post(f"/{name}", partial(self._serve, listener, name, review))
                self._metrics.add_webhook(name)
            runner = web.AppRunner(
                app, access_log=None, shutdown_timeout=1, handler_cancellation=True, auto_decompress=False
            )
            with listener:
                await runner.setup()
                try:
                    await web.SockSite(runner, listener, ssl_context=self._rotator.context).start()
                    self._not_listening = None
                    await asyncio.Event().wait()
                finally:
                    await runner.cleanup()

    async def _listen(self) -> Listener:
        port = self._admission.port
        while True:
            try:
                return Listener(self._host, port)
            except OSError as error:
                problem = f"cannot listen on port {port}: {error}; if that lasts, change --webhook-port"
                if problem != self._not_listening:
                    log.warning(problem)
                self._not_listening = problem
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self, listener: Listener, name: str, review: Review, http: web.Request) -> web.Response:
        if (caller := self._admission.caller) and _common_names(http) != [caller.name]:
            return web.Response(
                status=403, text="the client certificate lacks the name in --webhook-client-name\n"
            )
        # Not by http.read(), which keeps the body for as long as the connection stays open.
        body = bytearray()
        async for chunk in http.content.iter_any():
            body += chunk
            if len(body) > _LARGEST_BODY:
                return _failure(413, f"the review is larger than {_LARGEST_BODY >> 20} MiB")
        values = sum(map(body.count, b",[{"))
        socket = http.get_extra_info("socket")
        if (connection := socket and listener.connections.get(socket.fileno())) is None:
            return _failure(503, "the controller has too many callers")
        try:
            at_most(_MOST_VALUES, values, "JSON values")
            connection.decoding(values)
            # One begins in each round of the event loop, so a flood cannot keep the lease from its turn.
            async with self._turn:
                await asyncio.sleep(0)
            response = await self._answer(name, review, body)
            with contextlib.suppress(ConnectionError):  # An answer that is not read holds memory too.
                await response.prepare(http)
                await response.write_eof()
            response.body = None
            return response
        except TooLargeError as error:
            self._metrics.reviews.labels(name, "error").inc()
            return _failure(413, str(error))
        finally:
            connection.answered(len(body), values)

    async def _answer(self, name: str, review: Review, body: bytes | bytearray) -> web.Response:
        try:
            request = msgspec.json.decode(body, type=Object)["request"]
            response: Object = {"uid": request["uid"], "allowed": True}
            if request["object"]["kind"] in ("DeviceClass", "ResourceSlice"):
                request.pop("namespace", None)
            # It becomes part of paths that are read with the controller's rights.
            elif not is_subdomain(request["namespace"]):
                return web.Response(status=400, text="request.namespace is not the name of a namespace\n")
        except (msgspec.DecodeError, ValueError, KeyError, TypeError, RecursionError):
            return web.Response(status=400, text="the body is not an AdmissionReview with a request\n")
        try:
            with self._metrics.review_seconds.labels(name).time():
                async with asyncio.timeout(_DEADLINE_SECONDS):
                    # The API server sends none of these, but it is not the only one that can call.
                    spared = set() if name == ROOM else self._spared | await self._rotator.left_out()
                    is_exempt = request.get("namespace") in spared
                    if not is_exempt:
                        check_object(request["object"])
                    admitted = Admitted() if is_exempt else await review(request)
        except (RefusedError, InputError) as error:
            result = "refused"
            response |= {
                "allowed": False,
                "status": {"code": 403, "reason": "Forbidden", "message": str(error)},
            }
        except TooLargeError:
            raise
        except Exception as error:
            self._metrics.reviews.labels(name, "error").inc()
            self._log(name, error)
            # The cause may quote what the caller has no right to read.
            is_away = isinstance(error, ApiError | TimeoutError)
            what = "a request to the API server failed" if is_away else "the object cannot be reviewed"
            return _failure(500, f"{what}; the log of Pinfold's controller has the cause")
        else:
            result = "patched" if admitted.patch else "warned" if admitted.warnings else "allowed"
            response["warnings"] = admitted.warnings
            if admitted.patch:
                patch = base64.b64encode(msgspec.json.encode(admitted.patch)).decode()
                response |= {"patchType": "JSONPatch", "patch": patch}
        self._metrics.reviews.labels(name, result).inc()
        answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    def _log(self, name: str, error: Exception) -> None:
        if time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            is_expected = isinstance(error, ApiError | TimeoutError)
            cause = str(error)[:1000] or "the API server did not answer in time"
            log.error("cannot review", webhook=name, error=cause, exc_info=None if is_expected else error)


def _failure(code: int, message: str) -> web.Response:
    """An HTTP error leaves the outcome to the webhook's failure policy."""
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}
    return web.json_response(status, status=code)


def _common_names(http: web.Request) -> list[str]:
    subject = (http.get_extra_info("peercert") or {}).get("subject", ())
    return [value for part in subject for key, value in part if key == "commonName"]
