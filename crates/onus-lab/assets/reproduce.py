#!/usr/bin/env python3
"""Runs both models on each fixture, prints the results, and exits 1 unless they reproduce a case that held."""

import json
import math
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def exact(digits: str) -> int | str:
    return int(digits) if -(2**63) <= int(digits) < 2**64 else digits


def same(a: object, b: object) -> bool:
    """Python's own equality takes -0.0 for 0.0, and True for 1."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(same(x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a == b and isinstance(a, bool) == isinstance(b, bool) and math.copysign(1, a) == math.copysign(1, b)
    return a == b


def answer(command: list[str], folder: Path, value: object, seconds: int) -> object:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            input=json.dumps(value) + "\n",
            capture_output=True,
            text=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"ended": "timeout"}
    if done.returncode < 0:
        return {"ended": f"signal {signal.Signals(-done.returncode).name}"}
    if done.returncode or not done.stdout:
        return {"ended": f"exit {done.returncode}"}
    return json.loads(done.stdout, parse_int=exact)


def main() -> int:
    case = json.loads((HERE / "fixtures.json").read_text(encoding="utf-8"))
    differing = []
    for name, model in case["models"].items():
        for step in model["build"]:
            subprocess.run(step, cwd=HERE / model["folder"], stdout=sys.stderr, check=True)
        for vector in case["vectors"]:
            recorded, vector[name] = (
                vector[name],
                answer(model["command"], HERE / model["folder"], vector["input"], case["timeout"]),
            )
            if not same(vector[name], recorded):
                differing.append(f"{vector['id']}: {name}")
    print(
        json.dumps(
            {key: case[key] for key in ("synthetic", "notice", "verdicts", "vectors")} | {"differing": differing},
            indent=1,
        )
    )
    held = all(verdict["status"] == "held" for verdict in case["verdicts"])
    return 0 if held and case["vectors"] and not differing else 1


sys.exit(main())
