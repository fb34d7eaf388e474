"""Against a double of irqbalance, for what needs exact timing: it shows a ban only after its next scan."""

import socketserver
import threading

import pytest

from pinfold.model.cpuset import CpuSet
from testing.quiet_host import PaperHost, grant

DB, WEB = grant("db", "6-7", quiet=True), grant("web", "2", quiet=True)


class Daemon(socketserver.UnixStreamServer):
    shown = asked = "1"

    def finish_request(self, request, _):
        words = request.recv(500).decode().split()
        if words == ["setup"]:
            request.sendall(f"SLEEP 10 BANNED {CpuSet.parse(self.shown).mask:08x}".encode())
        elif words[:2] == ["settings", "cpus"]:
            self.asked = words[2].replace("NULL", "")

    def scan(self):
        self.shown = self.asked


@pytest.fixture
def host(tmp_path_factory):
    return PaperHost(tmp_path_factory.mktemp("q"))  # Short, for the socket.


@pytest.fixture
def daemon(host):
    (folder := host.root / "run/irqbalance").mkdir(parents=True)
    with Daemon(str(folder / "irqbalance7.sock"), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scans", range(16))
def test_the_admins_ban_remains_whenever_the_scans_fall(host, daemon, scans):
    steps = [((DB,), "1,6-7"), ((DB, WEB), "1-2,6-7"), ((), "1"), ((WEB,), "1-2")]
    for number, (grants, ban) in enumerate(steps):
        host.round(*grants)
        assert daemon.asked == ban
        if scans >> number & 1:
            daemon.scan()
    for _ in range(2):
        host.round()
        daemon.scan()
    assert daemon.shown == "1"
    assert not list((host.root / "ledger").iterdir())


def test_a_ban_that_another_tool_clears_is_sent_again(host, daemon):
    host.round(DB)
    daemon.shown = daemon.asked = ""
    host.round(DB)
    assert daemon.asked == "6-7"


def test_it_is_left_some_cpu(host, daemon):
    daemon.shown = daemon.asked = "0-5"
    host.round(DB)
    assert daemon.asked == "6-7"


def test_the_socket_of_a_killed_daemon_is_no_failure(host):
    (folder := host.root / "run/irqbalance").mkdir(parents=True)
    Daemon(str(folder / "irqbalance7.sock"), None).server_close()
    assert (host.round(DB)["db"].shortfall, host.review.standing) == ("", [])
