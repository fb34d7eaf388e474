"""Looks at the runtime and changes nothing. Most runs of setup-runtime end here, so it imports little."""

from collections.abc import Callable
from dataclasses import dataclass

from pinfold.model.errors import InputError
from pinfold.model.layout import NRI_SOCKET
from pinfold.runtime_setup.files import load_sources
from pinfold.runtime_setup.hostroot import HostRoot
from pinfold.runtime_setup.journal import Journal
from pinfold.runtime_setup.processes import find_processes, is_listening, kubelet_endpoint
from pinfold.runtime_setup.rules.plan import Plan, make_plan, plan_for_any_release, same_place
from pinfold.runtime_setup.rules.process import Process, choose_runtime
from pinfold.runtime_setup.rules.settings import Config
from pinfold.runtime_setup.rules.validator import ANNOTATION, PLUGIN


@dataclass(frozen=True)
class Job:
    host: HostRoot
    require_plugin: bool
    config_path: str | None
    restart_command: str | None
    timeout: float
    say: Callable[[str], None]


@dataclass(frozen=True)
class Work:
    process: Process
    config: Config
    plan: Plan


def find_runtime(job: Job) -> Process:
    processes = find_processes(job.host)
    return choose_runtime(processes, kubelet_endpoint(job.host, processes), job.config_path)


def survey(job: Job) -> Work | None:
    """What there is to do. If nothing, says so."""
    host, process = job.host, find_runtime(job)
    if process.name == "crio":
        _leave_crio(job, process)
        return None
    added = Journal(host).added()
    try:
        sources = load_sources(host, job.config_path or process.config)
    except InputError as error:
        # Someone's unfinished edit must not keep the agent from a runtime that serves it.
        if job.require_plugin or added or not is_listening(host, process, NRI_SOCKET):
            raise
        job.say(f"Warning: {error}. The running containerd serves NRI, so it is left alone.")
        return None

    def is_done(plan: Plan) -> bool:
        return (
            not plan.changes
            and plan.added == added
            and not any(source.repaired for source in sources)
            and is_listening(host, process, plan.socket)
        )

    work = None
    plan = plan_for_any_release(sources, job.require_plugin, added)
    if plan is None or not is_done(plan):
        from pinfold.runtime_setup.control import ask_release

        config = Config(sources, ask_release(host, process))
        plan = make_plan(config, job.require_plugin, added)
        work = None if is_done(plan) else Work(process, config, plan)
    if not same_place(plan.socket, NRI_SOCKET):
        job.say(
            f"Warning: NRI's socket_path is {plan.socket}, and stays so for other plugins. "
            f"The agent's pod must have that socket at {NRI_SOCKET}."
        )
    if work is None:
        job.say("containerd has NRI and CDI on. Nothing to do.")
    return work


def _leave_crio(job: Job, process: Process) -> None:
    job.say("The runtime is CRI-O, which is left alone.")
    if not is_listening(job.host, process, NRI_SOCKET):
        job.say(
            f"Warning: nothing listens on {NRI_SOCKET}. Set enable_nri = true under [crio.nri] "
            "in a file in /etc/crio/crio.conf.d, and restart CRI-O."
        )
    if job.require_plugin:
        job.say(
            "Warning: --require-plugin does nothing here. From CRI-O 1.34, set under "
            "[crio.nri.default_validator]: nri_enable_default_validator = true, "
            f'nri_validator_required_plugins = ["{PLUGIN}"], '
            f'nri_validator_tolerate_missing_plugins_annotation = "{ANNOTATION}".'
        )
