"""The lab's search beside Hypothesis (`pip install hypothesis`), and its cost beside a plain pipe."""

import contextlib
import importlib
import json
import random
import sys
from pathlib import Path
from typing import Any

from measure import ONUS, ROOT, cost, output, paired, report
from shrinking import PROBLEMS

RUNS, TRIES = 10, 2000
MODEL = [sys.executable, "-S", str(ROOT / "bench/shrinking.py")]
# The models lie outside the case's folder, which is all that the sandbox shows by itself.
READABLE = ["--allow-read", str(ROOT / "bench")]


def write_case(problem: str, inputs: list[object]) -> None:
    Path("f.json").write_text(json.dumps([{"input": value} for value in inputs]))
    previous, corrected = json.dumps([*MODEL, problem]), json.dumps([*MODEL, "none"])
    models = f"[previous]\ncommand = {previous}\n[corrected]\ncommand = {corrected}\n"
    Path("case.toml").write_text(f'defect = "{problem}"\nfixtures = "f.json"\n{models}')


def by_hypothesis(problem: str, seed: int) -> object:
    hypothesis: Any = importlib.import_module("hypothesis")
    kinds: Any = importlib.import_module("hypothesis.strategies")
    numbers, positive = kinds.lists(kinds.integers(-(2**31), 2**31 - 1), max_size=19), kinds.integers(1, 2**31 - 1)
    strategy = {
        "length list": kinds.lists(kinds.integers(0, 1000), min_size=1, max_size=100),
        "large union list": kinds.lists(numbers, max_size=19),
        "nested lists": kinds.lists(numbers, max_size=19),
        "deletion": kinds.fixed_dictionaries({"a": numbers, "i": kinds.integers(0, 10)}),
        "difference zero": kinds.fixed_dictionaries({"a": positive, "b": positive}),
        "difference one": kinds.fixed_dictionaries({"a": positive, "b": positive}),
        "coupling": kinds.lists(kinds.integers(0, 10), max_size=19),
        "bound5": kinds.fixed_dictionaries({key: kinds.lists(kinds.integers(-(2**15), 2**15 - 1)) for key in "abcde"}),
    }.get(problem, numbers)
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        settings = hypothesis.settings(max_examples=TRIES, database=None)
        return hypothesis.find(strategy, PROBLEMS[problem][1], settings=settings, random=random.Random(seed))
    return None


def by_onus(seed: int) -> object:
    flags = ["--json", "--seed", str(seed), "--tries", str(TRIES), *READABLE]
    found = json.loads(output([ONUS, "lab", "search", "case.toml", *flags], (0, 2)))
    return found["counterexample"] and found["counterexample"]["input"]


def shrinking() -> None:
    for problem, (start, _, is_smallest) in PROBLEMS.items():
        write_case(problem, [start])
        found = [(by_onus(seed), by_hypothesis(problem, seed)) for seed in range(RUNS)]
        ours, theirs = (
            sum(value is not None and is_smallest(value) for value in column) for column in zip(*found, strict=True)
        )
        report(
            f"Smallest input of `{problem}`",
            f"{ours} of {RUNS} runs (Hypothesis: {theirs})",
            "as often",
            ours >= theirs,
        )


def overheads() -> None:
    overhead(100_000, 3)
    overhead(1_000_000, 3)


def overhead(count: int, runs: int) -> None:
    inputs: list[object] = [[number, 1, 2] for number in range(count)]
    write_case("reverse", inputs)
    Path("lines").write_text("".join(json.dumps(value) + "\n" for value in inputs))
    # A run asks each of two models twice.
    each = 'for name in reverse reverse none none; do "$@" $name <lines; done'
    # The sandbox passes on no such variable as PYTHONUNBUFFERED, so the peer gets none either.
    pipes = ["env", "-i", "sh", "-c", each, "sh", *MODEL]
    lab, piped = paired(
        runs,
        lambda _: cost([ONUS, "lab", "run", "case.toml", "--ledger", "", *READABLE], (2,)).seconds,
        lambda _: cost(pipes).seconds,
    )
    report(
        f"`lab run` on {count:,} inputs",
        f"{(lab / piped - 1) * 100:.0f}% over piping them ({lab:.1f} s)",
        "20%",
        lab < 1.2 * piped,
    )
