//! What happens between `fork` and `exec`. Nothing here may allocate or lock.
//!
//! The first child, the keeper, stays outside and ends everything on SIGTERM or when onus dies. With namespaces it
//! starts an init, which starts the program: as process 1 the program would not die of its own `abort()`.

use super::system::{change_mount, check};
use std::ffi::{CStr, CString};
use std::io::{Error, Result};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::ptr::null;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::*;

use super::deputy;
use super::filter::{DEVICES, READS};
use super::view::View;

/// The errors that `spawn` returns for the two cases that are no fault of the program.
pub const NO_NAMESPACES: c_int = ENOTUNIQ;
pub const NO_ISOLATION: c_int = EBADFD;

pub const LANDLOCK: c_int = 1;
pub const SECCOMP: c_int = 2;

const MOST_FILE_BYTES: u64 = 2 << 30;

pub struct Plan {
    pub namespaces: bool,
    pub loopback: bool,
    pub allow_unconfined: bool,
    pub scratch: CString,
    pub folder: CString,
    pub user_map: String,
    pub group_map: String,
    pub landlock: Option<OwnedFd>,
    /// In place of Landlock.
    pub view: Option<View>,
    pub seccomp: Option<seccompiler::BpfProgram>,
    /// In place of namespaces: the filter of the deputy's calls, and the socket that leads to it.
    pub deputy: Option<(seccompiler::BpfProgram, RawFd)>,
    /// Gets two numbers: the isolation obtained, and the program's wait status.
    pub report: RawFd,
    pub shared: Option<RawFd>,
    pub parent: pid_t,
}

static CHILD: AtomicI32 = AtomicI32::new(0);

extern "C" fn end_child(_signal: c_int) {
    let child = CHILD.load(Ordering::Relaxed);
    // SAFETY: `kill` may be called in a signal handler, and the signal is blocked until `CHILD` is set.
    unsafe {
        kill(-child, SIGKILL);
        kill(child, SIGKILL);
    }
}

fn write_file(path: &CStr, text: &str) -> Result<()> {
    // SAFETY: both pointers are valid for the call, and the descriptor is ours.
    unsafe {
        let fd = open(path.as_ptr(), O_WRONLY | O_CLOEXEC);
        check(write(fd, text.as_ptr().cast(), text.len()) as i64).and(check(close(fd)))
    }
}

/// Kills this process's children. A process that left its group becomes one when its parent ends.
fn end_orphans() {
    let mut listed = [0u8; 4096];
    // SAFETY: the buffer is as long as stated, and a child's id stays its own until it is waited for.
    unsafe {
        let fd = open(c"/proc/thread-self/children".as_ptr(), O_RDONLY);
        let length = read(fd, listed.as_mut_ptr().cast(), listed.len()).max(0) as usize;
        close(fd);
        // Each id ends with a blank, so one that the buffer cut short is left for the next round.
        for id in listed[..length]
            .split_inclusive(|&byte| byte == b' ')
            .filter_map(|id| id.strip_suffix(b" "))
        {
            if let Some(id @ 1..) = str::from_utf8(id)
                .ok()
                .and_then(|id| id.parse::<pid_t>().ok())
            {
                kill(id, SIGKILL);
            }
        }
    }
}

fn as_kernel_program(program: &seccompiler::BpfProgram) -> sock_fprog {
    sock_fprog {
        len: program.len() as c_ushort,
        filter: program.as_ptr().cast_mut().cast(),
    }
}

/// The run's own `/proc` exists only once it is mounted, so its rule is added here and not with the others.
fn let_read_proc(rules: &OwnedFd) {
    const PATH_BENEATH: c_int = 1;
    #[repr(C, packed)]
    struct Rule(u64, c_int);
    // SAFETY: `Rule` has the layout of `struct landlock_path_beneath_attr`.
    unsafe {
        let rule = Rule(READS.bits(), open(c"/proc".as_ptr(), O_PATH | O_CLOEXEC));
        syscall(
            SYS_landlock_add_rule,
            rules.as_raw_fd(),
            PATH_BENEATH,
            &raw const rule,
            0,
        );
    }
}

impl Plan {
    /// Returns only in the process that is to become the program.
    pub fn enter(&self) -> Result<()> {
        let no_namespaces = |_| Error::from_raw_os_error(NO_NAMESPACES);
        // SAFETY: plain system calls on this process, with pointers to live values.
        unsafe {
            let mut terminate: sigset_t = std::mem::zeroed();
            sigaddset(&mut terminate, SIGTERM);
            sigprocmask(SIG_BLOCK, &terminate, std::ptr::null_mut());
            setsid();
            if self.namespaces {
                self.enter_namespaces().map_err(no_namespaces)?;
            }
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            if getppid() != self.parent {
                _exit(1);
            }
            prctl(PR_SET_CHILD_SUBREAPER, 1);
            // The keeper and init are copies of onus, with its memory and environment.
            prctl(PR_SET_DUMPABLE, 0);
            self.fork_and_wait(&terminate, !self.namespaces)?;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if self.namespaces {
                // A container may forbid this. The host's /proc then stays, read-only.
                mount(
                    c"proc".as_ptr(),
                    c"/proc".as_ptr(),
                    c"proc".as_ptr(),
                    MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
                    null(),
                );
                self.fork_and_wait(&std::mem::zeroed(), true)?;
            }
            setsid();
            // What onus inherited, such as the ignored SIGINT of a background job, must not change how the program ends.
            for number in 1..SIGRTMIN() {
                signal(number, SIG_DFL);
            }
            sigprocmask(SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            check(chdir(self.folder.as_ptr()))?;
        }
        self.restrict()
    }

    fn enter_namespaces(&self) -> Result<()> {
        let kinds = CLONE_NEWNS
            | CLONE_NEWPID
            | CLONE_NEWIPC
            | if self.loopback { CLONE_NEWNET } else { 0 };
        // SAFETY: plain system calls on this process, with pointers to live values.
        unsafe {
            // Root needs no user namespace, and in one it could not read other users' files.
            if unshare(kinds) != 0 {
                check(unshare(kinds | CLONE_NEWUSER))?;
                write_file(c"/proc/self/setgroups", "deny")?;
                write_file(c"/proc/self/uid_map", &self.user_map)?;
                write_file(c"/proc/self/gid_map", &self.group_map)?;
            }
            check(mount(
                null(),
                c"/".as_ptr(),
                null(),
                MS_REC | MS_PRIVATE,
                null(),
            ))?;
            let bind =
                |path: &CStr| check(mount(path.as_ptr(), path.as_ptr(), null(), MS_BIND, null()));
            // Without Landlock, nothing else would keep root from a disk's device file.
            let no_devices = if self.landlock.is_none() {
                MOUNT_ATTR_NODEV
            } else {
                0
            };
            change_mount(c"/", AT_RECURSIVE, MOUNT_ATTR_RDONLY | no_devices, 0)?;
            bind(&self.scratch)?;
            change_mount(&self.scratch, 0, 0, MOUNT_ATTR_RDONLY)?;
            for device in DEVICES
                .iter()
                .filter(|device| no_devices != 0 && bind(device).is_ok())
            {
                change_mount(device, 0, 0, MOUNT_ATTR_NODEV)?;
            }
            if self.loopback {
                let mut request: ifreq = std::mem::zeroed();
                (
                    request.ifr_name[0],
                    request.ifr_name[1],
                    request.ifr_ifru.ifru_flags,
                ) = (b'l' as c_char, b'o' as c_char, IFF_UP as c_short);
                check(ioctl(
                    socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0),
                    SIOCSIFFLAGS as _,
                    &request,
                ))?;
            }
        }
        self.view.as_ref().map_or(Ok(()), View::enter)
    }

    /// Returns in the child. The parent waits for it, ends what it left behind, and exits.
    fn fork_and_wait(&self, unblock: &sigset_t, reports: bool) -> Result<()> {
        // SAFETY: this process has one thread; the raw call skips libc's fork handlers, whose locks may be held.
        unsafe {
            let child = syscall(SYS_clone, SIGCHLD, 0usize, 0usize, 0usize, 0usize) as pid_t;
            if child <= 0 {
                return check(child);
            }
            CHILD.store(child, Ordering::Relaxed);
            signal(SIGTERM, end_child as extern "C" fn(c_int) as sighandler_t);
            sigprocmask(SIG_UNBLOCK, unblock, std::ptr::null_mut());
            dup2(self.report, 0);
            if syscall(SYS_close_range, 1, c_uint::MAX, 0) != 0 {
                (1..4096).for_each(|fd| _ = close(fd));
            }
            let mut status = 0;
            while waitpid(-1, &mut status, 0) != child && *__errno_location() != ECHILD {}
            if reports {
                write(0, (&raw const status).cast(), size_of::<c_int>());
            }
            kill(-child, SIGKILL);
            // The end of a process namespace ends all that is in it.
            while !self.namespaces && waitpid(-1, &mut status, WNOHANG) >= 0 {
                end_orphans();
                waitpid(-1, &mut status, 0);
            }
            _exit(0)
        }
    }

    fn restrict(&self) -> Result<()> {
        const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
        const CAP_DAC_READ_SEARCH: u32 = 1 << 2;
        // SAFETY: plain system calls on this process, with pointers to live values of the kernel's layouts.
        unsafe {
            for (resource, most) in [(RLIMIT_CORE, 0), (RLIMIT_FSIZE, MOST_FILE_BYTES)] {
                setrlimit(
                    resource,
                    &rlimit {
                        rlim_cur: most,
                        rlim_max: most,
                    },
                );
            }
            if syscall(SYS_close_range, 3, c_uint::MAX, CLOSE_RANGE_CLOEXEC) != 0 {
                (3..4096).for_each(|fd| _ = fcntl(fd, F_SETFD, FD_CLOEXEC));
            }
            self.shared
                .map_or(Ok(()), |fd| check(fcntl(fd, F_SETFD, 0)))?;
            check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            // Root keeps its right to read, and no other.
            let keep = |kept: u32| {
                check(syscall(
                    SYS_capset,
                    [CAPABILITY_VERSION_3, 0].as_ptr(),
                    [kept, kept, 0, 0, 0, 0].as_ptr(),
                ))
            };
            keep(CAP_DAC_READ_SEARCH).or_else(|_| keep(0))?;

            self.landlock.iter().for_each(let_read_proc);
            let landlock = self.landlock.as_ref().is_some_and(|rules| {
                syscall(SYS_landlock_restrict_self, rules.as_raw_fd(), 0) == 0
            });
            let install = |program: &sock_fprog| {
                syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, program) == 0
            };
            // Where onus cannot listen, the filter still stands, and the deputy's calls fail.
            let is_deputed = self.deputy.as_ref().is_none_or(|(program, channel)| {
                let program = as_kernel_program(program);
                deputy::appoint(&program, *channel).is_ok() || install(&program)
            });
            let seccomp = is_deputed
                && self
                    .seccomp
                    .as_ref()
                    .is_some_and(|program| install(&as_kernel_program(program)));
            let limits_files = landlock || self.view.is_some();
            if !(seccomp && limits_files || self.allow_unconfined) {
                return Err(Error::from_raw_os_error(NO_ISOLATION));
            }
            let obtained = if landlock { LANDLOCK } else { 0 } | if seccomp { SECCOMP } else { 0 };
            check(write(
                self.report,
                (&raw const obtained).cast(),
                size_of::<c_int>(),
            ) as i64)
        }
    }
}
