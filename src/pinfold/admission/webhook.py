"""Serves the admission webhooks. Every replica does, whoever leads."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from functools import partial

import msgspec
import structlog
from aiohttp import web

from pinfold.admission.certificates import CertRotator
from pinfold.admission.metrics import AdmissionMetrics
from pinfold.admission.reviews import Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.config.keys import is_subdomain
from pinfold.config.programs import AdmissionConfig, ControllerConfig
from pinfold.kube.client import ApiError, Client, Object
from pinfold.model.errors import InputError

log = structlog.get_logger()

_DEADLINE_SECONDS = 9.0  # The chart gives a webhook 10 s at most.
_LARGEST_BODY = 8 << 20  # An object and its old version.
_RETRY_SECONDS = 1.0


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

    @property
    def problem(self) -> str | None:
        return self._not_listening or self._rotator.problem

    async def run(self, reviews: Mapping[str, Review]) -> None:
        """`reviews` are by the name in their path."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rotator.run())
            app = web.Application(client_max_size=_LARGEST_BODY)
            for name, review in reviews.items():
                app.router.add_post(f"/{name}", partial(self._answer, name, review))
            # A request that the API server has given up must reserve nothing more.
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
            await runner.setup()
            try:
                await self._listen(runner)
                await asyncio.Event().wait()
            finally:
                await runner.cleanup()

    async def _listen(self, runner: web.AppRunner) -> None:
        port = self._admission.port
        while True:
            site = web.TCPSite(runner, self._host or None, port, ssl_context=self._rotator.context)
            try:
                await site.start()
            except OSError as error:
                problem = f"cannot listen on port {port}: {error}; if that lasts, change --webhook-port"
                if problem != self._not_listening:
                    log.warning(problem)
                self._not_listening = problem
                await site.stop()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._not_listening = None
                return

    async def _answer(self, name: str, review: Review, http: web.Request) -> web.Response:
        if (caller := self._admission.caller) and _common_names(http) != [caller.name]:
            return web.Response(
                status=403, text="the client certificate lacks the name in --webhook-client-name\n"
            )
        try:
            request = msgspec.json.decode(await http.read(), type=Object)["request"]
            response: Object = {"uid": request["uid"], "allowed": True}
            # It becomes part of paths that are read with the controller's rights.
            if not is_subdomain(request["namespace"]):
                return web.Response(status=400, text="request.namespace is not the name of a namespace\n")
        except (msgspec.DecodeError, KeyError, TypeError, RecursionError):
            return web.Response(status=400, text="the body is not an AdmissionReview with a request\n")
        try:
            with self._metrics.review_seconds.labels(name).time():
                async with asyncio.timeout(_DEADLINE_SECONDS):
                    # The API server sends none of these, but it is not the only one that can call.
                    is_exempt = request["namespace"] in self._spared | await self._rotator.left_out()
                    admitted = Admitted() if is_exempt else await review(request)
        except (RefusedError, InputError) as error:
            result = "refused"
            response |= {
                "allowed": False,
                "status": {"code": 403, "reason": "Forbidden", "message": str(error)},
            }
        except Exception as error:
            # An HTTP error leaves the outcome to the webhook's failure policy.
            is_expected = isinstance(error, ApiError | TimeoutError)
            cause = str(error) or "the API server did not answer in time"
            log.error("cannot review", webhook=name, error=cause, exc_info=None if is_expected else error)
            self._metrics.reviews.labels(name, "error").inc()
            status = {
                "kind": "Status",
                "apiVersion": "v1",
                "status": "Failure",
                "code": 500,
                "message": cause,
            }
            return web.json_response(status, status=500)
        else:
            result = "patched" if admitted.patch else "warned" if admitted.warnings else "allowed"
            response["warnings"] = admitted.warnings
            if admitted.patch:
                patch = base64.b64encode(msgspec.json.encode(admitted.patch)).decode()
                response |= {"patchType": "JSONPatch", "patch": patch}
        self._metrics.reviews.labels(name, result).inc()
        body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")


def _common_names(http: web.Request) -> list[str]:
    subject = (http.get_extra_info("peercert") or {}).get("subject", ())
    return [value for part in subject for key, value in part if key == "commonName"]
