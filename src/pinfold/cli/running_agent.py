"""Finds the agent among the processes, and the settings that it was started with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from pinfold.cli.dracpu import go_flags, is_their_program, translate
from pinfold.model.errors import InputError

# Before the program may stand an interpreter and its options, as in `python -I -m pinfold`.
_LATEST_PROGRAM_POSITION = 4


@dataclass(frozen=True, slots=True)
class RunningAgent:
    process: Path  # Its directory under /proc.
    flags: Mapping[str, str]

    def sees(self, path: str) -> str:
        """Where to find what the agent calls `path`, from outside its mounts too. Empty stays empty."""
        return path and f"{self.process}/{'root' if path.startswith('/') else 'cwd/'}{path}"


def find_agent(proc: Path) -> RunningAgent | None:
    """The one with the lowest process id."""
    processes = (entry for entry in proc.glob("[0-9]*") if entry.name.isdecimal())
    for process in sorted(processes, key=lambda entry: int(entry.name)):
        try:
            command_line = (process / "cmdline").read_bytes().decode(errors="replace")
            flags = _agent_flags(command_line.removesuffix("\0").split("\0"))
        except (OSError, InputError):
            continue  # It has ended, or is no agent that could have started.
        if flags is not None:
            return RunningAgent(process, flags)
    return None


def _agent_flags(words: Sequence[str]) -> dict[str, str] | None:
    interpreted = PurePath(words[0]).name.startswith("python")
    for position, word in enumerate(words[: _LATEST_PROGRAM_POSITION if interpreted else 1]):
        if is_their_program(word) or PurePath(word).name == "pinfold":
            arguments = translate(words[position if is_their_program(word) else position + 1 :])
            return go_flags(arguments[1:]) if arguments[:1] == ["agent"] else None
    return None
