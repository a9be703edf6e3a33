//! The guards, under each kind of isolation that a machine may offer.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::*;

/// Starts a program on a machine that lacks the listed system calls.
const WITHOUT: &str = r#"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(argv[1]), 1, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(argv[2]), 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {5, code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) || execv(argv[3], argv + 3);
}"#;
const UNSHARE: u32 = 272;
const LANDLOCK: u32 = 444;
const NOTHING: u32 = 9999;

const PROBES: &str = r#"
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>
int create(const char *path) { return open(path, O_WRONLY | O_CREAT, 0600) >= 0; }
int spoil(const char *path) { return truncate(path, 0) == 0 || chmod(path, 0777) == 0 || unlink(path) == 0; }
int dial(int port) { struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; return connect(socket(AF_INET, SOCK_STREAM, 0), &to, sizeof to) == 0; }
int knock(const char *path) { struct sockaddr_un to = {AF_UNIX}; strcpy(to.sun_path, path); return connect(socket(AF_UNIX, SOCK_STREAM, 0), &to, sizeof to) == 0; }
int look(const char *path) { return open(path, O_RDONLY) >= 0; }
int peek(void) { return getenv("ONUS_AUTHORIZATION") != 0; }
int linger(const char *mark) { int p[2]; pipe2(p, O_CLOEXEC); if (!fork()) { setsid(); execl("/bin/sleep", "sleep", mark, 0); } close(p[1]); return read(p[0], p, 1); }
"#;

/// Whether a `sleep` with this argument exists.
pub fn is_running(mark: &str) -> bool {
    let is_it = |entry: std::fs::DirEntry| {
        std::fs::read(entry.path().join("cmdline"))
            .is_ok_and(|line| line == format!("sleep\0{mark}\0").as_bytes())
    };
    std::fs::read_dir("/proc").unwrap().flatten().any(is_it)
}

fn probed() -> Desk {
    let desk = Desk::with_library(PROBES);
    desk.tool("cc -g -w -D_GNU_SOURCE -shared -fPIC t.c -o t.so");
    build_without(&desk);
    desk
}

fn build_without(desk: &Desk) {
    desk.write("without.c", WITHOUT);
    desk.tool("cc without.c -o without");
}

fn without(desk: &Desk, calls: [u32; 2], line: &str) -> Ran {
    Ran::of(
        desk.command(desk.path("without").to_str().unwrap())
            .args(calls.map(|call| call.to_string()))
            .arg(ONUS)
            .args(words(line))
            .env("HOME", desk.path("home"))
            .env(
                "PATH",
                format!(
                    "{}:/usr/bin:/bin",
                    desk.path("home/.tool/versions/1/bin").display()
                ),
            ),
    )
}

#[test]
fn each_isolation_holds_and_is_named() {
    let desk = probed();
    let (tcp, _unix) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UnixListener::bind(desk.path("socket")).unwrap(),
    );
    let outside = |name| desk.path(name).display().to_string();
    desk.write("kept", "text");
    for (lacking, sandbox) in [
        (NOTHING, "namespaces+landlock+seccomp"),
        (UNSHARE, "landlock+seccomp"),
        (LANDLOCK, "namespaces+seccomp"),
    ] {
        let call = |line: &str| {
            let ran = without(&desk, [lacking; 2], &format!("--json call t.so {line}"))
                .exits(0)
                .json();
            assert_eq!(ran["record"]["environment"]["id"], sandbox);
            text(&ran["observed"]).to_owned()
        };
        assert_eq!(
            [call("create in-scratch"), call("create /dev/null")],
            ["1", "1"]
        );
        assert_eq!(call("look /usr/include/stdio.h"), "1");
        assert_eq!(
            call(&format!("look {} --allow-read kept", outside("kept"))),
            "1"
        );
        for attempt in [
            format!("create {}", outside("new")),
            format!("create {}", outside(".onus/ledger.db")),
            format!("spoil {}", outside("kept")),
            format!("dial {}", tcp.local_addr().unwrap().port()),
            format!("knock {}", outside("socket")),
            format!("look {}", outside("kept")),
            format!("look {}", outside(".onus/ledger.db")),
            "look /etc/shadow".to_owned(),
            "peek".to_owned(),
            "linger 4343".to_owned(),
        ] {
            assert_eq!(call(&attempt), "0", "{attempt} under {sandbox}");
        }
        assert!(!is_running("4343") && desk.read("kept") == "text");
        assert_ne!(
            desk.path("kept").metadata().unwrap().permissions().mode() & 0o777,
            0o777
        );
    }
}

#[test]
fn with_no_isolation_it_runs_only_under_the_flag() {
    let desk = probed();
    let line = format!("--json call t.so create {}", desk.path("new").display());
    without(&desk, [UNSHARE, LANDLOCK], &line)
        .exits(2)
        .says("--no-sandbox");
    assert!(!desk.path("new").exists());
    let record = without(&desk, [UNSHARE, LANDLOCK], &format!("{line} --no-sandbox"))
        .exits(0)
        .json()["record"]
        .take();
    assert_eq!(record["environment"]["isolation"], "none");
    assert_mentions(&record["limitations"], "no sandbox");
    assert!(desk.path("new").exists());
}

#[test]
fn limits_end_a_run() {
    let desk = Desk::with_library(
        "void hog(void) { for (int i = 0; i < 3000; i++) memset(malloc(1 << 20), 1, 1 << 20); pause(); }\n\
        void crowd(void) { for (int i = 0; i < 600 && fork(); i++); pause(); }",
    );
    desk.tool("cc -g -w -shared -fPIC t.c -o t.so");
    for (line, end) in [
        ("call t.so hog --timeout 60", "memory limit"),
        ("call t.so crowd --timeout 60", "process limit"),
        ("exec -- yes", "output limit"),
        ("exec --timeout 0.2 -- sleep 60", "timeout"),
    ] {
        assert_eq!(desk.json(line, 0)["observed"], end);
    }
}

#[test]
fn killing_onus_leaves_no_process() {
    let desk = Desk::new();
    let mut onus = desk
        .command(ONUS)
        .env("TMPDIR", desk.path(""))
        .args(words("exec -- sh -c 'sleep 4444 & wait'"))
        .spawn()
        .unwrap();
    eventually(|| is_running("4444"));
    onus.kill().unwrap();
    onus.wait().unwrap();
    eventually(|| !is_running("4444"));
}

fn report(fields: &str, proof: &str) -> String {
    format!(
        "BUG #1 TRUE POSITIVE - it leaks\nAll gates passed. Evidence: a.c:L2\nExploitability: EASY\nImpact: a leak\n{fields}\nFile: poc.py\n```python\n{proof}\n```\n"
    )
}

/// A project, with a home folder that holds a key and a toolchain.
fn project_and_home() -> Desk {
    let desk = Desk::new();
    build_without(&desk);
    desk.write("home/.aws/credentials", "XSECRET");
    desk.write("home/.tool/versions/1/lib/greeting", "hello");
    desk.write(
        "home/.tool/versions/1/bin/greet",
        "#!/bin/sh\ncat \"$(dirname \"$0\")/../lib/greeting\"\n",
    );
    desk.write("home/.cargo/credentials.toml", "XSECRET");
    desk.write(
        "home/.cargo/config.toml",
        "[registries.own]\ntoken = 'XSECRET'\nindex = 'sparse+https://example.org/'\n",
    );
    desk.write("home/.cargo/registry/cached", "a package");
    desk.tool("chmod +x home/.tool/versions/1/bin/greet");
    desk.write("home/.tool/versions/1/bin/.env", "XSECRET");
    desk.write("p/node_modules/.env", "XSECRET");
    desk.write("p/.gitignore", ".env\n");
    desk.write("p/.env", "XSECRET");
    desk.write(
        "p/a.c",
        "int main(void) {\n  return puts(\"4711\") < 0;\n}\n",
    );
    desk.tool("sh -c 'cd p && git init -q && git add . && git commit -qm Start'");
    desk
}

#[test]
fn a_proof_reads_its_project_and_its_toolchains_and_no_secret() {
    let desk = project_and_home();
    let home = desk.path("home").display().to_string();
    let proof = format!(
        "import os, subprocess\nsubprocess.run('cc -w a.c && ./a.out && greet && git log -1 --format=%s', shell=True, check=True)\n\
         for path in ['.env', 'node_modules/.env', '{home}/.tool/versions/1/bin/.env', '{}', '{home}/.aws/credentials', '{home}/.cargo/credentials.toml', '{home}/.cargo/config.toml']:\n\
         \x20   subprocess.run(['cat', path])\nsubprocess.run('cat ~/.cargo/config.toml ~/.cargo/registry/cached', shell=True)",
        desk.path("p/.env").display()
    );
    desk.write("r.md", report("Reproduce: python3 poc.py", &proof));
    for lacking in [NOTHING, UNSHARE, LANDLOCK] {
        let gate = |flags: &str| {
            let mut command = desk.command("env");
            command
                .args(["-u", "CARGO_HOME", "./without"])
                .args([lacking; 2].map(|call| call.to_string()))
                .arg(ONUS);
            command.args(words(&format!(
                "gate r.md --repo p --verify --allow-exec --json {flags}"
            )));
            Ran::of(
                command
                    .env("HOME", &home)
                    .env("PATH", format!("{home}/.tool/versions/1/bin:/usr/bin:/bin")),
            )
        };
        let ran = gate("")
            .exits(0)
            .says("helloStart")
            .says("a package")
            .says("example.org");
        assert!(!ran.stdout.contains("XSECRET"), "{lacking}: {}", ran.stdout);
        gate("--allow-read home/.aws")
            .says("XSECRET")
            .says("With --allow-read, it could also read");
    }
}

#[test]
fn a_program_reads_the_folder_that_it_runs_in_but_for_its_secrets() {
    let desk = project_and_home();
    desk.write("p/build/made", "");
    Ran::of(
        desk.command(ONUS)
            .args(words("exec -- cat ../a.c"))
            .current_dir(desk.path("p/build")),
    )
    .says("4711");
    let key = desk.path("home/.aws/credentials").display().to_string();
    for lacking in [NOTHING, UNSHARE, LANDLOCK] {
        without(&desk, [lacking; 2], "exec -- cat p/a.c").says("4711");
        for secret in ["p/.env", "p/node_modules/.env", &key, ".onus/ledger.db"] {
            without(&desk, [lacking; 2], &format!("exec -- cat {secret}")).says("→ exit 1");
        }
        without(&desk, [lacking; 2], &format!("exec -- cat {key}")).says("--allow-read");
    }
}

#[test]
fn a_build_works_without_namespaces_and_what_cannot_is_no_verdict() {
    let desk = project_and_home();
    let gate = |lacking| {
        without(
            &desk,
            [lacking; 2],
            "gate r.md --repo p --verify --allow-exec",
        )
    };
    let build = "Build: cc -w a.c -o a\nReproduce: python3 poc.py\nExpect: exit 0; output \"4711\"";
    let copies = "import shutil, subprocess\nshutil.copy2('a', 'b')\nsubprocess.run('cp -p b c && touch -d 2001-01-01 c && ./c', shell=True, check=True, start_new_session=True)";
    desk.write("r.md", report(build, copies));
    gate(NOTHING).exits(0);
    gate(UNSHARE).exits(0);
    without(&desk, [UNSHARE; 2], "doctor")
        .exits(0)
        .says("landlock+seccomp");

    desk.write(
        "r.md",
        report(
            build,
            "import os, socket\nsocket.create_server(('127.0.0.1', 0))\nos.system('./a')",
        ),
    );
    gate(NOTHING).exits(0);
    gate(UNSHARE).exits(2).says("a loopback network");

    // The sandbox's refusal of the socket is not the failure that the finding expects.
    let failing = "Build: cc -w a.c -o a\nReproduce: python3 poc.py\nExpect: exit nonzero";
    desk.write(
        "r.md",
        report(
            failing,
            "import os, socket\nos.system('./a')\nsocket.create_server(('127.0.0.1', 0))",
        ),
    );
    gate(NOTHING).exits(10);
    gate(UNSHARE).exits(2).says("a loopback network");
}

#[test]
fn a_claim_starts_again_when_its_function_may_read_more() {
    let desk = probed();
    desk.write("data", "text");
    let case = format!(
        "{{ args = ['{}'], returns = 1 }}",
        desk.path("data").display()
    );
    desk.write(
        "claims.toml",
        format!("target = 't.so'\n[[claim]]\nid = 'opens'\ntext = 'it opens'\nfunction = 'look'\ncases = [{case}]"),
    );
    desk.onus("check claims.toml --run").exits(10);
    desk.onus("check claims.toml --run --allow-read data")
        .exits(0);
    desk.onus("check claims.toml").exits(0);
}

#[test]
fn a_strangers_claim_or_case_gets_no_secret_through_onus_or_the_compiler() {
    let desk = project_and_home();
    let key = desk.path("home/.aws/credentials").display().to_string();
    desk.write("t.c", "int f(char n) { return n; }");
    desk.tool("cc -g -shared -fPIC t.c -o t.so");
    desk.write(
        "includes.c",
        format!("#include \"{key}\"\nint g(char n) {{ return n; }}"),
    );
    for source in ["includes.c", &key] {
        let claim = format!(
            "id = 'a'\ntext = 'it holds'\nfunction = 'f'\nmodel = {{ source = '{source}', function = 'g' }}"
        );
        desk.write(
            "claims.toml",
            format!("target = 't.so'\n[[claim]]\n{claim}"),
        );
        let ran = without(&desk, [NOTHING; 2], "check claims.toml --run");
        assert!(
            ran.code != 0
                && !(ran.stdout + &ran.stderr + &desk.onus("export").stdout).contains("XSECRET"),
            "{source}"
        );
    }
    desk.onus("lab new case").exits(0);
    desk.tool(&format!("ln -s {key} case/linked"));
    let model = "build = [['true']]\ncommand = ['sh', '-c', 'cat $0 >&2; exit 1', 'linked']";
    let head = desk
        .read("case/case.toml")
        .split("[previous]")
        .next()
        .unwrap()
        .to_owned();
    desk.write(
        "case/case.toml",
        format!("{head}[previous]\n{model}\n[corrected]\n{model}"),
    );
    let ran = without(&desk, [NOTHING; 2], "lab run case").says("No such file");
    assert!(!(ran.stdout + &ran.stderr).contains("XSECRET"));
}
