"""A short run of every target, and of parsers that are known to be faulty."""

import os
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS

CHECKOUT = Path(__file__).parents[2]


def run(*arguments):
    """Gives the words of each line by its first, and all output."""
    command = [sys.executable, "-m", *map(str, arguments)]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    done = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)
    rows = {name: words for name, *words in map(str.split, done.stdout.splitlines())}
    return rows, done.stdout + done.stderr


def test_each_parser_accepts_some_inputs_refuses_others_and_does_nothing_else(tmp_path):
    rows, output = run("tests.fuzz", "--quick", "--seed=0", f"--failures={tmp_path}")
    for name in TARGETS:
        verdict, accepted, _, refused, *_ = rows.get(name) or ["absent"] * 4
        assert verdict == "ok", output
        assert min(int(accepted), int(refused)) > 0, output


def test_planted_faults_are_found_and_their_inputs_saved(tmp_path):
    rows, output = run("tests.fuzz.planted", tmp_path)
    assert {name: words[0] for name, words in rows.items()} == {
        "sound": "ok",
        "crashes": "crash",
        "spins": "hang",
        "blocks": "hang",
        "swells": "memory",
        "misprints": "crash",
    }, output
    saved = {path.name.partition(".")[0]: int(path.read_bytes()) for path in tmp_path.iterdir()}
    assert saved["crashes"] == 0
    assert min(saved["spins"], saved["swells"]) > 1 << 31
