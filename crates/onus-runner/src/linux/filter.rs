//! The rules that the kernel enforces on a run: Landlock for files, seccomp for system calls.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};

pub const DEVICES: [&std::ffi::CStr; 5] = [c"/dev/null", c"/dev/zero", c"/dev/full", c"/dev/random", c"/dev/urandom"];

/// `None` where the kernel's Landlock is absent, or too old to stop truncation.
pub fn writes_only_in(scratch: &Path) -> Option<OwnedFd> {
    const ASK_VERSION: c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    if unsafe { syscall(SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) } < 3 {
        return None;
    }
    let writes = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writes).ok()?.scope(Scope::from_all(ABI::V6)).ok()?.create().ok()?;
    let devices = path_beneath_rules(DEVICES.iter().filter_map(|device| device.to_str().ok()), writes);
    ruleset.add_rules(path_beneath_rules([scratch], writes)).ok()?.add_rules(devices).ok()?.into()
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

/// Landlock does not cover a file's metadata or System V objects, and a new process group would outlive the run.
const DENIED_WITHOUT_NAMESPACES: &[c_long] = &[
    SYS_chmod,
    SYS_fchmod,
    SYS_fchmodat,
    452,
    SYS_chown,
    SYS_fchown,
    SYS_lchown,
    SYS_fchownat,
    SYS_utime,
    SYS_utimes,
    SYS_futimesat,
    SYS_utimensat,
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgctl,
    SYS_semget,
    SYS_semctl,
    SYS_mq_open,
    SYS_mq_unlink,
    SYS_setsid,
    SYS_setpgid,
];

pub fn system_calls(namespaces: bool, loopback: bool) -> Option<BpfProgram> {
    let when = |tests: &[(u8, SeccompCmpOp, c_int)]| {
        let conditions = tests.iter().map(|(argument, op, value)| {
            SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, op.clone(), *value as u64).ok()
        });
        SeccompRule::new(conditions.collect::<Option<_>>()?).ok()
    };
    let denied = ALWAYS_DENIED.iter().chain(if namespaces { &[] } else { DENIED_WITHOUT_NAMESPACES });
    let mut rules: BTreeMap<_, _> = denied.map(|&number| (number, Vec::new())).collect();
    // Unix sockets are denied even with a private loopback: by path they reach the host's services.
    let not_internet = when(&[(0, SeccompCmpOp::Ne, AF_INET), (0, SeccompCmpOp::Ne, AF_INET6)])?;
    rules.insert(SYS_socket, if namespaces && loopback { vec![not_internet] } else { Vec::new() });
    let datagrams = [SOCK_DGRAM, SOCK_RAW].map(|kind| when(&[(1, SeccompCmpOp::MaskedEq(0xf), kind)]));
    rules.insert(SYS_socketpair, datagrams.into_iter().collect::<Option<_>>()?);
    rules.insert(SYS_clone, vec![when(&[(0, SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)])?]);
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(EPERM as u32), TargetArch::x86_64).ok()?;

    // Calls newer than this list, the x32 numbering, and clone3 (whose flags a filter cannot see) do not exist here,
    // so libc falls back to older ones.
    const FIRST_UNKNOWN: u32 = 453;
    let step = |code: u32, jt, jf, k| seccompiler::sock_filter { code: code as u16, jt, jf, k };
    let mut program = vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 1, 0, FIRST_UNKNOWN),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_clone3 as u32),
        step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    program.extend(BpfProgram::try_from(filter).ok()?);
    Some(program)
}
