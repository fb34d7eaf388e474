"""Runs one trial at a time on a node, with the user's rights, and takes it away again."""

import asyncio
import secrets
import time

from pinfold.diagnose.cluster import listed, read_report, segment, unless
from pinfold.diagnose.rules.matching import Object
from pinfold.kube.client import ApiError, Client
from pinfold.kube.paths import DRA
from pinfold.model.errors import PinfoldError
from pinfold.selftest.rules.endings import ending, overdue, without_pod, without_room
from pinfold.selftest.rules.objects import LABEL, claim_for, job_for
from pinfold.selftest.rules.reading import Reading
from pinfold.selftest.rules.results import NOT_MEASURED, SKIPPED, Verdict
from pinfold.selftest.rules.trials import Trial

POLL_SECONDS = 0.25
ROOM_SECONDS = 10.0  # The scheduler's longest back-off. It may not have heard yet that the last trial ended.
CLEANUP_SECONDS = 90.0
OWN_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_RIGHTS = (
    ("create", "batch", "jobs"),
    ("delete", "batch", "jobs"),
    ("create", "resource.k8s.io", "resourceclaims"),
    ("delete", "resource.k8s.io", "resourceclaims"),
    ("list", "", "events"),
)


class LeftoverError(PinfoldError):
    """A trial is not gone."""


class Bench:
    def __init__(self, client: Client, agent: Object, namespace: str, timeout: int) -> None:
        self._client, self._agent, self._timeout = client, agent, timeout
        self._namespace = namespace
        self._core = f"/api/v1/namespaces/{segment(namespace)}"
        self._jobs = f"/apis/batch/v1/namespaces/{segment(namespace)}/jobs"
        self._claims = f"{DRA}/namespaces/{segment(namespace)}/resourceclaims"
        self._name = ""  # Of the trial that may exist. It is set first: a request can work and get no answer.
        self._claim_uid = ""
        self.cleared = 0

    async def check_rights(self) -> None:
        """Whoever could not take a trial away must not start one."""
        lacking = []
        for verb, group, resource in _RIGHTS:
            asked = {"namespace": self._namespace, "verb": verb, "group": group, "resource": resource}
            review = await self._client.create(OWN_REVIEWS, {"spec": {"resourceAttributes": asked}})
            if not review["status"]["allowed"]:
                lacking.append(f"{verb} {resource}")
        if lacking:
            raise PinfoldError(
                f"you may not {', '.join(lacking)} in the namespace {self._namespace}; "
                "ask the cluster's admin for these rights, or choose another --namespace"
            )

    async def run(self, trial: Trial) -> Reading | Verdict:
        """Call `check_rights` first, and `clear` afterwards, however it ends."""
        await self.clear()
        try:
            job = await self._start(trial)
        except ApiError as error:
            if error.status != 403:  # The user has the rights, so that is a quota or a policy.
                raise
            return Verdict(SKIPPED, f"the namespace refuses the trial: {error}")
        return await self._follow(job)

    async def _start(self, trial: Trial) -> Object:
        name = f"pinfold-selftest-{secrets.token_hex(4)}"
        wanted, self._name = job_for(trial, name, self._agent, self._timeout), name
        try:
            job = await self._client.create(self._jobs, wanted)
        except ApiError as error:
            if not _is_passing(error):
                self._name = ""
            raise
        claim = await self._client.create(self._claims, claim_for(trial, job))
        self._claim_uid = claim["metadata"]["uid"]
        return job

    async def _follow(self, job: Object) -> Reading | Verdict:
        began, pod = time.monotonic(), None
        while True:
            waited = time.monotonic() - began
            is_late = waited >= self._timeout
            try:
                pods = await self._pods()
                if pod and not pods:
                    return Verdict(NOT_MEASURED, "something else deleted the pod")
                pod = pods[0] if pods else None
                end = ending(pod) if pod else without_pod(await self._warnings(job))
                if not end and pod and waited >= ROOM_SECONDS:
                    end = without_room(pod)
                if end or is_late:
                    return end or overdue(pod, await self._warnings(pod or job), self._timeout)
            except ApiError as error:
                if is_late or not _is_passing(error):
                    raise
            await asyncio.sleep(POLL_SECONDS)

    async def clear(self) -> None:
        """Returns once the last trial's objects are gone and the agent has let go. Raises LeftoverError."""
        deadline = time.monotonic() + CLEANUP_SECONDS
        while self._name:
            is_hopeless = False
            try:
                left = await self._sweep()
            except PinfoldError as error:
                left = f"its end could not be confirmed ({error})"
                is_hopeless = isinstance(error, ApiError) and error.status in (401, 403)
            if not left:
                self._name, self._claim_uid, self.cleared = "", "", self.cleared + 1
            elif is_hopeless or time.monotonic() >= deadline:
                name, self._name = self._name, ""
                raise LeftoverError(
                    f"{name} is not gone: {left}; "
                    f"see `kubectl -n {self._namespace} get jobs,pods,resourceclaims -l {LABEL}`"
                )
            else:
                await asyncio.sleep(POLL_SECONDS)

    async def _sweep(self) -> str:
        """Gives what is left."""
        await unless([404], self._client.delete(f"{self._jobs}/{self._name}", with_dependents=True))
        if await self._pods():
            return "its pod has not ended"
        # The garbage collector would too, but it can be minutes behind.
        if await unless([404], self._client.delete(f"{self._claims}/{self._name}")):
            return "its claim is still there"
        if self._claim_uid and self._claim_uid in (await read_report(self._client, self._agent)).grants:
            return "the agent still holds its CPUs"
        return ""

    async def _pods(self) -> list[Object]:
        return await listed(self._client, f"{self._core}/pods", labelSelector=f"{LABEL}={self._name}")

    async def _warnings(self, subject: Object) -> list[Object]:
        selector = f"involvedObject.uid={subject['metadata']['uid']},type=Warning"
        events = await listed(self._client, f"{self._core}/events", fieldSelector=selector)
        return sorted(events, key=lambda one: one.get("lastTimestamp") or one.get("eventTime") or "")


def _is_passing(error: ApiError) -> bool:
    return error.status in (0, 429) or error.status >= 500
