"""Loaded by each Python process of an instrumented run. It logs which lines of one file hold code, and which ran."""

from __future__ import annotations

import ast
import atexit
import os
import sys
import threading
from types import FrameType

HERE = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(HERE, "cited"), encoding="utf-8") as named:
    CITED = named.read()
seen: set[int] = set()
matches: dict[str, bool] = {}


def log(event: str) -> None:
    with open(os.path.join(HERE, "python.log"), "a", encoding="utf-8") as out:
        out.write(event + "\n")


def read_source() -> tuple[set[int], dict[int, int]]:
    """The lines that define a function, and the first line of the innermost statement around each line."""
    with open(CITED, "rb") as source:
        tree = ast.parse(source.read())
    definitions: set[int] = set()
    starts: dict[int, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            definitions.add(node.lineno)
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not is_docstring and not isinstance(node, (ast.Global, ast.Nonlocal)):
            last = node.lineno if hasattr(node, "body") else node.end_lineno or node.lineno
            starts.update(dict.fromkeys(range(node.lineno, last + 1), node.lineno))
    return definitions, starts


DEFINITIONS, STARTS = read_source()


def trace(frame: FrameType, event: str, _argument: object) -> object:
    name = frame.f_code.co_filename
    if name not in matches:
        matches[name] = os.path.realpath(name) == CITED
    if not matches[name]:
        return None
    line = frame.f_lineno
    # Importing a module executes each `def`, and enters no function.
    if event == "line" and line not in seen and (line not in DEFINITIONS or line == frame.f_code.co_firstlineno > 1):
        seen.add(line)
        log(f"ran {STARTS.get(line, line)}")
    return trace


def check_still_tracing() -> None:
    if sys.gettrace() is not trace:
        log("lost")


log("\n".join(f"code {line} {start}" for line, start in STARTS.items() if line not in DEFINITIONS))
atexit.register(check_still_tracing)
threading.settrace(trace)  # type: ignore[arg-type]
sys.settrace(trace)  # type: ignore[arg-type]
