"""Import beside one hash of the same file, and how the ledger grows."""

import hashlib
import json
import multiprocessing
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

from measure import ONUS, cost, output, paired, report

BASELINE_SHA256 = "2c4198b353595f317759d82c5ead0283a9d76d748f407638500bd4271a63d1a3"
SUBJECT = '"architecture":"x86_64","digest":{"sha256":"' + "a" * 64 + '"},"format":"elf"'
PROVIDER = '{"id":"p","name":"p","version":"1"}'


def record(number: int, evidence_id: str | None) -> str:
    """Record `number` of REA's baseline; without an id, the text that its id is the hash of."""
    named, path = (f'"evidence_id":"ev_{evidence_id}",', ',"local_path":"t","name":"t"') if evidence_id else ("", "")
    return (
        f'{{"authority":"shipped-artifact","confidence":"observed","environment":null,{named}"evidence_links":[],'
        f'"limitations":[],"locations":[],"normalized_result":{{"ret":{2 * number}}},"operation":"call",'
        f'"parameters":{{"arg":{number}}},"predicate_type":"rea.analysis/v2","provider":{PROVIDER},"raw_result":null,'
        f'"schema_version":2,"subject":{{{SUBJECT}{path}}}}}'
    )


def write_bundle(count: int) -> None:
    ids = sorted((hashlib.sha256(record(n, None).encode()).hexdigest(), n) for n in range(count))
    with Path(f"{count}.json").open("w") as out:
        out.write(f'{{"artifacts":[{{{SUBJECT}}}],"bundle_version":2,"captures":[],"environments":[],')
        out.write(f'"providers":[{PROVIDER}],"records":[')
        out.writelines(("," if at else "") + record(n, evidence_id) for at, (evidence_id, n) in enumerate(ids))
        out.write('],"scenarios":[],"unknowns":[]}')


def first_page(ledger: str) -> float:
    """From the start of `onus view` to the last byte of its first page."""
    started = time.perf_counter()
    with subprocess.Popen([ONUS, "view", "--ledger", ledger], stderr=subprocess.PIPE, text=True) as view:
        try:
            url = next(line for line in view.stderr or [] if line.startswith("listening")).split()[-1]
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
            return time.perf_counter() - started
        finally:
            view.terminate()


def start() -> None:
    output(["git", "init", "empty"])
    Path("one.json").write_text(json.dumps({"operation": "note", "normalized_result": 1}))
    known = json.loads(output([ONUS, "record", "one.json", "--json"]))["evidence_id"]
    git, *ours = paired(
        201,
        lambda _: cost(["git", "-C", "empty", "status"]).seconds,
        lambda _: cost([ONUS, "--help"]).seconds,
        lambda _: cost([ONUS, "show", known]).seconds,
    )
    for what, seconds in zip(("--help", "show"), ours, strict=True):
        measured = f"{seconds / git:.2f} times `git status` in an empty repository ({seconds * 1000:.1f} ms)"
        most = 3 if what == "show" else 2
        report(f"`onus {what}`", measured, f"{most} times", seconds <= most * git)


def run() -> None:
    # In other processes, because a child's peak memory starts at its parent's.
    with multiprocessing.Pool() as pool:
        pool.map(write_bundle, [100_000, 1_000_000])
    if BASELINE_SHA256 not in output(["openssl", "sha256", "100000.json"]):
        raise SystemExit("this is not the baseline bundle")
    output(["sync"])
    peaks: dict[int, float] = {}

    def load(count: int) -> float:
        shutil.rmtree(str(count), ignore_errors=True)
        spent = cost([ONUS, "import", f"{count}.json", "--ledger", str(count)])
        peaks[count] = spent.megabytes
        return spent.seconds

    small, hashed, large = paired(
        3,
        lambda _: load(100_000),
        lambda _: cost(["openssl", "sha256", "100000.json"]).seconds,
        lambda _: load(1_000_000),
    )
    most = 35 if "sha_ni" in Path("/proc/cpuinfo").read_text() else 14
    measured = f"{small / hashed:.1f} times `openssl sha256` ({small:.2f} s), {peaks[100_000]:.0f} MB"
    report(
        "Import of 100,000 records", measured, f"{most} times, 200 MB", small / hashed <= most and peaks[100_000] < 200
    )
    measured = f"{large / small / 10:.2f} times the time per record, {peaks[1_000_000]:.0f} MB"
    report("Import of 1,000,000", measured, "1.5 times", large / small <= 15)
    verify = cost([ONUS, "verify", "--ledger", "1000000"])
    report(
        "`verify` at 1,000,000", f"{verify.megabytes:.0f} MB, {verify.seconds:.1f} s", "200 MB", verify.megabytes < 200
    )

    def append(ledger: str, number: int) -> float:
        Path("one.json").write_text(json.dumps({"operation": "note", "normalized_result": number}))
        return cost([ONUS, "record", "one.json", "--ledger", ledger]).seconds

    def show(ledger: str, number: int) -> float:
        return cost(
            [ONUS, "show", hashlib.sha256(record(number, None).encode()).hexdigest(), "--ledger", ledger]
        ).seconds

    times = paired(
        31,
        lambda n: show("100000", n),
        lambda n: show("1000000", n),
        lambda n: append("100000", n),
        lambda n: append("1000000", n),
        lambda n: cost([ONUS, "prove", str(n * 3001), "--ledger", "100000"]).seconds,
        lambda n: cost([ONUS, "prove", str(n * 30011), "--ledger", "1000000"]).seconds,
    )
    for what, (before, after) in (("`show`", times[:2]), ("One append", times[2:4]), ("`prove`", times[4:])):
        measured = f"{after / before:.2f} times that at 100,000 ({after * 1000:.1f} ms)"
        report(f"{what} at 1,000,000", measured, "no slower", after / before < 1.2)
    before, after = paired(5, lambda _: first_page("100000"), lambda _: first_page("1000000"))
    measured = f"{after / before:.2f} times that at 100,000 ({after * 1000:.0f} ms)"
    report("The first page of `view` at 1,000,000", measured, "a second", after < 1)
