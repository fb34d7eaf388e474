"""The steps of setup-runtime once there is something to do."""

import time
from dataclasses import replace

from pinfold.model.errors import PinfoldError
from pinfold.runtime_setup.control import NoRestartError, Restart, dump_candidate, find_restart
from pinfold.runtime_setup.files import is_writable
from pinfold.runtime_setup.journal import Journal
from pinfold.runtime_setup.processes import is_listening
from pinfold.runtime_setup.restart import Transaction, failure_of
from pinfold.runtime_setup.rules.attempt import Attempt, FileEdit, fingerprint
from pinfold.runtime_setup.rules.edit import diff, edit_files
from pinfold.runtime_setup.rules.plan import shortfall
from pinfold.runtime_setup.survey import Job, Work, find_runtime, survey


def preview(job: Job, work: Work) -> None:
    edits = edit_files(work.config, work.plan.changes)
    for edit in edits:
        job.say(diff(edit))
    if _needs_restart(job, work, edits):
        job.say(f"Would restart containerd: {_check(job, work, edits).shown}")
    job.say("Dry run: nothing was changed.")


def resume(job: Job) -> None:
    journal = Journal(job.host)
    with journal.locked():
        if attempt := journal.attempt():
            job.say("Finishing what an earlier run began.")
            Transaction(job, find_runtime(job)).finish(attempt)


def carry_out(job: Job, work: Work) -> None:
    journal = Journal(job.host)
    edits = edit_files(work.config, work.plan.changes)
    if not edits:
        _await_socket(job, work)
    restart = _check(job, work, edits) if _needs_restart(job, work, edits) else None
    with journal.locked():
        earlier = journal.attempt()
        # Another run, or an operator, may have acted since the survey.
        if (earlier and earlier.phase != "failed") or (now := survey(_quiet(job))) not in (work, None):
            raise PinfoldError("containerd or its configuration changed during this run; run it again")
        if now is None or restart is None:
            if now:
                journal.record_added(work.plan.added)
            job.say("containerd has NRI and CDI on. Nothing to do.")
            return
        _refuse_repeat(job, work)
        _validate(job, work, edits)
        for edit in edits:
            if edit.found is not None:
                job.say(f"Saved {edit.path} as {journal.back_up(edit.path, edit.found)}")
            job.say(diff(edit))
        plan = work.plan
        attempt = Attempt("writing", _fingerprint(job, work), "", edits, plan.socket, plan.added)
        Transaction(job, work.process, restart).finish(attempt)


def _quiet(job: Job) -> Job:
    return replace(job, say=lambda _: None)


def _await_socket(job: Job, work: Work) -> None:
    """A containerd that is still starting opens NRI's socket last, once it has reloaded its containers."""
    deadline = time.monotonic() + job.timeout / 4
    while not is_listening(job.host, work.process, work.plan.socket) and time.monotonic() < deadline:
        time.sleep(0.1)


def _needs_restart(job: Job, work: Work, edits: tuple[FileEdit, ...]) -> bool:
    return bool(edits) or not is_listening(job.host, work.process, work.plan.socket)


def _check(job: Job, work: Work, edits: tuple[FileEdit, ...]) -> Restart:
    """Every reason to change nothing that can be known without writing."""
    if generator := work.process.generator:
        steps = "; ".join(map(str, work.plan.changes))
        remedy = f"{generator.advice}: {steps}; then restart" if steps else "restart"
        raise PinfoldError(
            f"containerd needs a change, but {generator.name} runs it and writes {work.process.config} "
            f"at each start; {remedy} {generator.name}"
        )
    for edit in edits:
        if not is_writable(job.host.path(edit.path)):
            raise PinfoldError(
                f"{edit.path} is read-only, so nothing was changed; mount --host-root writable or, through "
                f"the node's image or machine configuration, {_by_hand(work)}"
            )
    _refuse_repeat(job, work)
    try:
        return find_restart(job.host, work.process, job.restart_command)
    except NoRestartError as error:
        raise PinfoldError(
            f"{error}, so nothing was changed; give --restart-command or, by hand, {_by_hand(work)}"
        ) from None


def _refuse_repeat(job: Job, work: Work) -> None:
    earlier = Journal(job.host).attempt()
    if earlier and earlier.phase == "failed" and earlier.fingerprint == _fingerprint(job, work):
        raise failure_of(earlier)


def _validate(job: Job, work: Work, edits: tuple[FileEdit, ...]) -> None:
    try:
        effective = dump_candidate(job.host, work.process, work.config, edits)
    except PinfoldError as error:
        raise PinfoldError(f"{error}. Nothing was changed; correct that and run again") from None
    if lacks := shortfall(effective, work.config.release, job.require_plugin, work.plan):
        raise PinfoldError(
            "`containerd config dump` shows that the edit would not take effect, so nothing was changed; "
            f"by hand, {'; '.join(lacks)}"
        )


def _fingerprint(job: Job, work: Work) -> str:
    return fingerprint(work.config, job.require_plugin, job.restart_command)


def _by_hand(work: Work) -> str:
    steps = [f"remove the first enable_cdi from {s.path}" for s in work.config.sources if s.repaired]
    steps += [f"{change} in {change.path}" for change in work.plan.changes]
    return "; ".join([*steps, "restart containerd"])
