"""What the patcher does with a kernel that it does not know. `tests/rdt/` boots those that it knows."""

import struct

import pytest

from lab.errors import LabError
from lab.vm.cpuid_patch import patch, routine, unpack
from lab.vm.rdt import PROFILES

SITE = bytes.fromhex("41 8b 00 8b 0a 0f a2 41 89 00")
PADDING = b"\xcc" * 4096


def elf_with(text):
    """A header, the empty section's entry, the entry of `text`, and `text`."""
    head = bytearray(3 * 64)
    struct.pack_into("<Q", head, 0x28, 64)
    struct.pack_into("<H", head, 0x3A, 64)
    struct.pack_into("<QQ", head, 128 + 0x18, len(head), len(text))
    return bytes(head) + text


@pytest.mark.parametrize("text", [SITE + PADDING, PADDING + SITE], ids=["forwards", "backwards"])
@pytest.mark.parametrize("profile", PROFILES)
def test_the_site_calls_the_routine(profile, text):
    elf, code = elf_with(text), routine(PROFILES[profile].answers)
    patched, site = patch(elf, code), elf.index(SITE)
    opcode, distance = struct.unpack_from("<Bi", patched, site)
    assert (opcode, patched.index(code), len(patched)) == (0xE8, site + 5 + distance, len(elf))


@pytest.mark.parametrize(
    ("text", "cause"), [(PADDING, "0 times"), (2 * SITE + PADDING, "2 times"), (SITE, "no room")]
)
def test_other_code_is_an_error(text, cause):
    with pytest.raises(LabError, match=cause):
        patch(elf_with(text) + SITE + PADDING, routine(()))


def test_another_packing_is_an_error():
    with pytest.raises(LabError, match="not an x86 bzImage"):
        unpack(bytes(4096))
    with pytest.raises(LabError, match="neither zstd nor lz4"):
        unpack((bytes(0x202) + b"HdrS").ljust(4096, b"\0"))
