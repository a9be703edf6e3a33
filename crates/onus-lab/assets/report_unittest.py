"""Loaded by each Python process of a test run. If that uses unittest, it logs the result of each test."""

from __future__ import annotations

import os
import sys

LOG = os.path.join(os.path.dirname(os.path.abspath(__file__)), "unittest.jsonl")
RESULTS = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addUnexpectedSuccess": "failed",
}


def log(test: object, status: str, error: object) -> None:
    # These are imported late, so that a process which runs no tests has no module that it would not have had.
    import json
    import traceback

    details = "".join(traceback.format_exception(*error)) if isinstance(error, tuple) else ""
    name = getattr(test, "id", test.__repr__)()
    with open(LOG, "a", encoding="utf-8") as out:
        out.write(json.dumps({"name": name, "status": status, "details": details}) + "\n")


def log_calls(results: type, method: str, status: str) -> None:
    original = getattr(results, method)

    def logging(self: object, test: object, *more: object) -> object:
        # Tests of a test framework fill results of their own, which no runner prints.
        if hasattr(self, "stream") and (method != "addSubTest" or more[-1] is not None):
            log(test, status, more[-1] if more else None)
        return original(self, test, *more)

    setattr(results, method, logging)


class Watcher:
    """unittest imports its runner once its class of results exists."""

    @staticmethod
    def find_spec(name: str, _path: object = None, _target: object = None) -> None:
        if name == "unittest.runner":
            for method, status in {**RESULTS, "addSubTest": "failed"}.items():
                log_calls(sys.modules["unittest.result"].TestResult, method, status)


sys.meta_path.insert(0, Watcher)
