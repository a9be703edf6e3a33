//! Builds the C that runs beside a target: the harness, as a program and as a library to preload, and the runtime.

use std::path::PathBuf;

const BUILDS: [(&str, &str); 4] = [
    (
        "machine.so",
        "src/linux/machine/machine.c -shared -fvisibility=hidden -fno-lto -U_FORTIFY_SOURCE -Wl,-z,now -s -ldl",
    ),
    ("harness", "src/linux/harness.c -pie -Wl,-z,now -s -ldl"),
    (
        "harness.so",
        "src/linux/harness.c -shared -DPRELOAD -Wl,-z,now -s -ldl",
    ),
    // The user's compiler links this one, and may not be the compiler that builds it.
    (
        "runtime.o",
        "src/linux/runtime.c -c -fvisibility=hidden -fno-lto",
    ),
];

fn main() {
    println!("cargo::rustc-check-cfg=cfg(runs_code)");
    println!("cargo::rerun-if-changed=src/linux");
    let setting = |name| std::env::var(name).unwrap_or_default();
    if setting("CARGO_CFG_TARGET_OS") != "linux" || setting("CARGO_CFG_TARGET_ARCH") != "x86_64" {
        return;
    }
    println!("cargo::rustc-cfg=runs_code");
    for (file, arguments) in BUILDS {
        let mut command = cc::Build::new()
            .debug(false)
            .opt_level(2)
            .get_compiler()
            .to_command();
        // The stack protector reads thread storage, which the harness swaps for a static program's.
        command
            .args(["-fPIC", "-fno-stack-protector"])
            .args(arguments.split(' '));
        let status = command
            .arg("-o")
            .arg(PathBuf::from(setting("OUT_DIR")).join(file))
            .status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "cannot compile {file}: {command:?}"
        );
    }
}
