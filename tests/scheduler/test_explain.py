"""`pinfold explain` against the real scheduler, on generated clusters and claims."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from lab.waiting import wait_for
from tests.scheduler.generated import generate

BATCH = 70


@pytest.mark.parametrize("first", [0, BATCH, 2 * BATCH])
def test_explain_agrees_with_the_scheduler(control_plane, bench, first):
    cases = {f"seed-{seed}": generate(seed) for seed in range(first, first + BATCH)}
    bench.islands({name: nodes for name, (nodes, *_) in cases.items()})
    for position in range(2):
        claims = {
            name: (earlier[position], []) for name, (_, earlier, *_) in cases.items() if earlier[position:]
        }
        settled = _settle(bench, bench.submit_to_islands(claims, f"-earlier-{position}"))
        for name in (name for name, pod in settled.items() if not pod["spec"].get("nodeName")):
            bench.api.delete(f"{bench.pods}/{name}")

    # No scheduler of that name runs, so these pods wait while they are explained.
    claims = {name: (requests, constraints) for name, (_, _, requests, constraints) in cases.items()}
    bench.submit_to_islands(claims, "", schedulerName="nobody")
    command = [sys.executable, "-m", "pinfold", "explain", "-n", bench.name, "-o", "json"]
    done = subprocess.run(command, env=control_plane.kubectl_env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    told = {story["name"].partition("/")[2]: story for story in json.loads(done.stdout)["items"]}

    settled = _settle(bench, bench.submit_to_islands(claims, "-real"))
    placed = {name: bool(settled[f"{name}-real"]["spec"].get("nodeName")) for name in cases}
    wrong = {
        name: (told[name]["fits"], bench.refusal(f"{name}-real"))
        for name in cases
        if told[name]["fits"] is not placed[name]
    }
    assert not wrong
    assert BATCH / 4 < sum(placed.values()) < BATCH * 3 / 4
    causes = Counter()
    for name in cases:
        story = told[name]
        own = [node for node in story["nodes"] if node["node"].startswith(f"{bench.name}-{name}-")]
        if placed[name]:
            assert settled[f"{name}-real"]["spec"]["nodeName"] in [n["node"] for n in own if n["fits"]]
        else:
            reasons = story["reasons"] + [reason for node in own for reason in node["reasons"]]
            assert reasons, name
            causes.update({reason["cause"] for reason in reasons})
    print(sum(placed.values()), "placed;", dict(causes))
    assert {"capacity", "constraint"} <= set(causes)


def _settle(bench, names):
    def verdicts():
        pods = {p["metadata"]["name"]: p for p in bench.api.get(bench.pods)["items"]}
        chosen = {name: pods[name] for name in names}
        return (
            all(p["spec"].get("nodeName") or p["status"].get("conditions") for p in chosen.values())
            and chosen
        )

    return wait_for("a verdict on every pod", verdicts, timeout=60)
