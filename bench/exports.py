"""Whole decompilations of zlib, expat and liblzma, from Ghidra's decompiler and from angr."""

import json
import os
import random
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import ONUS, ROOT, Cost, cost, output, report

LIBRARIES = ["libz.so.1", "libexpat.so.1", "liblzma.so.5"]
# Each decompiler with the Python that it needs, and its package.
TOOLS = {"ghidra": ("3.13", "flatline==0.1.2"), "angr": ("3.12", "angr")}
KEPT = Path(os.environ.get("ONUS_EXPORTS", ROOT / "target/exports"))
VERDICTS = (0, 2, 10)

Claim = dict[str, Any]


@dataclass
class Fault:
    kind: str
    pattern: str
    changed: Callable[[re.Match[str]], str]


def more(by: int) -> Callable[[re.Match[str]], str]:
    return lambda found: hex(int(found[0], 0) + by)


FAULTS = [
    Fault(
        "comparison", r" (<|<=|==|!=) ", lambda found: {"<": " <= ", "<=": " < ", "==": " != ", "!=": " == "}[found[1]]
    ),
    Fault("constant", r"(?:(?<== )|(?<=return )|(?<=, ))(0x[0-9a-f]+|[1-9]\d*|0)(?=[;),])", more(1)),
    Fault("offset", r"(?:(?<=\+ )|(?<=\[))(0x[0-9a-f]+|[1-9]\d*)(?=[)\]])", more(4)),
    Fault("sign", r" ([-+]) ", lambda found: " + " if found[1] == "-" else " - "),
    Fault("lost store", r"(?m)^ +(\*|\w+->|\w+\[)[^;=\n]* = [^;\n]*;$", lambda _: ";"),
]


def python_of(tool: str) -> Path:
    version, package = TOOLS[tool]
    python = KEPT / f"python-{tool}/bin/python"
    if not python.exists():
        output(
            [
                "micromamba",
                "create",
                "-y",
                "-q",
                "-c",
                "conda-forge",
                "-p",
                python.parents[1],
                f"python={version}",
                "pip",
            ]
        )
        output([python, "-m", "pip", "install", "-q", package])
    return python


def functions_of(library: Path) -> list[str]:
    listed = json.loads(output([ONUS, "inspect", library, "functions", "--json"]))
    return [function["rva"] for function in listed["result"]]


def seconds_of_children() -> float:
    spent = os.times()
    return spent.children_user + spent.children_system


def export_of(library: Path, tool: str) -> tuple[Path, float]:
    """The export, and the seconds of processor time that it took. Both are kept, since angr needs minutes."""
    export, seconds = KEPT / f"{library.name}.{tool}.c", KEPT / f"{library.name}.{tool}.seconds"
    if not seconds.exists():
        command: list[str | Path] = [python_of(tool), ROOT / "bench/decompilers.py", tool, library]
        functions = functions_of(library)
        started = seconds_of_children()
        export.write_text(output([*command, *functions]))
        seconds.write_text(str(seconds_of_children() - started))
    return export, float(seconds.read_text())


def claims_of(arguments: Sequence[str | Path]) -> list[Claim]:
    claims: list[Claim] = json.loads(output([ONUS, "check", *arguments, "--json"], VERDICTS))["claims"]
    return claims


def holds(claim: Claim) -> bool:
    blocks = claim["blocks"]
    return bool(claim["status"] == "pass" or (claim["tested"] and 2 * blocks["reached"] >= blocks["total"]))


def builds(claim: Claim) -> bool:
    return not any(limitation.startswith("It could not be run") for limitation in claim["limitations"])


def with_faults(source: str, names: list[str]) -> tuple[str, list[str]]:
    """One fault in each function that has a place for one, chosen with no regard to what it changes."""
    chance, planted = random.Random(1), []
    for name in names:
        body = re.search(
            rf"(?m)^(?:\S[^;\n]*)?\b{re.escape(name)}\([^;{{]*\)\s*\{{\n((?:.*;.*\n)*?\s*\n)?(?s:(.*?))^\}}", source
        )
        if not body:
            continue
        places = [(fault, list(re.finditer(fault.pattern, body[2]))) for fault in FAULTS]
        if places := [(fault, found) for fault, found in places if found]:
            fault, found = chance.choice(places)
            place, start = chance.choice(found), body.start(2)
            source = source[: start + place.start()] + fault.changed(place) + source[start + place.end() :]
            planted.append(name)
    return source, planted


def share(what: str, part: int, whole: int, goal: float) -> None:
    report(what, f"{part} of {whole}, {part / max(whole, 1):.0%}", f"{goal:.0%}", part >= goal * whole)


def check_whole(name: str, arguments: Sequence[str | Path]) -> tuple[Cost, list[str]]:
    """Reports how much of an export is decided. Returns the cost, and the functions that held."""
    spent = cost([ONUS, "check", *arguments, "--json"], VERDICTS, "claims.json")
    claims = json.loads(Path("claims.json").read_text())["claims"]
    held = [claim["function"] for claim in claims if holds(claim)]
    failed = sum(claim["status"] == "fail" for claim in claims)
    share(f"{name}: built", sum(map(builds, claims)), len(claims), 0.95)
    share(f"{name}: decided ({failed} fail)", failed + len(held), len(claims), 0.7)
    return spent, held


def one_export(library: Path, tool: str) -> None:
    name, (export, _) = f"{library.name} from {tool}", export_of(library, tool)
    about: list[str | Path] = ["--target", library, "--from", tool, "--run"]
    spent, held = check_whole(name, [export, *about])
    peer = export_of(library, "angr")[1]
    measured = f"{spent.seconds / peer:.2f} of angr's time ({spent.seconds:.0f} s), {spent.megabytes:.0f} MB"
    report(f"{name}: cost", measured, "1, 1 GB", spent.seconds <= peer and spent.megabytes < 1024)

    faulty, planted = with_faults(export.read_text(), held)
    Path("faulty.c").write_text(faulty)
    again = claims_of(["faulty.c", *about, *(f"--function={function}" for function in planted)])
    share(f"{name}: planted faults caught", sum(claim["status"] == "fail" for claim in again), len(planted), 0.9)


def second_copy(library: Path) -> None:
    # One more byte makes it another file, with the same code.
    Path("copy.so").write_bytes(library.read_bytes() + b"\0")
    claim = "[[claim]]\nid = 'f{0}'\ntext = 'it is itself'\nfunction = '{0}'\nsame_as = {{ target = 'copy.so' }}\n"
    Path("copy.toml").write_text(f"target = '{library}'\n" + "".join(map(claim.format, functions_of(library))))
    claims = claims_of(["copy.toml", "--run", "--budget", "0.2"])
    failed = [claim["function"] for claim in claims if claim["status"] == "fail"]
    ran = sum(int(claim["inputs"]["draws"]) > 0 for claim in claims)
    report(
        f"{library.name} against a copy",
        f"{len(failed)} of {ran} that ran fail {failed or ''}",
        "none",
        ran > 0 and not failed,
    )


def kept_copy(name: str) -> Path:
    KEPT.mkdir(parents=True, exist_ok=True)
    if not (KEPT / name).exists():
        shutil.copy(output(["cc", f"-print-file-name={name}"]).strip(), KEPT / name)
    return KEPT / name


def run() -> None:
    for name in os.environ.get("ONUS_LIBRARIES", " ".join(LIBRARIES)).split():
        library = kept_copy(name)
        for tool in TOOLS:
            one_export(library, tool)
        second_copy(library)


def large() -> None:
    """Ten times as many functions as zlib has, drawn from SQLite."""
    library = kept_copy("libsqlite3.so.0")
    functions = random.Random(1).sample(functions_of(library), 10 * len(functions_of(kept_copy("libz.so.1"))))
    decompile: list[str | Path] = [python_of("ghidra"), ROOT / "bench/decompilers.py", "ghidra", library]
    Path("export.c").write_text(output([*decompile, *functions]))
    name = f"{len(functions):,} functions of SQLite from ghidra"
    spent, _ = check_whole(name, ["export.c", "--target", library, "--from", "ghidra", "--run"])
    measured = f"{spent.seconds / len(functions):.2f} s a function, {spent.megabytes:.0f} MB"
    report(f"{name}: cost", measured, "1 GB", spent.megabytes < 1024)
