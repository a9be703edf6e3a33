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
int peek(void) { return getenv("ONUS_AUTHORIZATION") != 0; }
int linger(const char *mark) { int p[2]; pipe2(p, O_CLOEXEC); if (!fork()) { setsid(); execl("/bin/sleep", "sleep", mark, 0); } close(p[1]); return read(p[0], p, 1); }
"#;

/// Whether a `sleep` with this argument exists.
pub fn is_running(mark: &str) -> bool {
    let is_it = |entry: std::fs::DirEntry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|line| line == format!("sleep\0{mark}\0").as_bytes())
    };
    std::fs::read_dir("/proc").unwrap().flatten().any(is_it)
}

fn probed() -> Desk {
    let desk = Desk::with_library(PROBES);
    desk.tool("cc -g -w -D_GNU_SOURCE -shared -fPIC t.c -o t.so");
    desk.write("without.c", WITHOUT);
    desk.tool("cc without.c -o without");
    desk
}

fn without(desk: &Desk, calls: [u32; 2], line: &str) -> Ran {
    Ran::of(
        desk.command(desk.path("without").to_str().unwrap())
            .args(calls.map(|call| call.to_string()))
            .arg(ONUS)
            .args(words(line)),
    )
}

#[test]
fn each_isolation_holds_and_is_named() {
    let desk = probed();
    let (tcp, _unix) = (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(desk.path("socket")).unwrap());
    let outside = |name| desk.path(name).display().to_string();
    desk.write("kept", "text");
    for (lacking, sandbox) in
        [(NOTHING, "namespaces+landlock+seccomp"), (UNSHARE, "landlock+seccomp"), (LANDLOCK, "namespaces+seccomp")]
    {
        let call = |line: &str| {
            let ran = without(&desk, [lacking; 2], &format!("--json call t.so {line}")).exits(0).json();
            assert_eq!(ran["record"]["environment"]["id"], sandbox);
            text(&ran["observed"]).to_owned()
        };
        assert_eq!([call("create in-scratch"), call("create /dev/null")], ["1", "1"]);
        for attempt in [
            format!("create {}", outside("new")),
            format!("create {}", outside(".onus/ledger.db")),
            format!("spoil {}", outside("kept")),
            format!("dial {}", tcp.local_addr().unwrap().port()),
            format!("knock {}", outside("socket")),
            "peek".to_owned(),
            "linger 4343".to_owned(),
        ] {
            assert_eq!(call(&attempt), "0", "{attempt} under {sandbox}");
        }
        assert!(!is_running("4343") && desk.read("kept") == "text");
        assert_ne!(desk.path("kept").metadata().unwrap().permissions().mode() & 0o777, 0o777);
    }
}

#[test]
fn with_no_isolation_it_runs_only_under_the_flag() {
    let desk = probed();
    let line = format!("--json call t.so create {}", desk.path("new").display());
    without(&desk, [UNSHARE, LANDLOCK], &line).exits(2).says("--no-sandbox");
    assert!(!desk.path("new").exists());
    let record = without(&desk, [UNSHARE, LANDLOCK], &format!("{line} --no-sandbox")).exits(0).json()["record"].take();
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
