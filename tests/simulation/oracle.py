"""The promises that hold at every step. It reads files, replies and API objects, never the agent's state."""

import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path

from tests.simulation.api_server import CLAIMS
from tests.simulation.hardware import parse_cpus, spell_cpus
from tests.simulation.scheduler import CACHE, CPU, MEMORY, attribute

REPAIR_SECONDS = 1.0  # For what got past the agent while it was not connected.
_RECORD = re.compile(r"\.pinfold/(dra\.[a-z]+)_(.*)\.json")
_SPEC = re.compile(r"[^./][^/]*\.json")
_PLACES = {"cpuID": "id", "numaNodeID": "numa", "socketID": "socket", "cacheL3ID": "l3"}


@dataclass
class Attempt:
    claim: object
    driver: str
    began: float
    is_first: bool  # Nothing of it was stored yet.
    has_ghosts: bool  # The node held a claim that the scheduler takes for gone.


class Oracle:
    def __init__(self, world):
        self.records = {}  # By driver and claim UID.
        self.specs = {}  # By file name: the environment of each CDI id.
        self._edits = {}
        self._agent = None  # The last one to have connected.
        self._world, self._story, self._runtime = world, world.story, world.runtime
        self._directory = f"{world.disk.root}/var/run/cdi/"

    def after_step(self):
        if self._story.is_unchecked:
            self._story.is_unchecked = False
            self._read_files()
            self._check_containers()
            self._check_ways()

    def owed(self):
        return [claim for claim in self._world.claims.values() if claim.is_owed]

    def _read_files(self):
        changed, known = self._world.disk.changed, False
        for path in sorted(changed):
            name = path.removeprefix(self._directory)
            if record := _RECORD.fullmatch(name):
                self._read(path, self.records, record.groups(), lambda content: content)
            elif _SPEC.fullmatch(name):
                self._read(path, self.specs, name, _edits_of)
            else:
                continue
            known = True
        changed.clear()
        if known:
            self._edits = {key: env for spec in self.specs.values() for key, env in spec.items()}
            self._check_files()

    def _read(self, path, into, key, convert):
        into.pop(key, None)
        try:
            into[key] = convert(json.loads(Path(path).read_bytes()))
        except FileNotFoundError:
            pass
        except ValueError:
            self._story.fail(3, f"{path} is half written")

    def _check_files(self):
        held = [
            (uid, parse_cpus(share["cpus"]) | parse_cpus(share.get("transit", "")))
            for (driver, uid), record in self.records.items()
            if driver == CPU
            for share in record["shares"]
        ]
        for (one, cpus), (other, others) in itertools.combinations(held, 2):
            if cpus & others and one != other:
                self._story.fail(
                    1, f"the ledger has CPUs {spell_cpus(cpus & others)} in {one} and in {other}"
                )
        for claim in self.owed():
            if claim.is_relocatable and claim.cpus and (record := self.records.get((CPU, claim.uid))):
                self._follow_move(claim, record["shares"])
            for driver in claim.cdi_ids:
                self._check_kept(claim, driver)

    def _follow_move(self, claim, shares):
        cpus = parse_cpus(",".join(share["cpus"] for share in shares))
        other = parse_cpus(",".join(share.get("transit") or share["cpus"] for share in shares))
        if cpus != claim.cpus:
            by_id = self._world.setup.machine.by_id
            before, after = (sorted(by_id[cpu].numa for cpu in one) for one in (claim.cpus, cpus))
            if cpus != claim.other_place or before != after:
                self._story.fail(
                    3, f"{claim.name} has leapt from {spell_cpus(claim.cpus)} to {spell_cpus(cpus)}"
                )
            self._story.fire("claim moved", claim.name)
        if other != cpus and not claim.other_place and cpus <= self._world.cpus.unplugged:
            # It runs in the shared pool, so it may be on its new place before the others can have left.
            for container in self._runtime.containers.values():
                if container.claim is claim:
                    container.upset_at = self._story.now
        claim.cpus, claim.other_place = cpus, other if other != cpus else frozenset()

    def _check_kept(self, claim, driver):
        if (driver, claim.uid) not in self.records:
            self._story.fail(3, f"{claim.name} is prepared, and the ledger of {driver} does not have it")
        elif (env := self._resolve(claim.cdi_ids[driver])) is None:
            self._story.fail(3, f"{claim.name} is prepared, and a CDI device of {driver} is missing")
        elif _lasting(claim, env) != _lasting(claim, claim.env[driver]):
            self._story.fail(3, f"the grant of {claim.name} has changed from {claim.env[driver]} to {env}")

    def _resolve(self, cdi_ids):
        if all(one in self._edits for one in cdi_ids):
            return sorted({entry for one in cdi_ids for entry in self._edits[one]})
        return None

    def _is_accountable(self, container):
        """Whether the agent has had its chance to put the container right."""
        since = max(self._runtime.changed_at, container.upset_at)
        return self._runtime.link is not None and self._story.now - since > REPAIR_SECONDS

    def _check_containers(self):
        running = [one for one in self._runtime.containers.values() if one.is_running]
        for container in running:
            claim = container.claim
            if not (claim and claim.cpus and claim.is_owed):
                continue
            cpus = self._runtime.cpuset(container)
            if (claim.cpus | claim.other_place) & self._world.cpus.ever_unplugged:
                pass  # It follows them out and in, which takes a moment.
            elif cpus in claim.places:
                container.was_pinned = True
            elif container.was_pinned:
                self._story.fail(3, f"{container.id} was moved off its CPUs, to {spell_cpus(cpus)}")
            elif (len(claim.pods) == 1 or claim.is_shared) and self._is_accountable(container):
                self._story.fail(
                    2, f"{container.id} runs on {spell_cpus(cpus)}, not {spell_cpus(claim.cpus)}"
                )
            if cpus <= claim.cpus | claim.other_place and self._is_accountable(container):
                for other in filter(self._is_accountable, self._rivals(container, running)):
                    if not (both := self._runtime.cpuset(other) & cpus):
                        continue
                    if not self._borrows(other, claim):
                        self._story.fail(1, f"{other.id} runs on CPUs {spell_cpus(both)} of {claim.name}")

    def _borrows(self, container, claim):
        return claim.lends and self._runtime.is_idle(container.pod)

    def _rivals(self, container, others):
        claim = container.claim
        return (o for o in others if o.claim is not claim or not (claim.is_shared or o.pod is container.pod))

    def _check_ways(self):
        if (kernel := self._world.resctrl) is None:
            return
        for l3, cpus in self._world.setup.machine.l3s.items():
            used = [
                (name, group.values["L3"][l3]) for name, group in kernel.groups.items() if group.cpus & cpus
            ]
            for (one, mask), (other, others) in itertools.combinations(used, 2):
                if mask & others:
                    self._story.fail(
                        1, f"groups {one!r} and {other!r} share ways {mask & others:x} of L3 {l3}"
                    )

    def note_synchronize(self, agent):
        """A new agent can tell who has a claim only by a container that runs on it, or by the record."""
        if agent is not self._agent:
            self._agent = agent
            pinned = {one.pod for one in self._runtime.containers.values() if one.was_pinned}
            for claim in self.owed():
                if claim.user not in pinned and not self.is_user_recorded(claim):
                    claim.user = None

    def is_user_recorded(self, claim):
        path = Path(self._directory, ".pinfold/users")
        users = json.loads(path.read_bytes())["users"] if path.exists() else {}
        return claim.user is not None and users.get(claim.uid, {}).get("uid") == claim.user.uid

    def judge_creation(self, container, given):
        """The reply to CreateContainer, after the updates in it have been heard."""
        claim, cpus = container.claim, parse_cpus(given)
        if not cpus:
            self._story.fail(1, f"{container.id} is given no cpuset")
        for other in self.owed():
            if other is not claim and other.cpus & cpus and not self._borrows(container, other):
                self._story.fail(1, f"{container.id} is given CPUs of {other.name}")
        if not (claim and claim.cpus):
            return
        if not claim.is_shared and claim.user not in (None, container.pod):
            self._story.fail(1, f"{container.id} is given {claim.name}, which {claim.user.name} has")
        claim.user = container.pod
        if (claim.cpus | claim.other_place) & self._world.cpus.ever_unplugged:
            return
        if cpus not in claim.places:
            self._story.fail(2, f"{container.id} is given CPUs {given}, not {spell_cpus(claim.cpus)}")
        for other in self._rivals(container, self._runtime.containers.values()):
            if other.is_running and parse_cpus(other.told) & cpus and not self._borrows(other, claim):
                self._story.fail(1, f"the reply that pins {container.id} leaves {other.id} on {other.told}")

    def judge_refusal(self, container, message):
        self._story.note("runtime", f"{container.id} is refused: {message}")
        claim = container.claim
        is_contested = claim and len(claim.pods) > 1 and not claim.is_shared
        if not (is_contested and "is in use by pod" in message):
            self._story.fail(4, f"{container.id} is refused: {message}")

    def before_prepare(self, claim, driver):
        self._read_files()
        return Attempt(
            claim, driver, self._story.now, (driver, claim.uid) not in self.records, self._has_ghosts()
        )

    def _has_ghosts(self):
        live = {item["metadata"]["uid"] for item in self._world.api.items(CLAIMS).values()}
        return any(uid not in live for _, uid in self.records)

    def judge_prepare(self, attempt, answer):
        self._read_files()
        claim, driver = attempt.claim, attempt.driver
        if not claim.is_owed:
            return
        if answer.error:
            if not self._is_excused(attempt, answer.error):
                promise = 4 if self._world.has_bad_objects else 2
                self._story.fail(promise, f"{driver} refuses {claim.name} without cause: {answer.error}")
            return
        cdi_ids = [one for device in answer.devices for one in device.cdi_device_ids]
        if claim.is_bad:
            self._story.fail(2, f"{driver} has prepared {claim.name} in spite of its parameters")
        if driver not in claim.cdi_ids:
            claim.cdi_ids[driver], claim.env[driver] = cdi_ids, self._resolve(cdi_ids) or []
            claim.prepared_at[driver] = self._story.now
            self._check_kept(claim, driver)
            if driver == CPU:
                self._check_cpus(claim)
                if claim.is_relocatable and claim.cpus and (record := self.records.get((CPU, claim.uid))):
                    self._follow_move(claim, record["shares"])  # It can have begun before the answer.
            elif driver == MEMORY and attempt.is_first:
                self._check_pages(attempt)
        elif cdi_ids != claim.cdi_ids[driver]:
            self._story.fail(3, f"a repeated prepare of {claim.name} gives {cdi_ids}")

    def _is_excused(self, attempt, message):
        """Something must have been wrong during the call, and the message must name it."""
        world, began = self._world, attempt.began
        is_new = attempt.driver not in attempt.claim.cdi_ids
        causes = (
            (world.disk.failed_at >= began, "No space left"),
            (world.api.failed_at >= began, "cannot reach the API server"),
            (self._runtime.link is None or self._runtime.changed_at >= began, "cannot pin containers"),
            (attempt.claim.is_bad, "parameters|apiVersion"),
            (attempt.claim.name not in world.api.items(CLAIMS), "deleted or replaced"),
            (is_new and (attempt.has_ghosts or self._has_ghosts()), "free|held|in use"),
            (is_new and world.supply_has_changed, "free|unplugged|offline|offer|left|supplied|stops at"),
        )
        return any(holds and re.search(words, message) for holds, words in causes)

    def judge_binding_failure(self, claim):
        world = self._world
        if not (world.supply_has_changed or world.disk.failed_at >= 0 or world.has_had_ghosts):
            self._story.fail(2, f"the hugepages of {claim.name} were refused without cause")

    def _check_cpus(self, claim):
        prefix = f"DRA_CPUSET_{claim.uid}="
        claim.cpus = parse_cpus(
            next((e.removeprefix(prefix) for e in claim.env[CPU] if e.startswith(prefix)), "")
        )
        allowed = set()
        for pick in (pick for pick in claim.picks if pick.driver == CPU):
            place = {field: attribute(pick.device, f"dra.cpu/{name}") for name, field in _PLACES.items()}
            allowed.update(
                cpu.id
                for cpu in self._world.setup.machine.cpus
                if all(value in (None, getattr(cpu, field)) for field, value in place.items())
            )
        count = sum(pick.cpus for pick in claim.picks)
        is_right = len(claim.cpus) == count and claim.cpus <= allowed - self._world.setup.never_offered
        if not is_right:
            given = spell_cpus(claim.cpus)
            self._story.fail(
                2, f"{claim.name} has {count} of CPUs {spell_cpus(allowed)}, and is given {given}"
            )
        for other in self.owed():
            if other is not claim and other.cpus & claim.cpus:
                self._story.fail(1, f"{claim.name} is given CPUs of {other.name}")

    def _check_pages(self, attempt):
        claim, began = attempt.claim, attempt.began
        earlier = [c for c in self.owed() if c.prepared_at.get(MEMORY, began) < began and not c.was_used]
        for node, pool in self._world.pools.items():
            left = pool.free - sum(other.pages(node) for other in earlier)
            if pool.changed_at < began and claim.pages(node) > max(left, 0):
                self._story.fail(
                    2, f"{claim.name} is promised {claim.pages(node)} pages, and {left} are left"
                )

    def ways_of(self, claim):
        """How many ways each of its CPUs has to itself, and how many it should."""
        groups = [group for name, group in self._world.resctrl.groups.items() if name]
        by_id = self._world.setup.machine.by_id
        found = {
            sum(group.values["L3"][by_id[cpu].l3].bit_count() for group in groups if cpu in group.cpus)
            for cpu in claim.cpus
        }
        return found, {pick.amounts["ways"] for pick in claim.picks if pick.driver == CACHE}


def _lasting(claim, env):
    """A move changes the CPUs that these name, and no token."""
    return [re.sub("[=/][-,0-9]+$", "", entry) for entry in env] if claim.is_relocatable else env


def _edits_of(spec):
    return {f"{spec['kind']}={one['name']}": one["containerEdits"].get("env", []) for one in spec["devices"]}
