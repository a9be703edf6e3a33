#!/usr/bin/env python3
"""Runs each benchmark beside its peer and prints a Markdown table: bench/run.py [NAME...]"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile

import audit
import behaviour
import dojo
import exports
import faults
import fixes
import foreign
import lab
import ledger
import offsets
import writer
from measure import ROOT

BENCHMARKS = {
    "start": ledger.start,
    "behaviour": behaviour.run,
    "faults": faults.run,
    "exports": exports.run,
    "large-export": exports.large,
    "foreign-sweeps": foreign.sweeps,
    "foreign-libraries": foreign.libraries,
    "ledger": ledger.run,
    "audit": audit.run,
    "carry": offsets.carry,
    "large-carry": offsets.large_carry,
    "fields": offsets.fields,
    "scan": offsets.scan,
    "shrinking": lab.shrinking,
    "lab": lab.overheads,
    "fixes": fixes.run,
    "writer": writer.run,
    "view": writer.view,
    "proxy": writer.proxy,
    "dojo": dojo.run,
}


def run_one(name: str) -> None:
    # Under target/, because a temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder, contextlib.chdir(folder):
        os.environ["ONUS_LEDGER"] = f"{folder}/ledger"
        BENCHMARKS[name]()


def main() -> None:
    chosen = sys.argv[1:] or list(BENCHMARKS)
    if not set(chosen) <= set(BENCHMARKS):
        raise SystemExit(f"choose from: {', '.join(BENCHMARKS)}")
    if "ONUS" not in os.environ:
        subprocess.run(
            ["cargo", "build", "--release", "--locked", "--quiet", "--bins", "--examples"], cwd=ROOT, check=True
        )
    os.environ["ONUS_AUTHORIZATION"] = "built here, or open source"
    print("| What | Measured | Goal |\n|---|---|---|", flush=True)
    for name in chosen:
        # Each has a process of its own, because the peak memory of a child starts at that of its parent.
        process = multiprocessing.get_context("spawn").Process(target=run_one, args=[name])
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"the benchmark {name} failed")


if __name__ == "__main__":
    main()
