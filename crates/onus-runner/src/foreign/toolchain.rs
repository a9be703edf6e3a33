//! The programs and Debian's packages that each platform needs.

use std::path::{Path, PathBuf};

use onus_binary::{Platform, System};
use onus_core::evidence::Architecture::{Arm, Arm64, X86, X86_64};
use onus_core::{Code, Error, Result, text};

use crate::find_program;

/// All on which a target runs as a guest.
pub const PLATFORMS: [Platform; 8] = [
    Platform::new(System::Windows, X86_64),
    Platform::new(System::Windows, X86),
    Platform::new(System::Apple, X86_64),
    Platform::new(System::Apple, Arm64),
    Platform::new(System::Linux, Arm64),
    Platform::new(System::Linux, X86),
    Platform::new(System::Linux, Arm),
    Platform {
        has_soft_floats: true,
        ..Platform::new(System::Linux, Arm)
    },
];

const APPLE_HEADERS: [&str; 14] = [
    "assert.h",
    "ctype.h",
    "errno.h",
    "inttypes.h",
    "math.h",
    "memory.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
    "strings.h",
    "sys/types.h",
    "time.h",
    "unistd.h",
    "wchar.h",
];

fn mingw_triple(platform: Platform) -> &'static str {
    if platform.architecture == X86 {
        "i686-w64-mingw32"
    } else {
        "x86_64-w64-mingw32"
    }
}

pub fn emulator_name(platform: Platform) -> Option<&'static str> {
    match platform.architecture {
        Arm64 => Some("qemu-aarch64"),
        Arm => Some("qemu-arm"),
        X86 | X86_64 => None,
    }
}

/// glibc's loader for the platform's processor.
pub fn loader(platform: Platform) -> PathBuf {
    platform
        .linux_libraries()
        .join(match platform.architecture {
            X86_64 => "/lib64/ld-linux-x86-64.so.2",
            X86 => "ld-linux.so.2",
            Arm64 => "ld-linux-aarch64.so.1",
            Arm if platform.has_soft_floats => "ld-linux.so.3",
            Arm => "ld-linux-armhf.so.3",
        })
}

/// The version of GCC on this machine, which is part of the names of its cross packages.
fn gcc_version() -> String {
    let versions = crate::readable::entries(Path::new("/usr/lib/gcc/x86_64-linux-gnu"));
    let newest = versions
        .filter_map(|(name, _)| name.parse::<u32>().ok())
        .max();
    newest.map_or_else(|| "12".to_owned(), |version| version.to_string())
}

fn missing_packages(platform: Platform) -> Vec<String> {
    let has_program = |name: &str| find_program(Path::new(name)).is_some();
    let mut wanted = vec![
        ("clang".to_owned(), has_program("clang")),
        ("lld".to_owned(), has_program("lld")),
    ];
    wanted.extend(emulator_name(platform).map(|name| ("qemu-user".to_owned(), has_program(name))));
    let debian_name = match platform.architecture {
        X86_64 => None,
        X86 => Some("i386"),
        Arm64 => Some("arm64"),
        Arm if platform.has_soft_floats => Some("armel"),
        Arm => Some("armhf"),
    };
    if let Some(name) = debian_name {
        let support = Path::new("/usr/lib/gcc-cross").join(platform.linux_triple());
        wanted.push((
            format!("libc6-dev-{name}-cross"),
            platform.linux_libraries().join("Scrt1.o").exists(),
        ));
        wanted.push((
            format!("libgcc-{}-dev-{name}-cross", gcc_version()),
            support.exists(),
        ));
    }
    if platform.system == System::Windows {
        let package = if platform.architecture == X86 {
            "mingw-w64-i686-dev"
        } else {
            "mingw-w64-x86-64-dev"
        };
        wanted.push((
            package.to_owned(),
            Path::new("/usr")
                .join(mingw_triple(platform))
                .join("include/stdio.h")
                .exists(),
        ));
    }
    wanted
        .into_iter()
        .filter(|(_, is_there)| !is_there)
        .map(|(package, _)| package)
        .collect()
}

/// Says which packages are missing to run code for this platform.
pub fn check_tools(platform: Platform) -> Result<()> {
    if !PLATFORMS.contains(&platform) {
        let error = Error::not_evaluable(
            Code::CannotRunHere,
            format!("onus does not run code for {platform}"),
        );
        return Err(error.hint("with --source FILE.c, onus builds and runs its source instead"));
    }
    let missing = missing_packages(platform);
    if missing.is_empty() {
        return Ok(());
    }
    let error = Error::not_evaluable(
        Code::NoProgram,
        format!(
            "running code for {platform} needs {}",
            text::join(&missing, ", ")
        ),
    );
    Err(error.hint(format!(
        "on Debian or Ubuntu: apt-get install {}",
        missing.join(" ")
    )))
}

/// Apple's own headers may not be used off its machines, so a few of ours stand in for them.
pub fn write_apple_headers(folder: &Path) -> Result<()> {
    std::fs::create_dir(folder.join("sys"))?;
    std::fs::write(folder.join("onus_libc.h"), include_str!("apple_libc.h"))?;
    for name in APPLE_HEADERS {
        std::fs::write(folder.join(name), "#include <onus_libc.h>\n")?;
    }
    Ok(())
}

/// The start of a command that compiles for the platform. A library's own header, such as `zlib.h`, is this machine's.
pub fn clang_words(platform: Platform, apple_headers: &Path) -> Vec<String> {
    let processor = match platform.architecture {
        X86_64 | Arm64 => "",
        X86 => "-fforce-enable-int128 -msse2 -mfpmath=sse",
        Arm if platform.has_soft_floats => {
            "-fforce-enable-int128 -march=armv7-a -mfloat-abi=softfp -mfpu=vfpv3"
        }
        Arm => "-fforce-enable-int128",
    };
    let (system, headers) = match platform.system {
        System::Linux => (
            format!("--target={} -fuse-ld=lld", platform.linux_triple()),
            None,
        ),
        System::Windows => {
            let triple = mingw_triple(platform);
            let flags = format!(
                "--target={triple} -D_UCRT -D__USE_MINGW_ANSI_STDIO=0 -D__CRT__NO_INLINE -mno-stack-arg-probe"
            );
            (flags, Some(Path::new("/usr").join(triple).join("include")))
        }
        System::Apple => {
            let flags = format!(
                "--target={}-apple-macos11 -ffreestanding -fbuiltin -fno-stack-check",
                platform.architecture
            );
            (flags, Some(apple_headers.to_owned()))
        }
    };
    let mut words: Vec<_> = format!("clang -Qunused-arguments {system} {processor}")
        .split_whitespace()
        .map(str::to_owned)
        .collect();
    if let Some(headers) = headers {
        words.extend(
            [
                "-nostdlibinc",
                "-idirafter",
                &headers.to_string_lossy(),
                "-idirafter",
                "/usr/include",
            ]
            .map(str::to_owned),
        );
    }
    words
}
