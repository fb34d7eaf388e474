"""Progress lines, on stderr so that stdout holds only results."""

import sys
import time

_START = time.monotonic()


def say(message: str) -> None:
    print(f"[{time.monotonic() - _START:5.1f}s] {message}", file=sys.stderr, flush=True)
