//! What a target loads is part of what ran.

use crate::support::*;

/// Builds a library whose `k` gives 1, but for `odd` at one input that no chosen input hits.
fn build_k(desk: &Desk, path: &str, odd: u8) {
    desk.write(
        "k.c",
        format!("int k(int n) {{ return n == 40123 ? {odd} : 1; }}"),
    );
    desk.tool(&format!("cc -shared -fPIC k.c -o {path}"));
}

#[test]
fn claims_start_again_when_a_library_changes() {
    let opening = "#include <dlfcn.h>\nint f(unsigned short n) { static int (*k)(int); if (!k) k = dlsym(dlopen(\"libk.so\", RTLD_NOW), \"k\"); return n + k(n); }";
    let through_another = "int middle(int); int f(unsigned short n) { return n + middle(n); }";
    for (source, needs) in [(opening, ""), (through_another, "-lmiddle")] {
        let desk = Desk::new();
        build_k(&desk, "libk.so", 1);
        desk.write("middle.c", "int k(int); int middle(int n) { return k(n); }");
        desk.write("t.c", source);
        desk.tool("cc -shared -fPIC middle.c -o libmiddle.so -L. -lk -Wl,-rpath,$ORIGIN");
        desk.tool(&format!(
            "cc -g -shared -fPIC t.c -o t.so -L. {needs} -Wl,-rpath,$ORIGIN"
        ));
        desk.claim("int f(unsigned short n)", "expect = 'n + 1'");
        desk.verdict("--run", 0);
        desk.verdict("", 0);
        build_k(&desk, "libk.so", 2);
        assert_mentions(&desk.verdict("", 2)["limitations"], "libk.so do not count");
        desk.onus("report").exits(2);
        assert_eq!(
            desk.verdict("--run", 10)["counterexample"]["args"],
            json!(["40123"])
        );
        desk.tool("mv t.so gone.so");
        desk.onus("report").exits(10);
        desk.tool("mv gone.so t.so");
        build_k(&desk, "libk.so", 1);
        desk.verdict("", 0);
    }
}

#[test]
fn two_builds_do_not_borrow_each_others_libraries() {
    let desk = Desk::new();
    for (folder, more) in [(".", ""), ("other", "int more;")] {
        desk.write(
            &format!("{folder}/t.c"),
            format!("{more} int k(int); int f(unsigned short n) {{ return k(n); }}"),
        );
        build_k(&desk, &format!("{folder}/libk.so"), 1);
        desk.tool(&format!(
            "cc -shared -fPIC {folder}/t.c -o {folder}/t.so -L. -lk -Wl,-rpath,$ORIGIN"
        ));
    }
    desk.claim(
        "int f(unsigned short n)",
        "same_as = { target = 'other/t.so' }",
    );
    desk.verdict("--run", 0);
    build_k(&desk, "other/libk.so", 2);
    assert_mentions(
        &desk.verdict("--run", 2)["limitations"],
        "each build has its own libk.so",
    );
}

#[test]
fn a_program_ends_as_it_would_outside_the_sandbox() {
    let desk = Desk::new();
    desk.write("p.c", "#include <signal.h>\n#include <stdlib.h>\nint main(int n, char **v) { if (n == 2) v[0] = malloc(77), v[0] = 0; if (n == 3) raise(SIGINT); }");
    desk.tool("cc -fsanitize=address p.c -o p");
    for arguments in ["", "leak"] {
        let outside = Ran::of(
            desk.command(desk.path("p").to_str().unwrap())
                .args(words(arguments)),
        )
        .code;
        assert_eq!(
            desk.json(&format!("exec -- ./p {arguments}"), 0)["observed"],
            format!("exit {outside}")
        );
        assert_eq!(outside == 0, arguments.is_empty());
    }
    let in_background = desk.tool(&format!(
        "env --ignore-signal=INT {ONUS} --json exec -- ./p a b"
    ));
    assert_eq!(
        serde_json::from_str::<Value>(&in_background).unwrap()["observed"],
        "signal SIGINT"
    );
}
