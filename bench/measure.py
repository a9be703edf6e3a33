"""What every benchmark shares: the binary, timing, and the table of ratios."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ONUS = os.environ.get("ONUS", str(ROOT / "target/release/onus"))

Command = Sequence[str | Path]


@dataclass
class Cost:
    seconds: float
    megabytes: float


def cost(command: Command, allowed: Sequence[int] = (0,), output_to: str = os.devnull) -> Cost:
    """Wall time and peak memory of one whole process."""
    with open(output_to, "wb") as stdout:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in allowed:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def paired(runs: int, *sides: Callable[[int], float]) -> list[float]:
    """The median of each side. They take turns, so that drift touches all alike."""
    rounds = [[side(run) for side in sides] for run in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def output(command: Command, allowed: Sequence[int] = (0,)) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode not in allowed:
        raise SystemExit(f"{command} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def report(what: str, measured: str, goal: str = "", met: bool = True) -> None:
    print(f"| {what} | {measured} | {goal}{'' if met else ' (missed)'} |", flush=True)
