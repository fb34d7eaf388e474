"""Each stated limit: an input at it is read, and one beyond it is refused before the work begins."""

import itertools
import json
import os
import struct
from pathlib import Path
from unittest.mock import Mock

import pytest

from pinfold.config import config_file, document
from pinfold.config.problems import FileError
from pinfold.host.files import MAX_RECORD_BYTES, Files
from pinfold.host.grant_files import GrantFiles
from pinfold.host.records import MAX_SHARES
from pinfold.model import cpuset, quantity
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import REPORT_ANNOTATION
from pinfold.model.errors import ClaimError, InputError
from pinfold.model.layout import LEDGER_FOLDER
from pinfold.model.memory import Pool
from pinfold.nri import ttrpc_pb2
from pinfold.nri.connection import MAX_UNSENT
from pinfold.nri.errors import NriError
from pinfold.nri.framing import MAX_RECEIVED_BODY, Decoder
from pinfold.patches.rules.report import read_report
from pinfold.resources.cpu import cdi
from pinfold.resources.cpu.carving import MAX_GROUPS, CarvingFile
from pinfold.resources.cpu.cdi import MAX_DEVICES
from pinfold.resources.cpu.records import CpuRecords, decode_record, encode_record
from pinfold.resources.cpu.rules import parameters
from pinfold.resources.cpu.rules.delivery import MAX_ANNOUNCED, announced_cpus
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.memory.records import MemoryFormat
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryShare
from pinfold.resources.rdt.records import CacheFormat
from pinfold.resources.rdt.rules import rc_conf, schemata
from pinfold.resources.rdt.rules.grant import CacheGrant, Hold
from tests.fuzz.ledger import BOOT, CLAIM, CPU_RECORD
from tests.fuzz.targets import TARGETS
from tests.fuzz.wire import echo, frame, header, serve

GRANT = CpuGrant(CLAIM, (Share(CpuSet.parse("1"), "token"),))


@pytest.fixture
def forbid(monkeypatch):
    """Any use of what does the work is then a TypeError or an AttributeError."""
    return lambda owner, name: monkeypatch.setattr(owner, name, None)


def test_a_frame_is_refused_by_its_header():
    most = MAX_RECEIVED_BODY + len(header(0))
    [message] = Decoder().feed(frame(1, header(MAX_RECEIVED_BODY) + bytes(MAX_RECEIVED_BODY)))
    assert len(message.body) == MAX_RECEIVED_BODY
    for length in (most + 1, (1 << 32) - 1):
        with pytest.raises(NriError, match=f"the limit is {most}"):
            Decoder().feed(struct.pack(">II", 1, length))


@pytest.mark.parametrize("length", [MAX_RECEIVED_BODY + 1, (1 << 32) - 1])
async def test_a_long_request_is_refused_by_its_header_and_none_of_it_is_kept(length):
    [reply], _ = await serve(frame(1, header(length)), None)
    assert f"limit of {MAX_RECEIVED_BODY}" in ttrpc_pb2.Response.FromString(reply.body).status.message
    decoder = Decoder()
    decoder.feed(frame(1, header(length) + bytes(1000)))
    assert (decoder._buffer, decoder._channels[1]._buffer) == (b"", b"")


async def test_a_runtime_that_reads_no_replies_is_left():
    replies, _ = await serve(frame(1, header(0)), echo, unsent=MAX_UNSENT)
    assert len(replies) == 1
    replies, end = await serve(frame(1, header(0)), echo, unsent=MAX_UNSENT + 1)
    assert replies == []
    assert f"over {MAX_UNSENT} bytes" in str(end)


def test_cpu_lists(forbid):
    longest = ",".join(map(str, range(8192))).ljust(cpuset.MAX_LIST_LENGTH)
    assert str(CpuSet.parse(longest)) == "0-8191"
    assert len(CpuSet.parse("0-65535")) == 65536
    with pytest.raises(InputError, match="ids end at 65535"):
        CpuSet.parse("0-65536")
    forbid(cpuset, "_RANGE")
    with pytest.raises(InputError, match="the limit is 65536"):
        CpuSet.parse(longest + " ")


def test_a_containers_announcements_are_read_only_up_to_a_limit():
    assert len(announced_cpus({f"DRA_CPUSET_{n}": "65535" for n in range(10_000)})) == MAX_ANNOUNCED
    half = "1".ljust(cpuset.MAX_LIST_LENGTH // 2)
    assert list(announced_cpus({f"DRA_CPUSET_{n}": half for n in range(3)})) == ["0", "1"]


def test_quantities(forbid):
    longest = f"+{'9' * 40}.{'9' * 40}e+99"
    assert len(longest) == quantity.MAX_QUANTITY_LENGTH
    assert quantity.parse_quantity(longest) == (10**80 - 1) * 10**59
    forbid(quantity, "Fraction")
    for text in ("9" * 41, "." + "9" * 41, "1e100", "1e-999999999", "9" * 100_000):
        with pytest.raises(InputError, match="at most 40 digits on each side of the point, and 2 in the exp"):
            quantity.parse_quantity(text)


def test_schemata(forbid):
    longest = "L3:0=f".ljust(schemata.MAX_SCHEMATA_LENGTH)
    assert schemata.parse_schemata(longest).line("L3") == {0: 15}
    forbid(schemata, "_parse_entry")
    with pytest.raises(InputError, match="at most 65536"):
        schemata.parse_schemata(longest + " ")


def causes(files):
    reading = rc_conf.read_rc_conf({key: text.encode() for key, text in files.items()})
    return " ".join(one.cause for one in reading.problems)


def test_the_keys_of_a_config_map_share_one_size(forbid):
    half = "#" * (document.MAX_BYTES // 2)
    many = dict.fromkeys(map(str, range(rc_conf.MAX_FILES)), "")
    assert causes(many) == ""
    assert causes({"a": half, "b": half}) == ""
    forbid(document, "YAML")
    assert "larger than 1 MiB" in causes({"a": half, "b": half + " "})
    assert "over 256 keys" in causes(many | {"more": ""})


def aliased(nodes):
    """A list that expands to so many values."""
    rows, rest = divmod(nodes - 1, 100)
    return f"[&a [{'x,' * 99}], {'*a,' * (rows - 1)} {'x,' * rest}]"


def nested(depth):
    return f"- &a {'[' * 32}{']' * 32}\n- {'[' * (depth - 33)}*a{']' * (depth - 33)}"


def wordy(characters):
    rows, rest = divmod(characters, 1024)
    return f"[&a {'x' * 1024}, {'*a,' * (rows - 1)} '{'x' * rest}']"


@pytest.mark.parametrize(
    ("build", "limit"),
    [(aliased, document.MAX_NODES), (nested, document.MAX_DEPTH), (wordy, document.MAX_CHARACTERS)],
)
def test_an_alias_counts_as_what_it_stands_for(build, limit):
    assert document.documents(build(limit).encode())
    with pytest.raises(FileError, match=rf"beyond.* {limit}\b"):
        document.documents(build(limit + 1).encode())


def test_the_keys_of_a_config_map_share_one_count():
    half = f"other: {aliased(document.MAX_NODES // 2)}"
    assert causes({"a": half}) == ""
    assert "too many values" in causes({"a": half, "b": half})


def test_an_rc_conf_sets_only_so_many_values():
    line = "MB:" + ";".join(f"{domain}=9" for domain in range(1000))
    groups = "".join(f" g{n}: *a\n" for n in range(rc_conf.MAX_VALUES // 1000 - 1))
    text = f"rdt:\n first: &a {{a: '{line}'}}\n{groups}"
    assert causes({"a": text}) == ""
    assert "over 50000 values" in causes({"a": text + " more: {a: 'not even parsed ='}"})


def test_a_config_file_gets_only_so_much_advice(monkeypatch):
    asked = itertools.count()
    monkeypatch.setattr(config_file, "_advice", lambda _: next(asked))
    with pytest.raises(FileError, match="stops after 100 problems"):
        config_file.read_config(document.documents(b"".join(b"k%d: 1\n" % n for n in range(150))))
    assert next(asked) == config_file.MAX_PROBLEMS


def test_a_record_at_the_limit_is_read(tmp_path):
    (tmp_path / LEDGER_FOLDER).mkdir()
    (tmp_path / CPU_RECORD).write_bytes(encode_record(GRANT, BOOT).ljust(MAX_RECORD_BYTES))
    assert CpuRecords(tmp_path, BOOT, Files()).recover().grants == [GRANT]


def too_large(path):
    path.touch()
    os.truncate(path, MAX_RECORD_BYTES + 1)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{LEDGER_FOLDER}/dra.{driver}_x.json" for driver in ("cpu", "memory", "cache")),
        "dra.k8s.io-cpu_claim-x.json",
        "dra.cpu.json",
    ],
)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (too_large, f"the limit is {MAX_RECORD_BYTES}"),
        (os.mkfifo, "not a plain file"),
        (Path.mkdir, "not a plain file"),
        (lambda path: path.symlink_to(__file__), "not a plain file"),
    ],
    ids=["large", "fifo", "directory", "link"],
)
def test_an_unfit_file_is_not_opened_and_harms_no_other_claim(tmp_path, monkeypatch, name, make, cause):
    def read_bytes(path, read=Path.read_bytes):
        assert path != tmp_path / name
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    (tmp_path / LEDGER_FOLDER).mkdir()
    make(tmp_path / name)
    files = CpuRecords(tmp_path, BOOT, Files())
    files.store(GRANT)
    recovery = files.recover()
    others = [
        GrantFiles(tmp_path, BOOT, form, Files()).recover()[1] for form in (MemoryFormat(), CacheFormat())
    ]
    assert recovery.grants == [GRANT]
    assert cause in " ".join(itertools.chain(recovery.problems, *others))


def test_the_shares_of_a_record(forbid):
    def record(shares):
        return encode_record(CpuGrant(CLAIM, GRANT.shares * shares), BOOT)

    assert len(decode_record(record(MAX_SHARES), BOOT).shares) == MAX_SHARES
    forbid(CpuSet, "parse")
    with pytest.raises(InputError, match=f"<= {MAX_SHARES}"):
        decode_record(record(MAX_SHARES + 1), BOOT)


@pytest.mark.parametrize(
    ("form", "grant"),
    [
        (
            MemoryFormat(),
            lambda n: MemoryGrant(CLAIM, "n", (MemoryShare("r", "d", None, Pool(n, 0), 1, "t"),)),
        ),
        (CacheFormat(), lambda n: CacheGrant(CLAIM, (), (Hold(0, 0, n, ()),))),
    ],
)
def test_a_number_that_becomes_a_shift(form, grant):
    assert form.decode(form.encode(grant(65535), BOOT), BOOT) == grant(65535)
    for number, limit in ((65536, "<= 65535"), (-1, ">= 0")):
        with pytest.raises(InputError, match=limit):
            form.decode(form.encode(grant(number), BOOT), BOOT)


def test_the_devices_of_a_cdi_spec(tmp_path):
    def problems(count):
        spec = {"cdiVersion": "0.5.0", "kind": "k", "devices": [{"name": "other"}] * count}
        (tmp_path / "dra.cpu.json").write_text(json.dumps(spec))
        return " ".join(CpuRecords(tmp_path, BOOT, Files()).recover().problems)

    assert problems(MAX_DEVICES) == ""
    assert f"<= {MAX_DEVICES}" in problems(MAX_DEVICES + 1)


def test_the_combined_spec_is_decoded_once_for_all_its_claims(tmp_path, monkeypatch):
    devices = [{"name": f"claim-{n}", "containerEdits": {"env": [f"DRA_CPUSET_{n}={n}"]}} for n in range(9)]
    (tmp_path / "dra.cpu.json").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": "k", "devices": devices})
    )
    monkeypatch.setattr(cdi, "_devices", Mock(wraps=cdi._devices))
    assert [grant.cpus.lowest for grant in CpuRecords(tmp_path, BOOT, Files()).recover().grants] == list(
        range(9)
    )
    assert cdi._devices.call_count == 1


def test_the_groups_of_a_carving(tmp_path):
    file = CarvingFile(tmp_path, Files())
    for written, read in ((MAX_GROUPS, MAX_GROUPS), (MAX_GROUPS + 1, 0)):
        file.path.write_text(json.dumps({"singles": "", "vacated": "", "groups": ["1"] * written}))
        assert len(file.read().groups) == read


def test_reports():
    def patches(devices, length):
        text = json.dumps({"patches": {"p": {"generation": 1, "devices": devices}}}).ljust(length)
        return list(read_report({"metadata": {"annotations": {REPORT_ANNOTATION: text}}}).patches)

    assert patches(1 << 20, 200_000) == ["p"]
    assert patches(1, 200_001) == patches((1 << 20) + 1, 0) == patches(-1, 0) == []


@pytest.mark.parametrize(("depth", "cause"), [(32, "cannot be"), (33, "beyond 32"), (5000, "beyond 32")])
def test_the_nesting_of_parameters(depth, cause):
    value = b"[" * (depth - 2) + b"]" * (depth - 2)
    with pytest.raises(ClaimError, match=cause):
        TARGETS["cpu-params"].read(b'{"apiVersion": "v1alpha1", "cpuConfig": {"placement": %s}}' % value)


def test_the_keys_beside_a_cpuset(forbid):
    def read(keys):
        unknown = dict.fromkeys(map(str, range(keys - 2)), 1)
        spelt = json.dumps({"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": "1", **unknown}})
        return TARGETS["cpu-params"].read(spelt.encode())

    assert str(read(parameters.MAX_KEYS).cpuset) == "1"
    forbid(parameters, "get_close_matches")
    with pytest.raises(ClaimError, match="the limit is 32"):
        read(parameters.MAX_KEYS + 1)


@pytest.mark.parametrize(
    ("target", "data"),
    [
        (
            "cdi-combined",
            b'{"cdiVersion": "", "kind": "", "other": 1e999, "devices": [{"name": "claim-u"}]}',
        ),
        ("carving", b"[" * 100_000),
        (
            "machine-record",
            b'{"version":1,"bootId":"boot","smtEnabled":true,"cpus":[[-1,0,0,0,0,"standard",0]]}',
        ),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_files_that_once_stopped_the_agents_start(target, data):
    assert not TARGETS[target].accepts(data)
