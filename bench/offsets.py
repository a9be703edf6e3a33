"""Carrying entries between real builds, and scanning beside YARA-X (`pip install yara-x`)."""

import importlib
import json
import random
import re
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import corpus
from measure import ONUS, Command, cost, output, paired, report

GOALS = {"patch": 99.5, "minor": 92, "compiler": 95, "C++": 90, "AArch64": 99, "PE": 99, "Mach-O": 99}
PYTHONS = ["python=3.10.*", "python=3.11.*", "python=3.12.*", "python=3.13.*"]
# A field under each of its names, and exported functions that access it.
FIELDS = """
_ts.interp PyThreadState_GetInterpreter; _ts.next PyThreadState_Next; _ts.id PyThreadState_GetID
_ts.dict _PyThreadState_GetDict PyThreadState_GetDict; _ts.thread_id PyThreadState_SetAsyncExc
_ts.async_exc PyThreadState_SetAsyncExc; _ts.gilstate_counter PyGILState_Release; _ts.context PyContext_CopyCurrent
_ts.exc_info _PyErr_GetTopmostException PyErr_SetExcInfo; _ts.tracing PyThreadState_EnterTracing _PyEval_CallTracing
_ts.c_profileobj _PyEval_SetProfile; _ts.c_traceobj _PyEval_SetTrace; _ts.context_ver PyContextVar_Get
_ts.curexc_type=_ts.current_exception PyErr_Occurred; _is.next PyInterpreterState_Next; _is.id PyInterpreterState_GetID
_is.tstate_head=_is.threads.head PyInterpreterState_ThreadHead; _is.dict PyInterpreterState_GetDict
_is.eval_frame _PyInterpreterState_GetEvalFrameFunc; _is.modules=_is.imports.modules PyImport_GetModuleDict
_is.sysdict PySys_SetObject PySys_GetObject; _is.requires_idref _PyInterpreterState_RequiresIDRef
_is.ceval.recursion_limit Py_GetRecursionLimit; _is.gc.enabled PyGC_IsEnabled; _frame.f_back PyFrame_GetBack
_frame.f_lineno PyFrame_GetLineNumber; _frame.f_frame PyFrame_GetCode; PyCodeObject.co_firstlineno PyCode_Addr2Line
_PyInterpreterFrame.f_builtins PyFrame_GetBuiltins; _PyInterpreterFrame.f_globals PyFrame_GetGlobals
"""
HEADER = '#include "Python.h"\n#include "frameobject.h"\n#include "pycore_interp.h"\n'
HEADER += '#if PY_MINOR_VERSION > 10\n#include "pycore_frame.h"\n#endif\n'


def onus(*arguments: str | Path) -> dict[str, Any]:
    return dict(json.loads(output([ONUS, "--json", "--ledger", "ledger", *arguments], (0, 2, 10))))


def tally(outcomes: Counter[str]) -> tuple[float, str]:
    share = 100 * outcomes["right"] / outcomes.total()
    return share, f"{share:.1f}% of {outcomes.total()} right, {outcomes['wrong']} wrong, {outcomes['lost']} lost"


def outcome(answer: str | None, truth: int) -> str:
    return "lost" if answer is None else "right" if int(answer, 16) == truth else "wrong"


def carry() -> None:
    for pair, *builds in corpus.PAIRS:
        truth = corpus.prepare(*builds)
        shutil.rmtree("ledger", ignore_errors=True)
        Path("names.csv").write_text(
            "name,rva\n" + "".join(f'"{name}",{old:#x}\n' for name, (_, old, _) in truth.items())
        )
        referred = {
            entry["name"] for entry in onus("sig", "add", "old", "--from", "names.csv")["entries"] if entry["signature"]
        }
        outcomes: dict[str, Counter[str]] = {"F": Counter(), "G": Counter()}
        for entry in onus("sig", "carry", "old", "new", "--ignore-names")["entries"]:
            kind, _, new = truth[entry["name"]]
            if kind == "F" or entry["name"] in referred or entry["name"].startswith("_ZTV"):
                outcomes[kind][outcome(entry["new_rva"], new)] += 1
        for kind, what, goal, most_wrong in (
            ("F", "functions", GOALS[pair], 0.001 * (pair not in ("patch", "C++"))),
            ("G", "globals", 90, 0.005),
        ):
            share, measured = tally(outcomes[kind])
            met = share >= goal and outcomes[kind]["wrong"] <= most_wrong * outcomes[kind].total()
            report(f"Carry, {pair} pair, {what}", measured, f"{goal}%", met)


def large_carry() -> None:
    """Between two major releases of LLVM, from Debian's libllvm14 and libllvm15. Exported names are evidence here."""
    old, new = (Path(f"/usr/lib/x86_64-linux-gnu/libLLVM-{major}.so.1") for major in (14, 15))
    listed = (line.split() for line in output(["llvm-nm", "-D", "--defined-only", old]).splitlines())
    functions = sorted({int(rva, 16) for rva, kind, _ in listed if kind in "TW"})
    for count in (2000, 20_000):
        shutil.rmtree("ledger", ignore_errors=True)
        chosen = random.Random(1).sample(functions, count)
        Path("names.csv").write_text("name,rva\n" + "".join(f"f{rva:x},{rva:#x}\n" for rva in chosen))
        cost([ONUS, "sig", "add", old, "--from", "names.csv"], (0, 2, 10))
        spent = cost([ONUS, "sig", "carry", old, new], (0, 2, 10))
        report(f"Carry of {count:,} entries from LLVM 14 to 15", f"{spent.seconds:.1f} s, {spent.megabytes:.0f} MB")


def python_build(spec: str, fields: list[list[str]]) -> tuple[str, dict[str, int]]:
    """A stripped interpreter, and the true offsets from its headers."""
    folder, version = corpus.package("linux-64", spec), spec[7:11]
    corpus.stripped(folder / f"bin/python{version}", version)
    Path("fields.h").write_text(HEADER)
    flags = [
        "-DPy_BUILD_CORE",
        *(f"-I{folder}/include/python{version}/{part}" for part in ("", "internal", "internal/mimalloc")),
    ]
    for names, *_ in fields:
        flags += ["--field", names.split("=")[0], *(["--alias", names] if "=" in names else [])]
    found = onus("layout", "table", "fields.h", *flags)["builds"][0]["fields"]
    return version, {name: int(field["offset"], 16) for name, field in found.items() if field}


def access(build: str, functions: list[str], offset: int) -> str | None:
    operand = re.compile(
        r"\[r(?!sp)\w+\+" + (f"{offset:#x}" if offset > 9 else str(offset)) + r"\]" if offset else r"\[r(?!sp)\w+\]"
    )
    listings = (onus("inspect", build, "disasm", function).get("result", []) for function in functions)
    return next((line["rva"] for listing in listings for line in listing if operand.search(line["text"])), None)


def fields() -> None:
    listed = [entry.split() for entry in re.split(r"[;\n]", FIELDS) if entry.strip()]
    builds = [python_build(spec, listed) for spec in PYTHONS]
    for (old, before), (new, after) in zip(builds, builds[1:], strict=False):
        shutil.rmtree("ledger", ignore_errors=True)
        named = ((names.split("=")[0], functions) for names, *functions in listed)
        sites = {
            name: access(old, functions, before[name]) for name, functions in named if name in before and name in after
        }
        Path("names.csv").write_text("name,rva\n" + "".join(f"{name},{rva}\n" for name, rva in sites.items() if rva))
        onus("sig", "add", old, "--from", "names.csv", "--kind", "field")
        outcomes = Counter(
            outcome(entry["new_value"], after[entry["name"]]) for entry in onus("sig", "carry", old, new)["entries"]
        )
        report(f"Field offsets, CPython {old} to {new}", tally(outcomes)[1], "none wrong", not outcomes["wrong"])


def scan() -> None:
    yara: Any = importlib.import_module("yara_x")
    library = corpus.package("linux-64", "libtorch=2.13.0=cpu_generic_hbc98363_5") / "lib/libtorch_cpu.so"
    functions = sorted({rva for kind, rva in corpus.symbols(library).values() if kind == "F"})
    chosen = random.Random(1).sample(functions, 30_000)
    for name, count in (("some", 1000), ("more", 30_000)):
        Path(f"{name}.csv").write_text("name,rva\n" + "".join(f"f{rva:x},{rva:#x}\n" for rva in chosen[:count]))
    adding = cost([ONUS, "sig", "add", library, "--from", "some.csv"])
    entries = onus("sig", "add", library, "--from", "more.csv")["entries"]
    patterns = [entry["signature"] for entry in entries if entry["verdict"] in ("UNIQUE", "BRITTLE")]
    text = next(section for section in onus("inspect", library, "sections")["result"] if section["name"] == ".text")
    with library.open("rb") as file:
        file.seek(int(text["offset"], 16))
        code = file.read(int(text["size"]))

    def times(chosen: list[str]) -> list[float]:
        Path("list.txt").write_text("\n".join(chosen))
        rules = yara.compile(
            "".join(f"rule r{n} {{ strings: $a = {{ {pattern} }} condition: $a }}" for n, pattern in enumerate(chosen))
        )
        command: Command = [ONUS, "sig", "scan", library, "--patterns", "list.txt", "--ledger", "", "--json"]

        def theirs(_: int) -> float:
            started = time.perf_counter()
            rules.scan(code)
            return time.perf_counter() - started

        return paired(5 if len(chosen) <= 1000 else 3, lambda _: cost(command, (0, 10)).seconds, theirs)

    singles = [times([pattern]) for pattern in patterns[:9]]
    one, peer = (sorted(column)[4] for column in zip(*singles, strict=True))
    report(
        "Scan of 207 MB, one pattern",
        f"{peer / one:.2f} times as fast as YARA-X ({one * 1000:.0f} ms)",
        "1",
        one <= peer,
    )
    for some in (patterns[:1000], patterns[:10_000]):
        many, peer = times(some)
        measured = f"{peer / many:.1f} times as fast as YARA-X ({many:.2f} s)"
        report(f"Scan of 207 MB, {len(some):,} patterns", measured, "5", many * 5 <= peer)
    memory = adding.megabytes * 2**20 / library.stat().st_size
    measured = (
        f"the time of {adding.seconds / one:.0f} scans ({adding.seconds:.1f} s), {memory:.1f} times the file in memory"
    )
    report(
        "Adding 1,000 entries to it", measured, "far below 1,000; 3 times", adding.seconds / one < 500 and memory < 3
    )
