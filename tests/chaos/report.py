"""A run's result as text."""

from collections import Counter, defaultdict
from statistics import median

from tests.chaos.judge import describe, describe_spell, is_upgrading, overlapping, spell_amount
from tests.chaos.links import handovers, restarts
from tests.chaos.record import RESOURCES
from tests.chaos.sales import calm_seconds, gaps, oversales
from tests.chaos.windows import RUNTIME_NEW, borrowers, holds, starts_beside_claims, windows


def report(facts, samples, verdicts):
    found = windows(samples, facts.lives, facts.patience.handshake)
    lines = ["Windows", *(f"  {describe(window)}" for window in found), ""]
    spells = sorted([*gaps(facts, samples[-1].time), *oversales(facts, samples)], key=lambda one: one.opened)
    lines += ["The books", *(f"  {describe_spell(one, facts)}" for one in spells), ""]
    lines += [*_summary(facts, samples), *_outages(facts, samples, found), *_books(facts), ""]
    lines += [*_window_table(found), "", *_spell_table(spells, facts), ""]
    for verdict, problems in verdicts.items():
        lines += [f"{'FAILED' if problems else 'passed'}  {verdict}", *(f"    {one}" for one in problems)]
    return "\n".join(lines)


def _summary(facts, samples):
    lives, kills, held = facts.lives, facts.kills, holds(samples, facts.lives)
    seconds, scans = samples[-1].time - samples[0].time, sum(sample.scans for sample in samples)
    survivors = sum(any(hold.first < kill.time < hold.last for kill in kills) for hold in held.values())
    containers = {key for sample in samples for key in sample.containers}
    return [
        facts.setting,
        f"{len(lives)} lives in {seconds:.0f} s, {60 * len(lives) / seconds:.0f} a minute: "
        f"{_tally(life.kind for life in lives)}",
        f"{sum(life.restarts for life in lives)} restarted their container; "
        f"{sum(life.forced for life in lives)} were deleted by force",
        f"{len(borrowers(samples, facts.lives))} pods borrowed from a claim that lends",
        f"{sum(len(hold.moves) for hold in held.values())} moves of relocatable claims",
        f"{len(kills)} kills: {_tally(kill.victim for kill in kills)}",
        f"{survivors} CPU claims were held through a kill; {len(overlapping(held))} pairs were held at once",
        f"{scans} scans of {len(containers)} containers: {scans / seconds:.0f} a second, "
        f"at most {max(sample.gap for sample in samples):.2f} s apart",
    ]


def _outages(facts, samples, found):
    starts = starts_beside_claims(samples, facts.lives)
    alone = [one.attended - one.up for one in restarts(samples)]
    struck = sum(any(one.began <= kill.time <= one.ended for kill in facts.kills) for one in facts.upgrades)
    left = [one.length for one in found if one.cause == RUNTIME_NEW]
    return [
        f"{len(facts.upgrades)} upgrades{_lengths([one.ended - one.began for one in facts.upgrades])}; "
        f"{len(handovers(samples, facts.upgrades))} had a handover, and {struck} met a kill",
        f"{len(starts)} containers started beside a claim: {sum(not one.agents for one in starts)} with no "
        f"agent connected, {sum(is_upgrading(facts, one.time) for one in starts)} during an upgrade",
        f"{len(alone)} restarts of the runtime, each a time with no plugin{_lengths(alone)}",
        f"{len(left)} windows from those{_lengths(left)}; {len(found) - len(left)} other windows",
    ]


def _lengths(seconds):
    return f" (median {median(seconds):.2f} s, longest {max(seconds):.2f} s)" if seconds else ""


def _books(facts):
    bookings = {name: pod for listing in facts.listings for name, pod in listing.pods.items()}
    slipped = {name for name, pod in bookings.items() if any(map(pod.lack, RESOURCES))}
    handed_back = {life.pod for life in facts.lives if life.handed_back}
    lacked = _tally(name for names in facts.kept_waiting.values() for name in names)
    return [
        f"{len(facts.kept_waiting)} pods had to wait for room: {lacked or 'none'}",
        f"{len(facts.victims)} were preempted, for {len(set(facts.victims.values()))} of higher priority",
        f"{len(slipped)} pods slipped past admission; {len(handed_back & slipped)} of them and "
        f"{len(handed_back - slipped)} others were handed back",
    ]


def _spell_table(spells, facts):
    groups = defaultdict(list)
    for spell in spells:
        groups[spell.cause, spell.resource].append(spell)
    yield f"{'The books':34}{'of':14}{'count':>6}{'median':>9}{'longest':>9}{'no outage':>11}{'most':>9}"
    for (cause, resource), group in sorted(groups.items()):
        lengths, calm = [one.length for one in group], max(calm_seconds(one, facts) for one in group)
        times = f"{median(lengths):7.2f} s{max(lengths):7.2f} s{calm:9.2f} s"
        most = spell_amount(resource, max(one.most for one in group))
        yield f"{cause:34}{resource:14}{len(group):6}{times}{most:>9}"


def _window_table(found):
    groups = defaultdict(list)
    for window in found:
        groups[window.fault, window.cause].append(window)
    yield f"{'Windows':34}{'opened while':14}{'count':>6}{'median':>9}{'longest':>9}{'connected':>11}"
    for (what, cause), group in sorted(groups.items()):
        lengths, connected = [one.length for one in group], max(one.connected for one in group)
        times = f"{median(lengths):7.2f} s{max(lengths):7.2f} s{connected:9.2f} s"
        yield f"{what:34}{cause:14}{len(group):6}{times}"


def _tally(names):
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())
