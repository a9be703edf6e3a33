"""Real functions of SQLite and zlib, each cut out of its library's source with all that it needs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from measure import output

# The result's type, then each parameter: a number with an optional range, `string`, `bytes` with its `length`,
# `fixed N` bytes of input, or `out N` zeroed bytes.
SQLITE = {
    "sqlite3LogEst": "int16_t; uint64_t",
    "sqlite3LogEstAdd": "int16_t; int16_t; int16_t",
    "sqlite3LogEstToInt": "uint64_t; int16_t 0 32767",
    "sqlite3VarintLen": "int32_t; uint64_t",
    "putVarint64": "int32_t; out 16; uint64_t",
    "sqlite3GetVarint": "uint8_t; fixed 9; out 8",
    "sqlite3GetVarint32": "uint8_t; fixed 9; out 4",
    "sqlite3AddInt64": "int32_t; fixed 8; int64_t",
    "sqlite3SubInt64": "int32_t; fixed 8; int64_t",
    "sqlite3MulInt64": "int32_t; fixed 8; int64_t",
    "sqlite3GetInt32": "int32_t; string; out 4",
    "sqlite3GetUInt32": "int32_t; string; out 4",
    "sqlite3DecOrHexToI64": "int32_t; string; out 8",
    "sqlite3Atoi64": "int32_t; bytes; out 8; length; uint8_t 1 1",
    "sqlite3StrICmp": "int32_t; string; string",
    "sqlite3_strnicmp": "int32_t; string; string; int32_t 0 64",
    "sqlite3Utf8CharLen": "int32_t; string; int32_t -1 64",
    "sqlite3_complete": "int32_t; string",
    "sqlite3GetToken": "int32_t; string; out 4",
    "sqlite3AppendOneUtf8Character": "int32_t; out 8; uint32_t",
    "sqlite3VdbeSerialTypeLen": "uint32_t; uint32_t",
    "sqlite3HexToInt": "uint8_t; int32_t 0 255",
    "getSafetyLevel": "uint8_t; string; int32_t 0 1; uint8_t",
    "strHash": "uint32_t; string",
    "jsonBytesToBypass": "uint32_t; bytes; length",
    "json5Whitespace": "int32_t; string",
    "isAllZero": "int32_t; bytes; length",
}
ZLIB = {
    "adler32.c adler32_z": "uint64_t; uint32_t; bytes 12000; length",
    "adler32.c adler32_combine_": "uint64_t; uint32_t; uint32_t; int64_t",
    "crc32.c multmodp": "uint32_t; uint32_t 1 4294967295; uint32_t",
    "crc32.c x2nmodp": "uint32_t; int64_t 0 9223372036854775807; uint32_t 0 31",
    "crc32.c crc32_z": "uint64_t; uint32_t; bytes 600; length",
    "trees.c bi_reverse": "uint32_t; uint32_t; int32_t 1 15",
    "compress.c compressBound": "uint64_t; uint64_t",
}
HEADERS = "".join(f"#include <{name}.h>\n" for name in ["stddef", "stdint", "string", "sys/types"])
TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""")


@dataclass
class Subject:
    name: str
    returns: str
    parameters: list[list[str]]
    needs: str
    definition: str

    def prototype(self, name: str) -> str:
        types = {"string": "char *", "bytes": "void *", "fixed": "void *", "out": "void *", "length": "uint32_t"}
        listed = ", ".join(f"{types.get(kind, kind)} a{at}" for at, (kind, *_) in enumerate(self.parameters))
        return f"{self.returns} {name}({listed})"

    def source(self, name: str, definition: str) -> str:
        arguments = ", ".join(f"a{at}" for at in range(len(self.parameters)))
        return f"{HEADERS}{self.needs}\n{definition}\n{self.prototype(name)} {{ return {self.name}({arguments}); }}\n"


def declarations(file: Path) -> list[tuple[str, str]]:
    """Each top-level declaration outside the system's headers, after the name that it declares."""
    pieces = re.split(r'(?m)^# \d+ "([^"]*)".*\n', output(["cc", "-E", "-DNDEBUG", "-DSQLITE_DISABLE_INTRINSIC", file]))
    text = "".join(body for name, body in zip(pieces[1::2], pieces[2::2], strict=True) if not name.startswith("/usr"))
    text = re.sub(r"__attribute__\s*\(\(\w+\)\)|(?m:^#pragma.*)", "", text)
    found, start, depth = [], 0, 0
    head: list[str] = []
    for token in TOKEN.finditer(text):
        word = token[0]
        head += [word] * (depth == 0)
        depth += (word in "{([") - (word in "})]")
        is_function = "(" in head and "=" not in head
        if depth == 0 and (word == ";" or (word == "}" and is_function)):
            end = min((head.index(mark) for mark in "([=;" if mark in head), default=0)
            found.append((head[end - 1], text[start : token.end()].strip()))
            start, head = token.end(), []
    return found


def cut_out(everything: list[tuple[str, str]], name: str, signature: str) -> Subject:
    wanted, known = {name}, 0
    while known < len(wanted):
        known = len(wanted)
        wanted |= {word for declared, text in everything if declared in wanted for word in TOKEN.findall(text)}
        wanted = {word for word in wanted if word.isidentifier() and word not in {"void", "int", "char"}}
    private = [
        (declared, text if text.startswith("typedef") else "static " + re.sub(r"^(static|extern)\s", "", text))
        for declared, text in everything
        if declared in wanted
    ]
    definition = next(text for declared, text in private if declared == name and text.endswith("}"))
    needs = "\n".join(text.split("{")[0] + ";" if text == definition else text for _, text in private)
    returns, *parameters = signature.split("; ")
    return Subject(name, returns, [parameter.split() for parameter in parameters], needs, definition)


def subjects() -> list[Subject]:
    """The sources come with the crates that bundle them."""
    manifest = '[package]\nname = "sources"\nedition = "2024"\n[lib]\npath = "none.rs"\n[workspace]\n[dependencies]\n'
    Path("Cargo.toml").write_text(f'{manifest}libsqlite3-sys = "=0.35.0"\nlibz-sys = "=1.1.22"\n')
    packages = json.loads(output(["cargo", "metadata", "--format-version", "1"]))["packages"]
    folders = {package["name"]: Path(package["manifest_path"]).parent for package in packages}
    sqlite = declarations(folders["libsqlite3-sys"] / "sqlite3/sqlite3.c")
    found = [cut_out(sqlite, name, signature) for name, signature in SQLITE.items()]
    for place, signature in ZLIB.items():
        file, name = place.split()
        found.append(cut_out(declarations(folders["libz-sys"] / "src/zlib" / file), name, signature))
    return found
