//! The rules that the kernel enforces on a run: Landlock for files, seccomp for system calls.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
    make_bitflags, path_beneath_rules,
};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use super::deputy::{ON_FILES, ON_SHARED_OBJECTS};
use crate::readable::Grants;

/// To start a program is to read it, so that needs no right of its own.
pub const READS: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});

pub const DEVICES: [&std::ffi::CStr; 5] = [
    c"/dev/null",
    c"/dev/zero",
    c"/dev/full",
    c"/dev/random",
    c"/dev/urandom",
];

/// `None` where the kernel's Landlock is absent, or too old to stop truncation.
pub fn file_rules(scratch: &Path, grants: &Grants) -> Option<OwnedFd> {
    const ASK_VERSION: c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    if unsafe { syscall(SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) } < 3 {
        return None;
    }
    let all = AccessFs::from_write(ABI::V3) | READS;
    let ruleset = Ruleset::default()
        .handle_access(all)
        .ok()?
        .scope(Scope::from_all(ABI::V6))
        .ok()?
        .create()
        .ok()?;
    let devices = DEVICES
        .iter()
        .filter_map(|device| device.to_str().ok())
        .map(Path::new);
    let ruleset = ruleset
        .add_rules(path_beneath_rules(devices.chain([scratch]), all))
        .ok()?;
    let ruleset = ruleset
        .add_rules(path_beneath_rules(&grants.whole, READS))
        .ok()?;
    ruleset
        .add_rules(path_beneath_rules(&grants.listed, AccessFs::ReadDir))
        .ok()?
        .into()
}

/// Ways to reach other processes, the kernel's own state, or the world behind the file rules.
///
/// `ptrace` is not among them, because LeakSanitizer stops its own threads with it. Landlock and the process namespace
/// each keep it to the processes of the run.
const ALWAYS_DENIED: &[c_long] = &[
    SYS_process_vm_writev,
    SYS_pidfd_getfd,
    SYS_io_uring_setup,
    SYS_bpf,
    SYS_perf_event_open,
    SYS_userfaultfd,
    SYS_mount,
    SYS_umount2,
    SYS_pivot_root,
    SYS_chroot,
    SYS_unshare,
    SYS_setns,
    SYS_mount_setattr,
    SYS_open_tree,
    SYS_move_mount,
    SYS_fsopen,
    SYS_fspick,
    SYS_open_by_handle_at,
    SYS_add_key,
    SYS_request_key,
    SYS_keyctl,
    SYS_reboot,
    SYS_kexec_load,
    SYS_init_module,
    SYS_finit_module,
];

/// Landlock does not cover System V objects, which other processes of the user may have made.
const DENIED_WITHOUT_NAMESPACES: &[c_long] = &[
    SYS_shmat,
    SYS_shmctl,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_mq_unlink,
];

/// Nor does it cover extended attributes. Tools go on without them where they are said to be unsupported.
const ON_ATTRIBUTES: [c_long; 6] = [
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
];

fn step(code: u32, jt: u8, jf: u8, k: u32) -> seccompiler::sock_filter {
    seccompiler::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}

fn on_each<'a>(calls: impl IntoIterator<Item = &'a c_long>, action: u32) -> BpfProgram {
    let test = |&call| {
        [
            step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, call as u32),
            step(BPF_RET | BPF_K, 0, 0, action),
        ]
    };
    calls.into_iter().flat_map(test).collect()
}

/// `AUDIT_ARCH_I386`, under which a 32-bit program's calls have numbers of their own.
const I386: u32 = 0x4000_0003;

/// All that a 32-bit program may ask of the kernel: memory, signals, time, its own threads' state, and files as far as the
/// file rules let it. In order: exit, read, write, open, close, time, lseek, getpid, pause, access, brk, dup2, gettimeofday,
/// readlink, munmap, setitimer, sigreturn, uname, mprotect, _llseek, msync, writev, sched_yield, nanosleep, mremap,
/// rt_sigreturn, rt_sigaction, rt_sigprocmask, pread64, getcwd, sigaltstack, ugetrlimit, mmap2, stat64, lstat64, fstat64,
/// the four of getuid32, madvise, gettid, futex, set_thread_area, get_thread_area, exit_group, set_tid_address,
/// clock_gettime, clock_nanosleep, openat, fstatat64, set_robust_list, getrandom, memfd_create, statx, clock_gettime64,
/// clock_nanosleep_time64 and futex_time64.
const OF_I386: &[c_long] = &[
    1, 3, 4, 5, 6, 13, 19, 20, 29, 33, 45, 63, 78, 85, 91, 104, 119, 122, 125, 140, 144, 146, 158,
    162, 163, 173, 174, 175, 180, 183, 186, 191, 192, 195, 196, 197, 199, 200, 201, 202, 219, 224,
    240, 243, 244, 252, 258, 265, 267, 295, 300, 311, 355, 356, 383, 403, 407, 422,
    // tgkill, with which `abort` raises its signal. A 64-bit program may send signals too, within its run.
    270,
];

/// Decides a 32-bit program's calls by `rules`, and goes on for all others.
fn for_i386(rules: BpfProgram) -> BpfProgram {
    const ARCHITECTURE: u32 = 4;
    let mut program = vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, ARCHITECTURE),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, rules.len() as u8 + 1, I386),
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
    ];
    program.extend(rules);
    program.push(step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0));
    program
}

/// A second filter for a run without namespaces, which hands some calls to [the deputy](super::deputy). The first filter
/// lets a 32-bit program make none of those, and has refused other architectures.
pub fn deputed_calls(loopback: bool) -> BpfProgram {
    let deputed = ON_FILES
        .iter()
        .chain(&ON_SHARED_OBJECTS)
        .chain(loopback.then_some(&SYS_socket));
    let mut program = for_i386(vec![step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW)]);
    program.extend(on_each(deputed, SECCOMP_RET_USER_NOTIF));
    program.extend(on_each(&ON_ATTRIBUTES, SECCOMP_RET_ERRNO | ENOTSUP as u32));
    program.push(step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW));
    program
}

pub fn system_calls(namespaces: bool, loopback: bool) -> Option<BpfProgram> {
    let when = |tests: &[(u8, SeccompCmpOp, c_int)]| {
        let conditions = tests.iter().map(|(argument, op, value)| {
            SeccompCondition::new(
                *argument,
                SeccompCmpArgLen::Dword,
                op.clone(),
                *value as u64,
            )
            .ok()
        });
        SeccompRule::new(conditions.collect::<Option<_>>()?).ok()
    };
    let denied = ALWAYS_DENIED.iter().chain(if namespaces {
        &[]
    } else {
        DENIED_WITHOUT_NAMESPACES
    });
    let mut rules: BTreeMap<_, _> = denied.map(|&number| (number, Vec::new())).collect();
    // The keeper finds a process that left its group in this list, and without it that process would outlive the run.
    if !namespaces && !Path::new("/proc/thread-self/children").exists() {
        rules.extend([SYS_setsid, SYS_setpgid].map(|number| (number, Vec::new())));
    }
    // Unix sockets are denied even with a private loopback: by path they reach the host's services.
    let not_internet = when(&[
        (0, SeccompCmpOp::Ne, AF_INET),
        (0, SeccompCmpOp::Ne, AF_INET6),
    ])?;
    rules.insert(
        SYS_socket,
        if loopback {
            vec![not_internet]
        } else {
            Vec::new()
        },
    );
    let datagrams =
        [SOCK_DGRAM, SOCK_RAW].map(|kind| when(&[(1, SeccompCmpOp::MaskedEq(0xf), kind)]));
    rules.insert(
        SYS_socketpair,
        datagrams.into_iter().collect::<Option<_>>()?,
    );
    rules.insert(
        SYS_clone,
        vec![when(&[(
            0,
            SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64),
            CLONE_NEWUSER,
        )])?],
    );
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(EPERM as u32),
        TargetArch::x86_64,
    )
    .ok()?;

    // Calls newer than this list, the x32 numbering, and clone3 (whose flags a filter cannot see) do not exist here,
    // so libc falls back to older ones.
    const FIRST_UNKNOWN: u32 = 453;
    let mut of_i386 = on_each(OF_I386, SECCOMP_RET_ALLOW);
    of_i386.push(step(
        BPF_RET | BPF_K,
        0,
        0,
        SECCOMP_RET_ERRNO | ENOSYS as u32,
    ));
    let mut program = for_i386(of_i386);
    program.extend([
        step(BPF_JMP | BPF_JGE | BPF_K, 1, 0, FIRST_UNKNOWN),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_clone3 as u32),
        step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ]);
    program.extend(BpfProgram::try_from(filter).ok()?);
    Some(program)
}
