"""Plants one fault in the source of each real function, and has onus and libFuzzer look for it."""

import json
import os
import random
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from measure import ONUS, output, report
from subjects import HEADERS, Subject, subjects

SECONDS = 10
SWAPS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "==", "+": "-", "-": "+", "+=": "-="}
NARROWER = {"u64": "u32", "i64": "int", "u32": "u16", "int": "short", "long": "short", "z_crc_t": "unsigned short"}
FAULTS: dict[str, tuple[str, Callable[[str], str]]] = {
    "comparison": (r"(?<![<>=-])(<=|>=|==|!=|<|>)(?![<>=])", SWAPS.__getitem__),
    "constant": (r"(?<![\w'\\])(0x[0-9a-fA-F]+|[1-9]\d*)(?=[UL]*\b)", lambda old: str(int(old, 0) ^ 1)),
    "sign": (r"(?<![-+'])(\+=|\+|-)(?![-+>='])", SWAPS.__getitem__),
    "width": (rf"\b({'|'.join(NARROWER)})\b(?! ?\*| long| int)", NARROWER.__getitem__),
    "bound": (r"(?<![<>-])(<=|>=|<|>)(?![<>=])", lambda old: f"{old} 1 +"),
}


def plant(subject: Subject, turn: int, seed: str) -> tuple[str, str]:
    """The kinds take turns. The place is drawn, and drawn again only if the machine code would stay the same."""
    chance, body = random.Random(f"{seed}{subject.name}"), subject.definition.index("{")

    def compiled(definition: str) -> str:
        Path("trial.c").write_text(subject.source("subject", definition))
        return output(["cc", "-O2", "-w", "-fwrapv", "-S", "trial.c", "-o", "-"], allowed=(0, 1))

    unchanged = compiled(subject.definition)
    for kind in (list(FAULTS) * 2)[turn % len(FAULTS) :]:
        pattern, change = FAULTS[kind]
        places = list(re.compile(pattern).finditer(subject.definition, body))
        for place in chance.sample(places, len(places)):
            faulty = subject.definition[: place.start()] + change(place[0]) + subject.definition[place.end() :]
            if compiled(faulty) not in ("", unchanged):
                return kind, faulty
    raise SystemExit(f"no fault fits {subject.name}")


def onus_verdict(subject: Subject, definition: str, seconds: int) -> str:
    def over(kind: str, *sizes: str) -> str:
        buffer = next((at for at, (other, *_) in enumerate(subject.parameters) if other == "bytes"), 0)
        size = sizes[0] if sizes else 64
        shapes = {"string": f'string = "0..={size}"', "bytes": f'length = "0..={size}"', "fixed": f'length = "{size}"'}
        shapes |= {"out": f"out = {size}", "length": f'length_of = "a{buffer}"'}
        return f"{{ {shapes[kind]} }}" if kind in shapes else f'"{"..=".join(sizes) or ".."}"'

    Path("model.c").write_text(subject.source("model", definition))
    lines = ['target = "subject.so"', "[[claim]]", 'id = "same"', 'text = "its source"', 'function = "subject"']
    lines += [f'prototype = "{subject.prototype("subject")}"', 'model = { source = "model.c", function = "model" }']
    lines += [f"over.a{at} = {over(*parameter)}" for at, parameter in enumerate(subject.parameters)]
    Path("claims.toml").write_text("\n".join(lines))
    command = [ONUS, "--json", "check", "claims.toml", "--run", "--budget", str(seconds), "--timeout", "1"]
    claim = json.loads(output(command, allowed=(0, 2, 10)))["claims"][0]
    return "crash" if claim["status"] != "fail" and "itself ended" in json.dumps(claim) else str(claim["status"])


def harness(subject: Subject) -> str:
    """Numbers come off the front, strings end at a NUL, and each side has its own copy of each buffer."""
    lines, sides, same = [], ["", ""], ""
    for at, (kind, *sizes) in enumerate(subject.parameters):
        size = sizes[0] if sizes else "64"
        taken = {"string": f"strnlen((char *)data, size < {size} ? size : {size})", "fixed": size, "out": "0"}
        taken["bytes"] = f"size < {size} ? size : {size}"
        if kind in taken:
            lines += [f"size_t n{at} = {taken[kind]}; static _Alignas(8) char b{at}[2][{size} + 8];"]
            lines += [f"memset(b{at}, 0, sizeof b{at}); TAKE(b{at}[0], n{at}); memcpy(b{at}[1], b{at}[0], n{at});"]
            lines += ["data += size > 0; size -= size > 0;"] * (kind == "string") + [f"n = n{at};"] * (kind == "bytes")
            same += f" || memcmp(b{at}[0], b{at}[1], {size})"
        elif kind != "length":
            lines += [f"{kind} a{at} = 0; TAKE(&a{at}, sizeof a{at});"]
            lines += [f"if (a{at} < {low} || a{at} > {high}) a{at} = {low} + (uint64_t)a{at} % ({high}ull - {low} + 1);"
                      for low, high in [sizes or ["", ""]] if sizes]  # fmt: skip
        for side in (0, 1):
            sides[side] += f", b{at}[{side}]" if kind in taken else ", n" if kind == "length" else f", a{at}"
    return f"""{HEADERS}{subject.prototype("subject")}; {subject.prototype("model")};
    #define TAKE(to, count) {{ size_t k = count < size ? count : size; memcpy(to, data, k); data += k; size -= k; }}
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {{ size_t n = 0; {" ".join(lines)}
        if (subject({sides[0][2:]}) != model({sides[1][2:]}){same}) __builtin_trap();
        return 0; }}"""


def libfuzzer_finds(subject: Subject) -> bool:
    """One process for each core, every second one with value profiles. It sees the source of both sides."""
    Path("harness.c").write_text(harness(subject))
    output(["clang", "-O2", "-w", "-fwrapv", "-fsanitize=fuzzer", "harness.c", "subject.c", "model.c", "-o", "fuzzer"])
    longest = max([200, *(int(sizes[0]) + 16 for kind, *sizes in subject.parameters if kind == "bytes" and sizes)])
    flags = ["./fuzzer", f"-max_total_time={SECONDS}", "-timeout=1", f"-max_len={longest}"]
    fuzzers = [
        subprocess.Popen([*flags, f"-seed={core + 1}", f"-use_value_profile={core % 2}"], stderr=subprocess.DEVNULL)
        for core in range(len(os.sched_getaffinity(0)))
    ]
    found = any(os.wait()[1] != 0 for _ in fuzzers)
    for fuzzer in fuzzers:
        fuzzer.kill()
        fuzzer.wait()
    return found


def run() -> None:
    seed, results, false_fails = os.environ.get("ONUS_SEED", "1"), [], 0
    for turn, subject in enumerate(subjects()):
        Path("subject.c").write_text(subject.source("subject", subject.definition))
        output(["cc", "-O2", "-w", "-fwrapv", "-shared", "-fPIC", "-s", "subject.c", "-o", "subject.so"])
        control = onus_verdict(subject, subject.definition, 3)
        kind, faulty = plant(subject, turn, seed)
        results.append((onus_verdict(subject, faulty, SECONDS), libfuzzer_finds(subject)))
        false_fails += control == "fail"
        print(subject.name, control, kind, *results[-1], file=sys.stderr)
    failed, crashed = (sum(verdict == wanted for verdict, _ in results) for wanted in ("fail", "crash"))
    peer = sum(found for _, found in results)
    measured = f"onus {failed + crashed} ({crashed} as a crash of the model), libFuzzer {peer}"
    report(f"Planted faults found, of {len(results)}", measured, "at least as many", failed + crashed >= peer)
    report("False `fail` on the unchanged models", str(false_fails), "0", false_fails == 0)
