//! Builds the harness that calls into a target: once as a program, and once as a library to preload.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=src/linux/harness.c");
    println!("cargo::rustc-check-cfg=cfg(runs_code)");
    let setting = |name| std::env::var(name).unwrap_or_default();
    if (setting("CARGO_CFG_TARGET_OS"), setting("CARGO_CFG_TARGET_ARCH")) != ("linux".into(), "x86_64".into()) {
        return;
    }
    println!("cargo::rustc-cfg=runs_code");
    for (file, flags) in [("harness", &["-pie"][..]), ("harness.so", &["-shared", "-DPRELOAD"])] {
        let mut command = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
        // The stack protector reads thread storage, which the harness swaps for a static program's.
        command.args(["-fPIC", "-fno-stack-protector", "-Wl,-z,now", "-s", "src/linux/harness.c", "-ldl"]).args(flags);
        let status = command.arg("-o").arg(PathBuf::from(setting("OUT_DIR")).join(file)).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile the harness: {command:?}");
    }
}
