"""Runs in the pod: three latency-sensitive programs, one after another. It prints their latencies as JSON.

A request falls due every 2 ms, and is timed from then, so that a backlog counts too. Each client shares its
server's container, so that no column depends on where a client runs.
"""

import hashlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

SECONDS, PERIOD = 3, 0.002
SETTLING_SECONDS = 1.5  # The kubelet is still busy with the last pod.
_WORK = bytes(128 * 1024)
_POSTGRESQL = "/usr/lib/postgresql/17/bin"
_DATABASE = "--host=/data", "--username=bench", "postgres"


def due_times():
    start = time.perf_counter()
    return (start + number * PERIOD for number in range(1, int(SECONDS / PERIOD) + 1))


def poller():
    """It never sleeps, as packet processing does, and so it is also a pod at its quota."""
    schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    latencies, waits = [], []
    on_time = int(os.pread(schedstat, 100, 0).split()[1])
    for due in due_times():
        while time.perf_counter() < due:
            pass
        hashlib.blake2b(_WORK).digest()
        latencies.append(time.perf_counter() - due)
        waited = int(os.pread(schedstat, 100, 0).split()[1])
        waits.append((waited - on_time) / 1e9)  # In the run queue, since it last had no backlog.
        if latencies[-1] < PERIOD:
            on_time = waited
    return latencies, waits


def redis():
    latencies = []
    with socket.socket(socket.AF_UNIX) as line:
        line.connect("/data/redis.sock")
        for number, due in enumerate(due_times(), 1):
            time.sleep(max(due - time.perf_counter(), 0))
            line.sendall(b"INCR requests\r\n")
            answer = line.recv(100)
            latencies.append(time.perf_counter() - due)
            assert answer == b":%d\r\n" % number, answer
    return latencies


def postgresql():
    """Under --rate, pgbench draws the due times at random, and logs microseconds since each."""
    pace = f"--rate={1 / PERIOD}", f"--time={SECONDS}"
    _run("pgbench", "--select-only", "--no-vacuum", *pace, "--log", "--log-prefix=/data/times", *_DATABASE)
    [log] = Path("/data").glob("times.*")
    lines = log.read_text().splitlines()
    log.unlink()
    return [int(line.split()[2]) / 1e6 for line in lines]


def _run(program, *words):
    subprocess.run([f"{_POSTGRESQL}/{program}", *words], check=True, stdout=subprocess.PIPE)


def main():
    if is_new := not Path("/data/base").exists():
        _run("initdb", "--no-sync", "--auth=trust", "--username=bench", "/data/base")
    options = "-c listen_addresses= -c unix_socket_directories=/data -c jit=off -c fsync=off"
    _run("pg_ctl", "start", "--pgdata=/data/base", "--log=/data/log", f"--options={options}")
    if is_new:
        _run("pgbench", "--initialize", "--quiet", *_DATABASE)
    words = "--port", "0", "--unixsocket", "/data/redis.sock", "--save", ""
    server = subprocess.Popen(["/usr/bin/redis-server", *words], stdout=subprocess.DEVNULL)
    print("waiting", flush=True)
    while not (go := Path("/data/go")).exists():
        time.sleep(0.05)
    go.unlink()
    time.sleep(SETTLING_SECONDS)
    polled, waits = poller()
    found = {"Poller": polled, "Redis": redis(), "PostgreSQL": postgresql(), "waits": waits}
    server.terminate()
    _run("pg_ctl", "stop", "--pgdata=/data/base")
    print(json.dumps({name: [round(one, 6) for one in values] for name, values in found.items()}))


if __name__ == "__main__":
    main()
