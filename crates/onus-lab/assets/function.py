"""Calls a function of a shared library once: function.py LIBRARY RVA RETURN-TYPE [PARAMETER-TYPE...]

The arguments are one line of JSON on standard input. Each buffer ends at a guard page.
"""

import ctypes
import hashlib
import json
import math
import mmap
import os
import re
import sys
from pathlib import Path
from typing import Any

LIBC = ctypes.CDLL(None)
INLINE_BYTES = 4096
RTLD_DI_LINKMAP = 2


class Buffer:
    def __init__(self, before: bytes) -> None:
        self.before = before
        guard = (len(before) // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        self.pages = mmap.mmap(-1, guard + mmap.PAGESIZE)
        self.pages[guard - len(before) : guard] = before
        end = ctypes.addressof(ctypes.c_char.from_buffer(self.pages)) + guard
        LIBC.mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0)
        self.address = end - len(before)

    def now(self) -> bytes:
        return ctypes.string_at(self.address, len(self.before))


def c_type(name: str) -> type[Any] | None:
    if name.endswith("*"):
        return ctypes.c_void_p
    return None if name == "void" else getattr(ctypes, "c_" + name.removesuffix("_t").replace("_Bool", "uint8"))


def integer(word: str) -> int:
    if word in ("true", "false"):
        return int(word == "true")
    if re.fullmatch("'.'", word):
        return ord(word[1])
    digits = word.lower().replace("_", "").replace("'", "").rstrip("ul")
    return int(digits, 0 if re.search("0[xob]", digits) else 10)


def argument(type_name: str, word: str) -> Buffer | float | None:
    if type_name in ("float", "double"):
        return float(integer(word) if "0x" in word.lower() else word)
    if not type_name.endswith("*"):
        return integer(word)
    if word.lower() == "null" or (word == "0" and "char" not in type_name):
        return None
    match word.split(":", 1):
        case ["hex", digits]:
            return Buffer(bytes.fromhex(digits))
        case ["out", size]:
            return Buffer(bytes(integer(size)))
        case ["file", path]:
            return Buffer(Path(path).read_bytes())
    return Buffer(word.removeprefix("str:").encode() + b"\0")


def content(data: bytes) -> dict[str, object]:
    if len(data) > INLINE_BYTES:
        return {"blob_sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"hex": data.hex()}


def shortest(number: float, is_single: bool) -> str:
    if is_single and math.isfinite(number):
        rounded = (float(f"{number:.{digits}g}") for digits in range(1, 10))
        number = next(near for near in rounded if ctypes.c_float(near).value == number)
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(number)).replace("nan", "NaN")


def base_of(address: int) -> int:
    """Where the file that holds this address is loaded, or 0."""
    info = (ctypes.c_size_t * 4)()
    return int(info[1]) if LIBC.dladdr(ctypes.c_void_p(address), info) else 0


def pointer(address: int | None, is_text: bool, buffers: dict[int, Buffer], base: int) -> object:
    if not address:
        return "null"
    if is_text and len(text := ctypes.string_at(address)) < INLINE_BYTES:
        return content(text)
    for position, buffer in buffers.items():
        if 0 <= address - buffer.address <= len(buffer.before):
            return f"argument {position} + {address - buffer.address}"
    return f"RVA {address - base:#x}" if base_of(address) == base else "a pointer to other memory"


def main() -> None:
    path, rva, returns, *parameters = sys.argv[1:]
    given = json.loads(sys.stdin.readline())
    words = [
        word if isinstance(word, str) else json.dumps(word) for word in (given if type(given) is list else [given])
    ]
    values = [argument(name, word) for name, word in zip(parameters, words, strict=True)]
    buffers = {position: value for position, value in enumerate(values, 1) if isinstance(value, Buffer)}

    # What the function prints is no part of its result.
    answer = os.dup(1)
    os.dup2(2, 1)
    # Python may have another build of the library loaded, whose symbols must not stand in for this one's.
    library = ctypes.CDLL(path, os.RTLD_DEEPBIND)
    link_map = ctypes.POINTER(ctypes.c_size_t)()
    LIBC.dlinfo(ctypes.c_void_p(library._handle), RTLD_DI_LINKMAP, ctypes.byref(link_map))
    base = base_of(link_map[2])
    signature: Any = ctypes.CFUNCTYPE(c_type(returns), *filter(None, map(c_type, parameters)))
    returned = signature(base + int(rva, 16))(*(one.address if isinstance(one, Buffer) else one for one in values))

    result: dict[str, object] = {"returns": "void" if returns == "void" else str(returned)}
    if returns.endswith("*"):
        result["returns"] = pointer(returned, "char" in returns, buffers, base)
    elif isinstance(returned, float):
        result["returns"] = shortest(returned, returns == "float")
    if changed := {position: content(one.now()) for position, one in buffers.items() if one.now() != one.before}:
        result["buffers"] = changed
    with os.fdopen(answer, "w") as out:
        json.dump(result, out)


main()
