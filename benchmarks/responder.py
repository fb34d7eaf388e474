"""A latency-sensitive program: a request falls due every 2 ms, and each is a fixed piece of work.

It prints how long each took from the moment that it was due, in seconds, so that a backlog counts too.
It polls, as packet processing does: on a virtual machine, a sleeper would time the hypervisor's wake-ups.
"""

import hashlib
import json
import sys
import time

PERIOD_SECONDS = 0.002
_WORK = bytes(256 * 1024)


def serve(requests: int) -> list[float]:
    start, latencies = time.perf_counter(), []
    for number in range(1, requests + 1):
        due = start + number * PERIOD_SECONDS
        while time.perf_counter() < due:
            pass
        hashlib.blake2b(_WORK).digest()
        latencies.append(round(time.perf_counter() - due, 6))
    return latencies


if __name__ == "__main__":
    time.sleep(3)  # The kubelet is still busy with this pod.
    print(json.dumps(serve(int(sys.argv[1]))))
