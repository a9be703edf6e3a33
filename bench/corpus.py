"""Real builds from conda-forge, stripped, with the truth from their symbols. It needs micromamba and LLVM."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from measure import ROOT, output

# Name, platform, the file's pattern, and the two builds.
PAIRS = [
    ("patch", "linux-64", "lib/libsqlite3.so.3.*", "libsqlite=3.50.0=hee588c1_0", "libsqlite=3.50.1=hee588c1_0"),
    ("minor", "linux-64", "lib/libcurl.so.4.8.0", "libcurl=8.13.0=h332b0f4_0", "libcurl=8.14.0=h332b0f4_0"),
    ("compiler", "linux-64", "lib/libxml2.so.2.13.8", "libxml2=2.13.8=h4bc477f_0", "libxml2=2.13.8=h04c0eec_1"),
    ("C++", "linux-64", "lib/libyaml-cpp.so.0.*", "yaml-cpp=0.7.0=h27087fc_2", "yaml-cpp=0.8.0=h3f2d84a_0"),
    ("AArch64", "linux-aarch64", "lib/libsqlite3.so.3.*", "libsqlite=3.51.2=h022381a_0", "libsqlite=3.52.0=h022381a_0"),
    ("PE", "win-64", "Library/bin/libssl-3-x64.dll", "openssl=3.6.1=hf411b9b_1", "openssl=3.6.2=hf411b9b_0"),
    ("Mach-O", "osx-arm64", "lib/libsqlite3.3.*.dylib", "libsqlite=3.52.0=h1b79a29_0", "libsqlite=3.53.0=h1b79a29_0"),
]

Symbols = dict[str, tuple[str, int]]


def package(platform: str, spec: str) -> Path:
    """Downloads and unpacks one package. Installing it would write a prefix into its files."""
    cache = Path(os.environ.get("ONUS_PACKAGES", ROOT / "target/packages")) / platform
    pattern = spec.replace("=", "-")
    if not any(path.is_dir() for path in cache.rglob(pattern)):
        command = ["micromamba", "create", "-y", "-q", "--no-deps", "--download-only", "-c", "conda-forge"]
        environment = os.environ | {"CONDA_PKGS_DIRS": str(cache), "CONDA_OVERRIDE_OSX": "14.0"}
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [*command, "--platform", platform, "-p", f"{folder}/unused", spec], env=environment, check=True
            )
    return next(path for path in cache.rglob(pattern) if path.is_dir())


def from_pdb(library: Path) -> list[tuple[str, str, int]]:
    starts = re.findall(r"VirtualAddress: (0x\w+)", output(["llvm-readobj", "--sections", library]))
    dump = output(["llvm-pdbutil", "dump", "--symbols", "--globals", library.with_suffix(".pdb")])
    found = re.findall(r"S_[GL](PROC|DATA)32 \[[^\]]*\] `([^`]+)`\s.*?addr = (\d+):(\d+)", dump)
    return list(
        {
            (name, "F" if kind == "PROC" else "G", int(starts[int(section) - 1], 16) + int(offset))
            for kind, name, section, offset in found
            if 0 < int(section) <= len(starts)
        }
    )


def symbols(library: Path) -> Symbols:
    """Each name that occurs once: whether it is a function or a global, and its RVA."""
    if library.suffix == ".dll":
        found = from_pdb(library)
    else:
        rows = [line.split() for line in output(["llvm-nm", "--defined-only", "-S", library]).splitlines()]
        sized = (row for row in rows if len(row) == 4 and (int(row[1], 16) or library.suffix == ".dylib"))
        found = [
            (name, "F" if kind in "tT" else "G", int(address, 16))
            for address, _, kind, name in sized
            if kind in "tTdDbBrRsS" or name.startswith("_ZTV")
        ]
    # The value of a thread-local symbol is no address.
    found = [symbol for symbol in found if symbol[2] >= 0x400]
    counts = Counter(name for name, _, _ in found)
    return {
        name: (kind, rva)
        for name, kind, rva in found
        if counts[name] == 1 and ".cold" not in name and (kind == "F" or "." not in name)
    }


def stripped(library: Path, to: str) -> None:
    flags = {".dll": [], ".dylib": ["-x"]}.get(library.suffix, ["--strip-all-gnu"])
    output(["cp", library, to] if library.suffix == ".dll" else ["llvm-strip", *flags, library, "-o", to])


def prepare(platform: str, pattern: str, old: str, new: str) -> dict[str, tuple[str, int, int]]:
    """Writes the files `old` and `new`. Returns each name of both, with its kind and its two RVAs."""
    libraries = [
        next(path for path in package(platform, spec).glob(pattern) if not path.is_symlink()) for spec in (old, new)
    ]
    for library, name in zip(libraries, ("old", "new"), strict=True):
        stripped(library, name)
    before, after = (symbols(library) for library in libraries)
    return {name: (kind, rva, after[name][1]) for name, (kind, rva) in before.items() if name in after}
