"""A copy of Debian's kernel in which CPUID gives answers of our choosing.

That kernel is built for paravirtualisation, so it detects the CPU's features through one small function.
The copy has that function call a routine of ours in place of the instruction.
"""

import hashlib
import shutil
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

from lab.errors import CommandError, LabError
from lab.programs.cache import cache_root, cached
from lab.progress import say
from lab.vm.rdt import Answer

_LOADS = bytes.fromhex("41 8b 00  8b 0a")  # mov eax, [r8]; mov ecx, [rdx]
_CPUID = bytes.fromhex("0f a2")
_STORE = bytes.fromhex("41 89 00")  # mov [r8], eax
# The function leaves r10 and r11 unused, and its callers do not count on them.
_KEEP_QUESTION = bytes.fromhex("41 89 c2  41 89 cb")  # mov r10d, eax; mov r11d, ecx
_COMPARE_LEAF, _COMPARE_SUBLEAF = bytes.fromhex("41 81 fa"), bytes.fromhex("41 81 fb")
_CALL, _JUMP_UNLESS_EQUAL, _NOTHING, _RETURN = b"\xe8", b"\x75", b"\x90", b"\xc3"
# The linker aligns parts of the code with long runs of breakpoints, which nothing reaches.
_PADDING, _MARGIN = b"\xcc" * 4096, 1024
# Debian 13's and Debian 12's, by the first bytes: the program and its package.
_UNPACKERS = {b"\x28\xb5\x2f\xfd": ("zstd", "zstd"), b"\x02\x21\x4c\x18": ("lz4", "lz4-c")}


def patched_kernel(vmlinuz: Path, answers: Sequence[Answer]) -> Path:
    """An ELF file that QEMU boots as it would `vmlinuz`. Made on first use."""
    code = routine(answers)

    def fill(folder: Path) -> None:
        say("Patching RDT into a copy of the virtual node's kernel")
        (folder / "vmlinux").write_bytes(patch(unpack(vmlinuz.read_bytes()), code))

    digest = hashlib.sha256(vmlinuz.read_bytes() + code).hexdigest()[:12]
    return cached(f"kernel-rdt-{digest}", fill) / "vmlinux"


def routine(answers: Sequence[Answer]) -> bytes:
    """Machine code that does what it replaces, and then corrects the registers. It holds no address."""
    code = _LOADS + _KEEP_QUESTION + _CPUID
    for answer in answers:
        block = b""
        # In the order in which instructions number them.
        for register, value in enumerate((answer.eax, answer.ecx, answer.edx, answer.ebx)):
            or_it, set_it = (0x81, 0xC8 + register), (0xB8 + register,)
            block += bytes(or_it if answer.adds else set_it) + struct.pack("<I", value)
        if answer.subleaf is not None:
            block = _only_if(_COMPARE_SUBLEAF, answer.subleaf, block)
        code += _only_if(_COMPARE_LEAF, answer.leaf, block)
    return code + _RETURN


def _only_if(compare: bytes, value: int, block: bytes) -> bytes:
    return compare + struct.pack("<I", value) + _JUMP_UNLESS_EQUAL + struct.pack("b", len(block)) + block


def patch(elf: bytes, code: bytes) -> bytes:
    start, end = _text(elf)
    replaced = _LOADS + _CPUID
    # Another compiler must give an error here, and not a kernel without resctrl.
    if (count := elf.count(replaced + _STORE, start, end)) != 1:
        raise LabError(
            f"The guest's kernel has the expected code of native_cpuid {count} times, not once. "
            f"Disassemble that function, and adapt {__name__}."
        )
    site, padding = elf.find(replaced + _STORE, start, end), elf.find(_PADDING, start, end)
    if padding < 0 or len(code) > len(_PADDING) - 2 * _MARGIN:
        raise LabError(f"The guest's kernel has no room for {len(code)} bytes of code. Adapt {__name__}.")
    room = padding + _MARGIN
    call = _CALL + struct.pack("<i", room - (site + 5))  # counted from the end of its own five bytes
    patched = bytearray(elf)
    patched[room : room + len(code)] = code
    patched[site : site + len(replaced)] = call.ljust(len(replaced), _NOTHING)
    return bytes(patched)


def _text(elf: bytes) -> tuple[int, int]:
    """Where the code lies in the file. It is the first section after the empty one."""
    (table,), (entry_size,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3A)
    offset, size = struct.unpack_from("<QQ", elf, table + entry_size + 0x18)
    return offset, offset + size


def unpack(vmlinuz: bytes) -> bytes:
    """The ELF file inside, by the header of the x86 boot protocol."""
    if vmlinuz[0x202:0x206] != b"HdrS":
        raise LabError("The guest's kernel is not an x86 bzImage, so it cannot be given RDT.")
    offset, length = struct.unpack_from("<II", vmlinuz, 0x248)
    start = (vmlinuz[0x1F1] + 1) * 512 + offset
    payload = vmlinuz[start : start + length - 4]  # the unpacked size follows the stream
    if payload[:4] not in _UNPACKERS:
        raise LabError(f"The guest's kernel is packed with neither zstd nor lz4. Adapt {__name__}.")
    argv = [_program(*_UNPACKERS[payload[:4]]), "--decompress", "--stdout"]
    done = subprocess.run(argv, input=payload, capture_output=True)
    if done.returncode != 0:
        raise CommandError(argv, done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout


def _program(name: str, package: str) -> str:
    """This machine's, else conda-forge's."""

    def fill(folder: Path) -> None:
        # Loading rattler is slow, and a warm cache does not need it.
        from lab.programs import conda

        conda.install([package], folder, final=cache_root() / package)

    return shutil.which(name) or str(cached(package, fill) / "bin" / name)
