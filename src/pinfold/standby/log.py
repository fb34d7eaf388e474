"""Lines like the agent's, whose logging library would add a third to this process."""

import json
import sys
import time


def log(level: str, event: str, **facts: object) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    print(json.dumps({**facts, "event": event, "level": level, "time": now}), file=sys.stderr, flush=True)
