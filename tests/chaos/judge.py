"""The verdicts on a run. Each is a list of what went wrong, and passes when it is empty."""

import itertools
from collections import Counter

from tests.chaos.links import handovers, unattended, unprovoked
from tests.chaos.record import CPU, cpu_set
from tests.chaos.sales import RELEASING, UNEXPLAINED, calm_seconds, gaps, oversales
from tests.chaos.windows import ON_A_CLAIM, RUNTIME_NEW, borrowers, holds, starts_beside_claims, windows

DOUBLE = "No CPU in two claims"
LOST = "No grant lost"
SHORT = "The pool covers its pods' requests"
TWICE = "No page promised twice"
UNHELD = "Every slipped claim held promptly"
LEAKED = "Nothing leaked"
UNCONFINED = "No window for a claimant"
MISPLACED = "No window for others, but before a restarted runtime has a plugin"
UNREPAIRED = "Every window closed promptly"
UNREQUIRED = "No window but those of Pinfold's exempt pods"
UNATTENDED = "The runtime always had a plugin, or got one promptly after its restart"
UNPROVOKED = "No disconnection without a kill or an upgrade"
UNROLLED = "Every upgrade rolled out, and at least half by a handover"
PREEMPTED = "No pod was preempted, but for a life of higher priority that then ran"
STUCK = "Every pod ran and ended"
BLIND = "The auditor saw it all"
CURTAILED = "The run was whole, with kills and a full node"


def judge(facts, samples):
    patience = facts.patience
    held, found = holds(samples, facts.lives), windows(samples, facts.lives, patience.handshake)
    sold, slips = oversales(facts, samples), gaps(facts, samples[-1].time)
    wrong = [
        one
        for one in sold
        if one.cause == UNEXPLAINED
        or (one.cause == RELEASING and calm_seconds(one, facts) > patience.holding)
    ]
    verdicts = {
        DOUBLE: _doubly_held(held),
        LOST: _lost_grants(samples, facts.lives, held, found),
        SHORT: [describe_spell(one, facts) for one in wrong if one.resource == CPU],
        TWICE: [describe_spell(one, facts) for one in wrong if one.resource != CPU],
        UNHELD: [describe_spell(one, facts) for one in slips if calm_seconds(one, facts) > patience.holding],
        LEAKED: _leaks(facts),
        UNCONFINED: [describe(window) for window in found if window.is_claimant],
        MISPLACED: [describe(one) for one in found if not one.is_claimant and one.cause != RUNTIME_NEW],
        UNREPAIRED: [describe(window) for window in found if window.connected > patience.repair],
        UNATTENDED: unattended(samples, facts.kills, patience),
        UNPROVOKED: unprovoked(samples, facts),
        UNROLLED: _unrolled(facts, samples),
        PREEMPTED: _needlessly_preempted(facts),
        STUCK: [f"{life.pod}: {life.trouble}" for life in facts.lives if life.trouble],
        BLIND: _blind_spots(samples, facts) + _unlisted(facts),
    }
    if facts.lives_wanted:
        verdicts[CURTAILED] = _shortfalls(facts) + _untried(facts, samples)
    if facts.plugin_required:
        verdicts[UNREQUIRED] = [
            describe(window) for window in found if window.name not in ("agent", "standby", "controller")
        ]
    return verdicts


def describe(window):
    length = f"for {window.length:.2f} s" if window.length else "at its first command"
    return (
        f"at {window.opened:.2f}, {window.cause}: {window.pod}/{window.name} was {window.fault} {length}, "
        f"{window.connected:.2f} s of it connected"
    )


def describe_spell(spell, facts):
    amount = spell_amount(spell.resource, spell.most)
    return (
        f"at {spell.opened:.2f}: {amount} of {spell.resource} was {spell.cause} "
        f"for {spell.length:.2f} s, {calm_seconds(spell, facts):.2f} s of it with no outage"
    )


def spell_amount(resource, amount):
    return f"{amount}m" if resource == CPU else f"{-(-amount >> 20)}Mi"


def overlapping(held):
    pairs = itertools.combinations(held.values(), 2)
    return [(one, other) for one, other in pairs if one.first <= other.last and other.first <= one.last]


def _doubly_held(held):
    return [
        f"{one.pod} and {other.pod} both had CPUs {sorted(both)} at {time:.2f}"
        for one, other in overlapping(held)
        for time in (max(one.first, other.first), *(moved for moved, _ in one.moves + other.moves))
        if max(one.first, other.first) <= time <= min(one.last, other.last)
        and (both := one.cpus_at(time) & other.cpus_at(time))
    ]


def _lost_grants(samples, lives, held, found):
    claimants = {life.pod: life for life in lives if life.pod in held}
    problems = [
        f"{pod} was allocated {life.cpus} CPUs and told {sorted(held[pod].cpus)}"
        for pod, life in claimants.items()
        if len(held[pod].cpus) != life.cpus
    ]
    containers = {key: one for sample in samples for key, one in sample.containers.items()}
    for container in containers.values():
        if life := claimants.get(container.pod):
            told, first = cpu_set(container.told.get(life.claim_uid, "")), held[life.pod].cpus
            if told not in held[life.pod].places():
                problems.append(f"{life.pod} had CPUs {sorted(first)}, and {sorted(told)} after a restart")
    # No outage excuses taking from a container what it already had.
    return problems + [describe(one) for one in found if one.was_right and one.fault != ON_A_CLAIM]


def _needlessly_preempted(facts):
    lives = {life.pod: life for life in facts.lives}

    def is_justified(pod):
        victim, winner = lives.get(pod), lives.get(facts.victims.get(pod))
        return (
            victim
            and winner
            and winner.priority > victim.priority
            and not (winner.trouble or winner.handed_back)
        )

    causes = {pod: f"for {winner}" for pod, winner in facts.victims.items()} | facts.preempted
    return [f"{pod}: {cause}" for pod, cause in causes.items() if not is_justified(pod)]


def _leaks(facts):
    before, after = Counter(facts.stock_before), Counter(facts.stock_after)
    return [f"new: {one}" for one in sorted(after - before)] + [
        f"gone: {one}" for one in sorted(before - after)
    ]


def _shortfalls(facts):
    problems = [] if facts.kills else ["nothing was killed; ask for more lives"]
    if not facts.kept_waiting:
        problems.append("the scheduler never found the node full; ask for more lives")
    if not facts.victims and any(life.priority for life in facts.lives):
        problems.append("no pod had to make room for one of higher priority; ask for more lives")
    if len(facts.lives) < facts.lives_wanted:
        problems.append(f"only {len(facts.lives)} of {facts.lives_wanted} lives were lived")
    return problems


def _untried(facts, samples):
    """A run in which no window could have opened proves nothing."""
    starts = starts_beside_claims(samples, facts.lives)
    tried = {"while no agent was connected": any(not one.agents for one in starts)}
    if facts.upgrades:
        tried["during an upgrade"] = any(is_upgrading(facts, one.time) for one in starts)
    problems = [f"nothing started beside a claim {when}" for when in tried if not tried[when]]
    if any(life.lends and life.cpus for life in facts.lives) and not borrowers(samples, facts.lives):
        problems.append("nobody borrowed from a claim that lends")
    if any(life.relocatable for life in facts.lives) and not count_moves(samples, facts.lives):
        problems.append("no relocatable claim moved")
    return [f"{problem}; ask for more lives" for problem in problems]


def count_moves(samples, lives):
    return sum(len(hold.moves) for hold in holds(samples, lives).values())


def is_upgrading(facts, time):
    return any(one.began <= time <= one.ended for one in facts.upgrades)


def _unrolled(facts, samples):
    connected = {pod for one in samples for pod in (*one.agents.values(), *one.standbys.values())}
    problems = [f"at {one.began:.2f}: {one.trouble}" for one in facts.upgrades if one.trouble]
    problems += [
        f"{pod} never connected" for one in facts.upgrades for pod in one.pods if pod not in connected
    ]
    if len(facts.upgrades) < facts.upgrades_wanted:
        problems.append(f"only {len(facts.upgrades)} of {facts.upgrades_wanted} upgrades began")
    # The others met an agent that was dead, frozen or without a runtime.
    if 2 * (count := len(handovers(samples, facts.upgrades))) < len(facts.upgrades):
        problems.append(f"only {count} of {len(facts.upgrades)} upgrades had a handover")
    return problems


def _ran(facts):
    ended = facts.preempted.keys() | facts.victims.keys()
    return [one.pod for one in facts.lives if not (one.trouble or one.handed_back or one.pod in ended)]


def _unlisted(facts):
    listed = {name for listing in facts.listings for name in listing.pods}
    return [f"{pod} was never listed" for pod in _ran(facts) if pod not in listed]


def _blind_spots(samples, facts):
    heard = {one.pod for sample in samples for one in sample.containers.values() if one.first}
    problems = [f"the first command of {pod} was never seen" for pod in _ran(facts) if pod not in heard]
    if not any(sample.agents for sample in samples):
        problems.append("the agent was never seen connected")
    if not any(sample.standbys for sample in samples):
        problems.append("the standby was never seen connected")
    late = (one for one in samples if one.gap > facts.patience.blindness)
    return problems + [f"no scan for {one.gap} s before {one.time}" for one in late]
