"""Makes the same few packages in each ecosystem's own form, and serves npm's on loopback while a command runs."""

import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import urllib.parse
import zipfile
from pathlib import Path

# Each version with what it needs: `top` needs an older `leaf` than the newest.
PACKAGES = {
    "leaf": {"1.0.0": {}, "1.10.0": {}},
    "top": {"1.0.0": {"leaf": "1.0.0", "deep": "1.2.0"}},
    "deep": {"1.2.0": {}},
    "other": {"1.3.0": {}},
}
RELEASES = [(name, version, needs) for name, versions in PACKAGES.items() for version, needs in versions.items()]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_zip(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def crates():
    for name, version, needs in RELEASES:
        folder = f"registry/{name}-{version}"
        needed = "".join(f'{other} = "1"\n' for other in needs)
        write(f"{folder}/Cargo.toml", f'[package]\nname = "{name}"\nversion = "{version}"\n[dependencies]\n{needed}')
        write(f"{folder}/src/lib.rs", "")
        write(f"{folder}/.cargo-checksum.json", json.dumps({"files": {}, "package": "0" * 64}))


def wheels():
    for name, version, needs in RELEASES:
        needed = "".join(f"Requires-Dist: {other}=={pinned}\n" for other, pinned in needs.items())
        info = f"{name}-{version}.dist-info"
        files = {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needed}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        write_zip(f"registry/{name}-{version}-py3-none-any.whl", files)


def modules():
    for name, version, needs in RELEASES:
        module, folder = f"example.org/{name}", f"registry/example.org/{name}/@v"
        needed = "".join(f"require example.org/{other} v{pinned}\n" for other, pinned in needs.items())
        imports = "".join(f'import _ "example.org/{other}"\n' for other in needs)
        go_mod = f"module {module}\ngo 1.16\n{needed}"
        write(f"{folder}/list", "".join(f"v{known}\n" for known in PACKAGES[name]))
        write(f"{folder}/v{version}.mod", go_mod)
        write(f"{folder}/v{version}.info", json.dumps({"Version": f"v{version}"}))
        files = {f"{module}@v{version}/go.mod": go_mod, f"{module}@v{version}/a.go": f"package {name}\n{imports}"}
        write_zip(f"{folder}/v{version}.zip", files)


def npm(command):
    pages = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(urllib.parse.unquote(self.path))
            self.send_response(200 if page else 404)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(page or b"{}")

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    address = f"http://127.0.0.1:{server.server_port}"
    for name in [*PACKAGES, "@scope/other"]:
        plain, versions = name.split("/")[-1], {}
        for version, needs in PACKAGES[plain].items():
            manifest = {"name": name, "version": version, "dependencies": needs}
            packed, text = io.BytesIO(), json.dumps(manifest).encode()
            with tarfile.open(fileobj=packed, mode="w:gz") as archive:
                entry = tarfile.TarInfo("package/package.json")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text))
            path = f"/{name}/-/{plain}-{version}.tgz"
            pages[path] = packed.getvalue()
            dist = {"tarball": address + path, "shasum": hashlib.sha1(pages[path]).hexdigest()}
            versions[version] = {**manifest, "dist": dist}
        pages[f"/{name}"] = json.dumps({"name": name, "versions": versions, "dist-tags": {"latest": version}}).encode()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"PATH": os.environ["PATH"], "HOME": os.path.abspath("../home"), "npm_config_registry": address}
    if "cli-dist" in " ".join(command):
        settings |= {
            "YARN_NPM_REGISTRY_SERVER": address,
            "YARN_UNSAFE_HTTP_WHITELIST": "127.0.0.1",
            "YARN_NODE_LINKER": "node-modules",
            "YARN_ENABLE_TELEMETRY": "0",
        }
    else:
        settings |= {"YARN_REGISTRY": address, "YARN_DISABLE_SELF_UPDATE_CHECK": "true"}
    settings |= {f"npm_config_{switch}": "false" for switch in ["audit", "fund", "update_notifier"]}
    sys.exit(subprocess.call(command, env=settings))


if sys.argv[1] == "npm":
    npm(sys.argv[2:])
else:
    {"crates": crates, "wheels": wheels, "modules": modules}[sys.argv[1]]()
