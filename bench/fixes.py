"""`lab change` on real fixes: each as it is, with its fix taken out, and with a fault that breaks a test.

`ONUS_REPOSITORIES` names a folder with a clone at `OWNER/NAME` of each project in `fixes.tsv`,
with its dependencies installed.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from measure import ONUS, ROOT, output, report

VERDICTS = (0, 2, 10)
IDENTITY = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]


def change(clone: Path, base: str, head: str, command: str) -> tuple[Any, float]:
    """The answer, and the whole time over that of the test runs."""
    flags = ["--json", "--ledger", "", "--repo", str(clone), "--base", base, "--head", head, "--repeat", "1"]
    started = time.perf_counter()
    answer = json.loads(output([ONUS, "lab", "change", *flags, "--", *shlex.split(command)], VERDICTS))
    seconds = time.perf_counter() - started
    print(clone.name, head[:7], answer.get("verdicts", answer), file=sys.stderr)
    return answer, seconds / answer.get("seconds_in_tests", seconds)


def holds(answer: dict[str, Any]) -> bool:
    return "verdicts" in answer and all(verdict["status"] == "held" for verdict in answer["verdicts"])


def without_fix(clone: Path, fix: str, code: list[str]) -> str:
    """A commit with the fix's tests and its parent's code, to which no branch leads."""
    git = ["env", f"GIT_INDEX_FILE={Path.cwd() / 'index'}", "git", "-C", str(clone)]
    output([*git, "read-tree", fix])
    for path in code:
        old, new = (output([*git, "show", f"{revision}:{path}"], (0, 128)) for revision in (f"{fix}^", fix))
        # Rust's test module stands at the end of its file.
        mark = "#[cfg(test)]\nmod "
        Path("file").write_text(old.partition(mark)[0] + "".join(new.partition(mark)[1:]) + "\n")
        blob = output([*git, "hash-object", "-w", str(Path.cwd() / "file")]).strip()
        output([*git, "update-index", "--add", "--cacheinfo", f"100644,{blob},{path}"])
    return output(
        [*git, *IDENTITY, "commit-tree", output([*git, "write-tree"]).strip(), "-p", f"{fix}^", "-m", "No fix"]
    ).strip()


def with_old_test_broken(clone: Path, fix: str, code: list[str], command: str) -> dict[str, Any] | None:
    """The answer for the fix with the first of some small faults that makes the project's tests fail."""
    git = ["env", f"GIT_INDEX_FILE={Path.cwd() / 'index'}", "git", "-C", str(clone)]
    path = next(path for path in code if not path.endswith((".md", ".rst", ".txt", ".json", ".h", "Makefile")))
    text = output([*git, "show", f"{fix}:{path}"])
    places = list(re.finditer(r"(?m)^\s*if\b[^\n=!]* (==|!=)", text))
    for place in places[:: max(1, len(places) // 4)][:4]:
        opposite = "!=" if place[1] == "==" else "=="
        Path("file").write_text(text[: place.start(1)] + opposite + text[place.end(1) :])
        output([*git, "read-tree", fix])
        blob = output([*git, "hash-object", "-w", str(Path.cwd() / "file")]).strip()
        output([*git, "update-index", "--cacheinfo", f"100644,{blob},{path}"])
        head = output([*git, *IDENTITY, "commit-tree", output([*git, "write-tree"]).strip(), "-p", fix, "-m", "Fault"])
        if fails_by_itself(clone, head.strip(), command):
            return dict(change(clone, f"{fix}^", head.strip(), command)[0])
    return None


def fails_by_itself(clone: Path, commit: str, command: str) -> bool:
    """Runs the tests in the clone itself, with no onus."""
    output(["git", "-C", clone, "checkout", "-q", "--detach", commit])
    try:
        ran = subprocess.run(["timeout", "60", *shlex.split(command)], cwd=clone, capture_output=True, check=False)
        return ran.returncode != 0
    finally:
        output(["git", "-C", clone, "checkout", "-q", "-f", "-"])


def run() -> None:
    held, held_without, ratios, broken = 0, 0, [], []
    rows = [line.split("\t") for line in (ROOT / "bench/fixes.tsv").read_text().splitlines()]
    for project, fix, command in rows:
        clone = Path(os.environ["ONUS_REPOSITORIES"]) / project
        answer, ratio = change(clone, f"{fix}^", fix, command)
        held += holds(answer)
        ratios.append(ratio)
        if holds(answer):
            head = without_fix(clone, fix, answer["split"]["code"])
            held_without += holds(change(clone, f"{fix}^", head, command)[0])
            if faulty := with_old_test_broken(clone, fix, answer["split"]["code"], command):
                broken.append(holds(faulty))
    report("Real fixes that hold", f"{held} of {len(rows)}", "18", held >= 18)
    report("The same with the fix taken out", f"{held_without} of {held} hold", "none", held_without == 0)
    report("The same with a fault that breaks a test", f"{sum(broken)} of {len(broken)} hold", "none", not any(broken))
    median = sorted(ratios)[len(ratios) // 2]
    measured = f"{median:.2f} times its test runs, {max(ratios):.2f} at most"
    report("`lab change`", measured, "1.3", max(ratios) <= 1.3)
