"""One selftest of one node, from the first look to the last clean-up."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Sequence

from pinfold.diagnose.cluster import (
    AGENTS,
    PODS,
    Warn,
    agent_among,
    listed,
    read_devices,
    read_node,
    read_report,
    unless,
)
from pinfold.diagnose.rules.cluster_devices import ClusterDevices, node_of
from pinfold.diagnose.rules.matching import Object, name_of
from pinfold.kube.client import Client
from pinfold.model.errors import PinfoldError
from pinfold.selftest.bench import Bench, LeftoverError
from pinfold.selftest.rules.judge import NO_GRANT, judge_cpus, judge_memory, judge_quiet
from pinfold.selftest.rules.judge_rdt import ceiling_for, judge_bandwidth, judge_cache
from pinfold.selftest.rules.objects import priority_class
from pinfold.selftest.rules.reading import Reading
from pinfold.selftest.rules.results import CLEANUP, FAILED, PASSED, SKIPPED, Check, Verdict
from pinfold.selftest.rules.site import Site
from pinfold.selftest.rules.trials import Trial, plan, with_ceiling

_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_ENDINGS = (signal.SIGTERM, signal.SIGHUP)  # They end it as Ctrl-C does.

Tell = Callable[[str, Verdict], None]  # Gets each check's verdict as it comes.


async def selftest(
    client: Client,
    node: str,
    checks: Sequence[Check],
    namespace: str | None,
    timeout: int,
    tell: Tell,
    warn: Warn,
) -> None:
    agent = await _agent_on(client, node)
    bench = Bench(client, agent, namespace or agent["metadata"]["namespace"], timeout)
    session = _Session(client, agent, bench, warn)
    await bench.check_rights()
    endings = [one for one in _ENDINGS if signal.getsignal(one) is signal.SIG_DFL]  # Not under nohup.
    if task := asyncio.current_task():
        _handle(endings, task.cancel)
    try:
        try:
            await session.run(checks, tell)
        except Exception:
            try:
                await bench.clear()
            except LeftoverError as leftover:
                warn(str(leftover))
            raise
    except asyncio.CancelledError:
        _handle(endings, lambda: None)  # `timeout` and a closing terminal both send theirs twice.
        with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
            warn("cleaning up; if you press Ctrl-C now, the cluster does it by itself")
        await bench.clear()
        raise PinfoldError("interrupted; nothing of the selftest is left") from None


def _handle(numbers: Sequence[int], handler: Callable[[], object]) -> None:
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, handler)


async def _agent_on(client: Client, node: str) -> Object:
    await read_node(client, node)
    pods = await listed(client, PODS, fieldSelector=f"spec.nodeName={node}", labelSelector=AGENTS)
    if (agent := agent_among(pods)) is None:
        raise PinfoldError(
            f"no agent runs on {node}; install the chart, or check its nodeSelector and tolerations"
        )
    name = priority_class(agent)
    if await unless([404], client.get(f"{_PRIORITY_CLASSES}/{name}")) is None:
        raise PinfoldError(
            f"there is no PriorityClass {name}; run `helm upgrade` with deviceClass.create=true"
        )
    return agent


class _Session:
    def __init__(self, client: Client, agent: Object, bench: Bench, warn: Warn) -> None:
        self._client, self._agent, self._bench, self._warn = client, agent, bench, warn
        self._node: str = agent["spec"]["nodeName"]
        self._site: Site | None = None
        self._unlimited: tuple[Trial, Reading] | None = None  # The cache trial, which has no ceiling.

    async def run(self, checks: Sequence[Check], tell: Tell) -> None:
        waiting = list(checks)
        try:
            while waiting:
                tell(waiting[0], await self._check(waiting[0]))
                waiting.pop(0)
                await self._bench.clear()
        except LeftoverError as error:
            for check in waiting:
                tell(check, Verdict(SKIPPED, "an earlier trial is not gone"))
            tell(CLEANUP, Verdict(FAILED, str(error)))
        else:
            if count := self._bench.cleared:
                tell(CLEANUP, Verdict(PASSED, "every pod and claim is gone", {"claims": count}))

    async def _check(self, check: Check) -> Verdict:
        trial = plan(check, await self._look())
        if isinstance(trial, Verdict):
            return trial
        if check == "bandwidth":
            return await self._bandwidth(trial)
        reading = await self._run(trial)
        if isinstance(reading, Verdict):
            return reading
        if check == "cache":
            self._unlimited = trial, reading
            return judge_cache(trial, reading)
        if trial.task.kind == "memory":
            return judge_memory(trial, reading)
        return (judge_quiet if check == "quiet" else judge_cpus)(trial, reading, await self._names(reading))

    async def _bandwidth(self, trial: Trial) -> Verdict:
        free = (
            self._unlimited[1] if self._unlimited and self._unlimited[0] == trial else await self._run(trial)
        )
        if isinstance(free, Verdict):
            return free
        if free.cache is None:
            return NO_GRANT
        ceiling = ceiling_for(trial, free.cache)
        limited = await self._run(with_ceiling(trial, ceiling.parameter, ceiling.settling_seconds))
        return limited if isinstance(limited, Verdict) else judge_bandwidth(ceiling, free.cache, limited)

    async def _run(self, trial: Trial) -> Reading | Verdict:
        self._site = None  # Other pods come and go meanwhile.
        return await self._bench.run(trial)

    async def _look(self) -> Site:
        if self._site is None:
            client = self._client
            node, report = await read_node(client, self._node), await read_report(client, self._agent)
            slices, claims, rules = await read_devices(client, self._warn, self._node)
            self._warn = lambda _: None  # Once is enough.
            parts = ClusterDevices(slices, (one for one in claims if node_of(one) == self._node), rules).parts
            if not parts and report.problems:
                cause = next(iter(report.problems.values()))
                raise PinfoldError(
                    f"{self._node} has no devices ({cause}); see `pinfold doctor {self._node}`"
                )
            self._site = Site(node, parts, report)
        return self._site

    async def _names(self, reading: Reading) -> dict[str, str]:
        if not (reading.cpus and reading.cpus.containers.count):
            return {}
        pods = await listed(self._client, PODS, fieldSelector=f"spec.nodeName={self._node}")
        return {pod["metadata"]["uid"]: name_of(pod) for pod in pods}
