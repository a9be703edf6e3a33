//! `.ci/fuzz` runs this under libFuzzer. `ONUS_FUZZ` names the target, and the first argument its corpus.
#![no_main]

use std::sync::LazyLock;

use onus_fuzz::Target;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    std::env::var("ONUS_FUZZ")
        .unwrap_or_default()
        .parse()
        .expect("ONUS_FUZZ names a target")
});

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpus) = std::env::args().nth(1).filter(|path| std::path::Path::new(path).is_dir()) {
        for (number, seed) in TARGET.seeds().iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus is writable");
        }
    },
    |input: &[u8]| drop(TARGET.run(input))
);
