"""Code for other systems: sweeps beside ELF, qemu and unicorn; real libraries against their Linux builds."""

import importlib
import json
import os
import shutil
import time
from pathlib import Path

from behaviour import PLAIN_LOOP
from corpus import package
from measure import ONUS, ROOT, cost, output, paired, report

NATIVE_INPUTS, EMULATED_INPUTS = 2**32, 2**30
MACHO = "-flavor darwin -platform_version macos 11.0 11.0 -dylib -undefined dynamic_lookup"
AARCH64 = ["clang", "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-O2"]
VERDICTS = (0, 2, 10)

# For each platform, the package of zlib and its file, and the same of SQLite.
BUILDS = {
    "linux-64": ("hb9d3cd8_2", "lib/libz.so.1.3.1", "h0c1763c_0", "lib/libsqlite3.so.3.52.0"),
    "win-64": ("h2466b09_2", "Library/bin/zlib.dll", "hf5d6505_0", "Library/bin/sqlite3.dll"),
    "osx-arm64": ("h8359307_2", "lib/libz.1.3.1.dylib", "h1b79a29_0", "lib/libsqlite3.3.52.0.dylib"),
    "linux-aarch64": ("h86ecc28_2", "lib/libz.so.1.3.1", "h022381a_0", "lib/libsqlite3.so.3.52.0"),
}


def subject_for(inputs: int) -> tuple[str, str]:
    """The function that can take so many inputs, and its type."""
    return ("div10", "uint32_t") if inputs <= 2**32 else ("wide", "uint64_t")


def sweep_seconds(target: str, inputs: int, run: int) -> float:
    function, c_type = subject_for(inputs)
    Path("claims.toml").write_text(
        f"target = '{target}'\n[[claim]]\nid = 'c'\ntext = 'c'\nfunction = '{function}'\nexpect = 'n / 10'\n"
        f"prototype = '{c_type} f({c_type} n)'\nover.n = '0..={inputs - 1}'"
    )
    return cost([ONUS, "check", "claims.toml", "--run", "--budget", "3600", "--ledger", f"{target}.{run}"]).seconds


def build_subjects() -> None:
    Path("subject.c").write_text(
        "unsigned div10(unsigned n) { return n / 10; }\n"
        "unsigned long long wide(unsigned long long n) { return n / 10; }\n"
    )
    output(["clang", "-O2", "-shared", "-fPIC", "subject.c", "-o", "elf"])
    output(["clang", "--target=x86_64-pc-windows-msvc", "-O2", "-c", "subject.c", "-o", "pe.o"])
    output(["lld-link", "/dll", "/noentry", "/export:div10", "/export:wide", "pe.o", "/out:pe"])
    for name, processor in [("macho", "x86_64"), ("macho-arm64", "arm64")]:
        flags = [f"--target={processor}-apple-macos11", "-O2", "-fomit-frame-pointer"]
        output(["clang", *flags, "-c", "subject.c", "-o", "macho.o"])
        output(["lld", *MACHO.split(), "-arch", processor, "macho.o", "-o", name])
    output([*AARCH64, "-shared", "-fPIC", "subject.c", "-o", "subject.so"])


def native_sweep(target: str, name: str, inputs: int = NATIVE_INPUTS, runs: int = 3) -> None:
    ours, elf = paired(
        runs,
        lambda run: sweep_seconds(target, inputs, run),
        lambda run: sweep_seconds("elf", inputs, hash((target, run))),
    )
    measured = f"{elf / ours:.2f} of the same in ELF ({inputs / ours / 1e6:.0f} million/s)"
    report(f"Sweep of {inputs:,} inputs of x86-64 code in {name}", measured, "0.9 or more", elf / ours >= 0.9)


def emulated_sweep(target: str, name: str, inputs: int = EMULATED_INPUTS, runs: int = 3) -> float:
    function, c_type = subject_for(inputs)
    loop = PLAIN_LOOP.replace("TYPE", c_type).replace("MODEL", "n / 10").replace("INPUTS", str(inputs))
    Path("loop.c").write_text(loop)
    output([*AARCH64, "loop.c", "-o", "loop"])
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./loop", function, str(len(os.sched_getaffinity(0)))]
    ours, plain = paired(runs, lambda run: sweep_seconds(target, inputs, run), lambda _: cost(command).seconds)
    measured = f"{plain / ours:.2f} of a plain C loop under qemu ({inputs / ours / 1e6:.0f} million/s)"
    report(f"Sweep of {inputs:,} inputs of {name}", measured, "0.7 or more", plain / ours >= 0.7)
    return inputs / ours


def unicorn_rate() -> float:
    """Calls of the same AArch64 function in a second."""
    unicorn = importlib.import_module("unicorn")
    listing = json.loads(output([ONUS, "inspect", "subject.so", "disasm", "div10", "--json"]))["result"]
    code = bytes.fromhex("".join(line["bytes"] for line in listing))
    start, end, calls, x0 = 0x1000, 0x1000 + len(code) - 4, 100_000, unicorn.arm64_const.UC_ARM64_REG_X0
    machine = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    machine.mem_map(start, 0x1000)
    machine.mem_write(start, code)
    started = time.perf_counter()
    for n in range(calls):
        machine.reg_write(x0, n)
        machine.emu_start(start, end)
        if machine.reg_read(x0) != n // 10:
            raise SystemExit("unicorn did not run the function")
    return calls / (time.perf_counter() - started)


def sweeps() -> None:
    build_subjects()
    native_sweep("pe", "PE")
    native_sweep("macho", "Mach-O")
    emulated_sweep("macho-arm64", "arm64 code in Mach-O")
    rate, theirs = emulated_sweep("subject.so", "AArch64 code in ELF"), unicorn_rate()
    report("The same beside unicorn from Python, one core", f"{rate / theirs:.0f} times its {theirs:,.0f} a second")
    native_sweep("pe", "PE", 10 * NATIVE_INPUTS, runs=1)
    emulated_sweep("subject.so", "AArch64 code in ELF", 10 * EMULATED_INPUTS, runs=1)


def libraries() -> None:
    for platform, (zlib_build, zlib_file, sqlite_build, sqlite_file) in BUILDS.items():
        sqlite = package(platform, f"libsqlite=3.52.0={sqlite_build}")
        shutil.copy(package(platform, f"libzlib=1.3.1={zlib_build}") / zlib_file, f"zlib.{platform}")
        shutil.copy(sqlite / sqlite_file, f"sqlite.{platform}")
        if platform == "linux-64":
            shutil.copy(sqlite / "include/sqlite3.h", ".")
            continue
        claims = []
        for library in ("zlib", "sqlite"):
            written = (ROOT / f"bench/foreign-{library}.toml").read_text()
            Path("claims.toml").write_text(f"target = '{library}.{platform}'\n{written}")
            checked = output([ONUS, "check", "claims.toml", "--run", "--budget", "2", "--json"], VERDICTS)
            claims += json.loads(checked)["claims"]
        equal = sum(claim["status"] == "pass" or claim["tested"] for claim in claims)
        differing = [claim["id"] for claim in claims if claim["status"] == "fail"]
        others = [claim["id"] for claim in claims if claim["status"] not in ("pass", "fail") and not claim["tested"]]
        measured = f"of {len(claims)}, {equal} equal Linux's; differ: {differing}; not evaluable: {others}"
        report(f"zlib and SQLite for {platform}", measured, "90% evaluable", len(others) <= 0.1 * len(claims))
