"""Exports a whole library as C: decompilers.py ghidra|angr LIBRARY RVA... It runs in that decompiler's own Python."""

import functools
import importlib
import re
import signal
import struct
import sys
from pathlib import Path

GHIDRA_BASE = 0x100000
# flatline wraps Ghidra's decompiler without its names for types, and counts their widths in bytes.
GHIDRA_NAMES = {
    "int1": "char",
    "int2": "short",
    "int4": "int",
    "int8": "long",
    "uint1": "byte",
    "uint2": "ushort",
    "uint4": "uint",
    "uint8": "ulong",
    "float4": "float",
    "float8": "double",
}


def loaded(library: Path) -> bytes:
    """The segments of an ELF file, each at its address."""
    file, image = library.read_bytes(), bytearray()
    (headers,), (size, count) = struct.unpack_from("<Q", file, 32), struct.unpack_from("<HH", file, 54)
    for index in range(count):
        kind, _, offset, address, _, stored, length = struct.unpack_from("<IIQQQQQ", file, headers + index * size)
        if kind == 1:
            image.extend(bytes(max(0, address + length - len(image))))
            image[address : address + stored] = file[offset : offset + stored]
    return bytes(image)


def as_ghidra_spells(code: str) -> str:
    code = re.sub(r"\b(u?int|float)[1248]\b", lambda name: GHIDRA_NAMES.get(name[0], name[0]), code)
    code = re.sub(r"\bxunknown(\d+)\b", r"undefined\1", code)
    return re.sub(r"\bfunc_(?:0x)?([0-9a-f]+)\b", lambda name: f"FUN_{int(name[1], 16):08x}", code)


def ghidra(library: Path, functions: list[int]) -> None:
    flatline, image = importlib.import_module("flatline"), loaded(library)
    with flatline.DecompilerSession() as session:
        for rva in functions:
            request = flatline.DecompileRequest(image, GHIDRA_BASE, GHIDRA_BASE + rva, "x86:LE:64:default", "gcc")
            print(as_ghidra_spells(session.decompile_function(request).c_code or ""))


def give_up(_number: int, _frame: object) -> None:
    raise TimeoutError


def angr(library: str) -> None:
    """angr never finishes one function of expat, so each function gets a minute."""
    decompiler = importlib.import_module("angr.analyses.decompiler").Decompiler
    start = decompiler.__init__

    def timed(*arguments: object, **options: object) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, 60, 1)
        try:
            start(*arguments, **options)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    decompiler.__init__ = functools.wraps(start)(timed)
    signal.signal(signal.SIGVTALRM, give_up)
    sys.argv = ["angr", "decompile", "--catch-exceptions", library]
    importlib.import_module("angr.__main__").main()


def main() -> None:
    tool, library, *addresses = sys.argv[1:]
    if tool == "ghidra":
        ghidra(Path(library), [int(address, 16) for address in addresses])
    else:
        angr(library)


if __name__ == "__main__":
    main()
