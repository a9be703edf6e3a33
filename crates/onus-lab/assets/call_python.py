"""Answers with a Python function: MODULE-OR-FILE FUNCTION. Each line of input is its list of arguments."""

import importlib
import json
import os
import sys
from collections.abc import Iterable
from functools import reduce


def plain(value: object) -> object:
    if isinstance(value, (bytes, bytearray)):
        return {"hex": value.hex()}
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, Iterable):
        return list(value)
    return getattr(value, "__dict__", None) or {"odd": repr(value)}


def main() -> None:
    module, name = sys.argv[1:]
    # What the function prints is no part of its result.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module[:-3]))
        while os.path.exists(os.path.join(folder, "__init__.py")):
            folder, package = os.path.split(folder)
            module = f"{package}.{module}".removesuffix(".__init__")
        sys.path.insert(0, folder)
    function = reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        sys.exit(f"TypeError: {name} is no function")
    for line in sys.stdin:
        given = json.loads(line)
        try:
            answer = json.dumps(function(*(given if isinstance(given, list) else [given])), default=plain)
        except Exception as error:
            answer = json.dumps({"error": type(error).__name__})
        print(answer, file=answers, flush=True)


main()
