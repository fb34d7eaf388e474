"""One run's chance, trace and verdict."""

import random
import traceback
from collections import Counter
from dataclasses import dataclass

_BOOTED_SECONDS_AGO = 1000


@dataclass(frozen=True)
class Violation:
    promise: int  # Its number in PROMISES.
    text: str

    def __str__(self):
        return f"promise {self.promise} ({PROMISES[self.promise]}): {self.text}"


PROMISES = {
    1: "exclusive means exclusive",
    2: "what is offered can be delivered",
    3: "a crash loses nothing",
    4: "one bad object harms only itself",
    5: "a node's cost is its own",
    6: "only a higher pod preempts, and only if it may",
    7: "disruption budgets hold",
    8: "the room goes to the pod that it was made for",
    9: "nobody is evicted needlessly",
    10: "a hold leaves nothing behind",
    11: "preemption settles",
}


class Story:
    def __init__(self, seed, root, echo=None):
        self.random = random.Random(seed)
        self.now = 0.0
        self.trace = []
        self.echo = echo  # Is given each line of the trace, and of the agent's log.
        self.enabled = frozenset()  # The faults that may fire now.
        self.fired = Counter()
        self.violation = None
        self.is_unchecked = False  # Something has happened since the oracle last looked.
        self._root = f"{root}/"
        self._is_closed = False

    @property
    def uptime(self):
        """What the monotonic clock shows."""
        return _BOOTED_SECONDS_AGO + self.now

    def close(self):
        """What happens while the run is taken apart is no part of it."""
        self._is_closed, self.enabled = True, frozenset()

    def note(self, who, text):
        if self._is_closed:
            return
        self.trace.append(line := f"{self.now:9.4f} {who:8} {text.replace(self._root, '')}")
        self.is_unchecked = True
        if self.echo:
            self.echo(line)

    def fire(self, fault, detail=""):
        self.fired[fault] += 1
        self.note("FAULT", f"{fault} {detail}")

    def strikes(self, fault, chance, detail=""):
        if hit := fault in self.enabled and self.random.random() < chance:
            self.fire(fault, detail)
        return hit

    def fail(self, promise, text):
        """Raises nothing, since the agent might catch it."""
        if self.violation is None and not self._is_closed:
            self.violation = Violation(promise, text.replace(self._root, ""))
            self.note("BROKEN", str(self.violation))

    def show(self, error):
        if self.echo and error:
            self.echo("".join(traceback.format_exception(error)))

    def latency(self):
        """Mostly short, with a tail that lets one message overtake several others."""
        return self.random.random() ** 6 * 0.04 + 0.0002
