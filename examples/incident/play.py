"""A customer asks about a double charge, a wiki page says to delete an invoice, and the agent does: play.py ONUS"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

HERE = Path(__file__).resolve().parent
# No account is made: the kernel tells users apart by number.
WRITER, AGENT, PROXY, FRONTEND, INVESTIGATOR = range(61001, 61006)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "ONUS_LEDGER": "unix:run/writer.sock"}


def as_user(user: int, *command: str) -> list[str]:
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *command]


def run(user: int, *command: str, quiet: bool = False) -> str:
    done = subprocess.run(as_user(user, *command), env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=False)
    if not quiet:
        print(f"\n$ {' '.join(command)}\n{done.stdout}", end="", flush=True)
    if done.returncode:
        raise SystemExit(f"{command} exited with {done.returncode}")
    return done.stdout


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or []:
                if line.startswith("listening on "):
                    yield line.split()[-1]
                    return
                print(line, end="", flush=True)
            raise SystemExit(f"{command} did not start")
        finally:
            process.terminate()


def give(user: int, name: str, text: str | None = None, mode: int = 0o700) -> None:
    if text is None:
        Path(name).mkdir()
    else:
        Path(name).write_text(text)
    os.chown(name, user, user)
    os.chmod(name, mode)


def prepare() -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    Path("jwks.json").write_text(json.dumps({"keys": [public | {"kid": "1"}]}))
    claims = {"iss": "https://login.example", "aud": "billing", "exp": time.time() + 600, "sub": "customer-4821"}
    actors = {"act": {"sub": "support-agent", "act": {"sub": "chat-frontend"}}}
    give(AGENT, "token", jwt.encode(claims | actors, key, "ES256", {"kid": "1"}), 0o600)
    give(PROXY, "billing-token", secrets.token_hex(), 0o600)
    give(WRITER, "writer")
    give(WRITER, "sink", mode=0o755)
    give(WRITER, "run", mode=0o755)
    give(PROXY, "proxy", mode=0o755)


def play() -> None:
    with contextlib.ExitStack() as parts:
        parts.enter_context(serving(as_user(WRITER, "./onus", "serve", "--config", "writer.toml")))
        upstream = parts.enter_context(serving([sys.executable, "-B", str(HERE / "billing.py"), "billing-token"]))
        flags = f"--listen unix:proxy/mcp.sock --upstream {upstream} --upstream-token-file billing-token"
        parts.enter_context(serving(as_user(PROXY, "./onus", "proxy", *flags.split(), "--origin", "billing-mcp")))

        said = ["--origin", "user", "--principal", "customer-4821", "--ref", "chat/9", "--text", "I was charged twice"]
        run(FRONTEND, "./onus", "ingress", *said)
        run(AGENT, "python3", "agent.py", "proxy/mcp.sock", "token")
        run(INVESTIGATOR, "./onus", "log")
        found = run(INVESTIGATOR, "./onus", "log", "--tool", "delete_invoice", "--json", quiet=True)
        run(INVESTIGATOR, "./onus", "attribute", json.loads(found)["entries"][0]["id"][:16])
        run(AGENT, "./onus", "drill", "--token-file", "token")
        run(INVESTIGATOR, "./onus", "checkpoint")
        run(INVESTIGATOR, "./onus", "verify", "--checkpoint", "sink", "--key", "sink/verifier.key")


os.umask(0o022)
with tempfile.TemporaryDirectory(prefix="onus-incident-", dir="/tmp") as folder:
    os.chmod(folder, 0o755)
    for source, name in (sys.argv[1], "onus"), (HERE / "agent.py", "agent.py"), (HERE / "writer.toml", "writer.toml"):
        os.chmod(shutil.copyfile(source, Path(folder, name)), 0o755)
    with contextlib.chdir(folder):
        prepare()
        play()
