"""History and the gate beside plain git, and the security-fix classifier beside euthyna's rules.

ONUS_REPOSITORIES names a folder with a full clone at OWNER/NAME for each repository in security-fixes.tsv.
"""

import csv
import json
import os
import re
import sys
from pathlib import Path

from measure import ONUS, ROOT, cost, output, paired, report

NEW = "V_9_8_P1"
# Range, the fix that must be flagged; an empty fix means that nothing may be.
CASES = [
    ("openssh/openssh-portable", "acadbb340", "752250caa", "bb59814cd"),
    ("libexpat/libexpat", "c99e0e7f2", "2ba6c76fc", "a2fe525e6"),
    ("curl/curl", "9097843e8", "1c1d9f1af", "8a75dbeb2"),
    ("madler/zlib", "22aec0cb0", "1eb7682f8", "eff308af4"),
    ("madler/zlib", "5752b171f", "59b948ace", ""),
    ("libexpat/libexpat", "76b946667", "f1fbf4171", ""),
    ("openssh/openssh-portable", "0b98be75d", "b652322cd", ""),
]
EUTHYNA_WORDS = re.compile(
    r"\b(CVE-\d{4}-\d+|security|vuln|vulnerabilit(y|ies)|exploit|xss|csrf|ssrf|injection|permission|authn?|oauth"
    r"|access control|hardening|malicious|malware|unsafe)\b|\b(sanitiz|authoriz|authenticat|credential|privileg)"
    r"|漏洞|安全",
    re.IGNORECASE,
)
EUTHYNA_FIX = re.compile(r"^(fix|bugfix|hotfix|patch)\b|\b(fixes|fixed|fixing|patches|revert\w*)\b", re.IGNORECASE)


def clone(name: str) -> str:
    return str(Path(os.environ["ONUS_REPOSITORIES"]) / name)


def euthyna_flags(repository: str, commit: str) -> bool:
    subject, *patch = output(["git", "-C", repository, "show", "-U0", "--format=%s", commit], (0, 128)).split("\n")
    changed = (line for line in patch if line.startswith(("+", "-")) and not line.startswith(("+++", "---")))
    in_diff = not EUTHYNA_FIX.search(subject) and any(EUTHYNA_WORDS.search(line) for line in changed)
    return bool(EUTHYNA_WORDS.search(subject)) or in_diff


def classifier() -> None:
    with (ROOT / "bench/security-fixes.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["split"] == "test"]
    ours: set[str] = set()
    for name in {row["repository"] for row in rows}:
        commits = [row["commit"] for row in rows if row["repository"] == name]
        lines = output([ROOT / "target/release/examples/classify", clone(name), *commits]).splitlines()
        ours |= {line.split()[0] for line in lines if line.endswith(" security")}
    theirs = {row["commit"] for row in rows if euthyna_flags(clone(row["repository"]), row["commit"])}
    true = {row["commit"] for row in rows if row["label"] == "security"}
    for measure, whole in (("precision", None), ("recall", true)):
        mine, peer = (len(flagged & true) / len(whole or flagged) for flagged in (ours, theirs))
        what = f"Security fixes among {len(rows)} held-out commits, {measure}"
        report(what, f"{mine:.2f} (euthyna's rules: {peer:.2f})", "0.9", mine >= 0.9)


def real_cases() -> None:
    right = 0
    for name, base, head, fix in CASES:
        facts = json.loads(
            output([ONUS, "history", "--json", "--repo", clone(name), "--base", base, "--head", head], (0, 10))
        )["facts"]
        flagged = [fact["evidence"]["commit"] for fact in facts if fact["flagged"]]
        right += any(commit.startswith(fix) for commit in flagged) if fix else not flagged
    report("Real changes judged right, with no list of fixes", f"{right} of {len(CASES)}", "all", right == len(CASES))


def ordinary_commits() -> None:
    """The newest 40 commits of five projects. Each flag is printed, for a reader to say whether it has a cause."""
    flagged = 0
    for name in ("curl/curl", "expressjs/express", "libexpat/libexpat", "madler/zlib", "pallets/werkzeug"):
        for commit in output(["git", "-C", clone(name), "rev-list", "--no-merges", "-40", "HEAD"]).split():
            command = [ONUS, "history", "--json", "--repo", clone(name), "--base", f"{commit}^", "--head", commit]
            facts = [fact["statement"] for fact in json.loads(output(command, (0, 2, 10)))["facts"] if fact["flagged"]]
            flagged += bool(facts)
            if facts:
                print(name, commit[:10], *facts, file=sys.stderr)
    report("Ordinary commits that `history` flags", f"{flagged} of 200", "3% without cause")


def speed(since: str, findings_count: int) -> None:
    old = f"V_{since.replace('.', '_')}_P1"
    git = ["git", "-C", clone("openssh/openssh-portable")]
    stats = [line.split("\t") for line in output([*git, "diff", "--numstat", "--no-renames", old, NEW]).splitlines()]
    files = [path for _, deleted, path in stats if deleted not in ("0", "-")]
    history = [ONUS, "history", "--repo", git[2], "--base", old, "--head", NEW]
    ours, blames = paired(
        1,
        lambda _: cost(history, (0, 10)).seconds,
        lambda _: sum(cost([*git, "blame", old, "--", path]).seconds for path in files),
    )
    report(
        f"`history` on OpenSSH {since} to 9.8, {len(files)} files",
        f"{ours / blames:.2f} of one `git blame` a file ({ours:.1f} s)",
        "below 1",
        ours < blames,
    )

    commits = output([*git, "rev-list", f"-{findings_count}", NEW]).split()
    findings = (
        f"BUG #{n} INCONCLUSIVE - odd\nEvidence: log.c:L{n % 400 + 1} (commit {commit[:9]})\nGate 2 NOT EVALUATED: no\n"
        for n, commit in enumerate(commits, 1)
    )
    Path("report.md").write_text("".join(findings))
    ours, shows = paired(
        5,
        lambda _: cost([ONUS, "gate", "report.md", "--cwd", git[2]]).seconds,
        lambda _: sum(cost([*git, "show", f"{commit}:log.c"]).seconds for commit in commits),
    )
    report(
        f"`gate` on {findings_count:,} findings",
        f"{ours / shows:.2f} of one `git show` a citation ({ours * 1000:.0f} ms)",
        "below 1",
        ours < shows,
    )


def run() -> None:
    if "ONUS_REPOSITORIES" not in os.environ:
        report("Audit", "not measured: set ONUS_REPOSITORIES", met=False)
        return
    # These commands write no ledger unless one is named.
    del os.environ["ONUS_LEDGER"]
    real_cases()
    classifier()
    ordinary_commits()
    speed("9.7", 100)
    speed("8.8", 1000)
