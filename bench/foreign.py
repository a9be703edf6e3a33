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


def sweep_seconds(target: str, inputs: int, run: int) -> float:
    Path("claims.toml").write_text(
        f"target = '{target}'\n[[claim]]\nid = 'c'\ntext = 'c'\nfunction = 'div10'\nexpect = 'n / 10'\n"
        f"prototype = 'uint32_t f(uint32_t n)'\nover.n = '0..={inputs - 1}'"
    )
    return cost([ONUS, "check", "claims.toml", "--run", "--budget", "3600", "--ledger", f"{target}.{run}"]).seconds


def build_subjects() -> None:
    Path("subject.c").write_text("unsigned div10(unsigned n) { return n / 10; }\n")
    output(["clang", "-O2", "-shared", "-fPIC", "subject.c", "-o", "elf"])
    output(["clang", "--target=x86_64-pc-windows-msvc", "-O2", "-c", "subject.c", "-o", "pe.o"])
    output(["lld-link", "/dll", "/noentry", "/export:div10", "pe.o", "/out:pe"])
    for name, processor in [("macho", "x86_64"), ("macho-arm64", "arm64")]:
        flags = [f"--target={processor}-apple-macos11", "-O2", "-fomit-frame-pointer"]
        output(["clang", *flags, "-c", "subject.c", "-o", "macho.o"])
        output(["lld", *MACHO.split(), "-arch", processor, "macho.o", "-o", name])
    output([*AARCH64, "-shared", "-fPIC", "subject.c", "-o", "subject.so"])


def native_sweep(target: str, name: str) -> None:
    ours, elf = paired(
        3,
        lambda run: sweep_seconds(target, NATIVE_INPUTS, run),
        lambda run: sweep_seconds("elf", NATIVE_INPUTS, hash((target, run))),
    )
    measured = f"{elf / ours:.2f} of the same in ELF ({NATIVE_INPUTS / ours / 1e6:.0f} million/s)"
    report(f"Sweep of x86-64 code in {name}", measured, "0.9 or more", elf / ours >= 0.9)


def emulated_sweep(target: str, name: str) -> float:
    loop = PLAIN_LOOP.replace("TYPE", "uint32_t").replace("MODEL", "n / 10").replace("INPUTS", str(EMULATED_INPUTS))
    Path("loop.c").write_text(loop)
    output([*AARCH64, "loop.c", "-o", "loop"])
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./loop", "div10", str(len(os.sched_getaffinity(0)))]
    ours, plain = paired(3, lambda run: sweep_seconds(target, EMULATED_INPUTS, run), lambda _: cost(command).seconds)
    measured = f"{plain / ours:.2f} of a plain C loop under qemu ({EMULATED_INPUTS / ours / 1e6:.0f} million/s)"
    report(f"Sweep of {name}", measured, "0.7 or more", plain / ours >= 0.7)
    return EMULATED_INPUTS / ours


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
