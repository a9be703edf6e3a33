"""Sweeps beside a plain C loop and ctypes; one call beside gdb."""

import ctypes
import os
import time
from pathlib import Path

from measure import ONUS, ROOT, cost, output, paired, report

INPUTS = 2**32

PLAIN_LOOP = """
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    TYPE (*target)(TYPE) = dlsym(dlopen("./subject.so", RTLD_NOW), argv[1]);
    uint64_t cores = atoi(argv[2]), share = INPUTSull / cores;
    for (uint64_t core = 0; core < cores; core++)
        if (!fork()) {
            for (uint64_t i = core * share; i < (core + 1) * share; i++) {
                TYPE n = i;
                if (target(n) != (TYPE)(MODEL)) return 1;
            }
            return 0;
        }
    int status, failed = 0;
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}
"""


def sweep(function: str, c_type: str, model: str, inputs: int = INPUTS) -> float:
    Path("loop.c").write_text(PLAIN_LOOP.replace("TYPE", c_type).replace("MODEL", model).replace("INPUTS", str(inputs)))
    output(["cc", "-O2", "loop.c", "-o", "loop"])
    Path("claims.toml").write_text(
        f"target = 'subject.so'\n[[claim]]\nid = 'c'\ntext = 'c'\nfunction = '{function}'\nexpect = '{model}'\n"
        f"prototype = '{c_type} f({c_type} n)'\n" + (f"over.n = '0..={inputs - 1}'" if inputs != INPUTS else "")
    )
    cores = str(len(os.sched_getaffinity(0)))
    ours, plain = paired(
        3 if inputs == INPUTS else 1,
        lambda run: (
            cost([ONUS, "check", "claims.toml", "--run", "--budget", "3600", "--ledger", f"{function}{run}"]).seconds
        ),
        lambda _: cost(["./loop", function, cores]).seconds,
    )
    measured = (
        f"{plain / ours:.2f} of a plain C loop ({inputs / ours / 1e6:.0f} against {inputs / plain / 1e6:.0f} million/s)"
    )
    report(f"Sweep of {inputs:,} `{c_type}`", measured, "1 or more", plain / ours >= 1)
    return inputs / ours


def run() -> None:
    Path("wide.c").write_text("unsigned long wide(unsigned long n) { return n / 10; }\n")
    output(["cc", "-O2", "-shared", "-fPIC", ROOT / "vectors/behaviour/subject.c", "wide.c", "-o", "subject.so"])
    rate = sweep("div10", "uint32_t", "n / 10")
    sweep("halve", "int32_t", "n / 2")
    sweep("wide", "uint64_t", "n / 10", 10 * INPUTS)

    div10 = ctypes.CDLL("./subject.so").div10
    div10.argtypes, div10.restype = [ctypes.c_uint32], ctypes.c_uint32
    started = time.perf_counter()
    agreed = sum(div10(n) == n // 10 for n in range(3_000_000))
    python = agreed / (time.perf_counter() - started)
    report("The same beside Python ctypes, one core", f"{rate / python:.0f} times its {python / 1e6:.1f} million/s")

    Path("program.c").write_text("int twice(int x) { return 2 * x; }\nint main(void) { return 0; }\n")
    output(["cc", "-g", "program.c", "-o", "program"])
    gdb = ["gdb", "-nx", "-batch", "-ex", "break main", "-ex", "run", "-ex", "print twice(21)", "./program"]
    if "= 42" not in output(gdb):
        raise SystemExit("gdb did not make the call")
    ours, theirs = paired(
        21, lambda run: cost([ONUS, "call", "program", "twice", str(run)]).seconds, lambda _: cost(gdb).seconds
    )
    measured = f"{ours / theirs:.3f} of `gdb -batch` ({ours * 1000:.1f} against {theirs * 1000:.0f} ms)"
    report("One `call`, with sandbox and commit", measured, "0.1 or less", ours / theirs <= 0.1)
