//! Without namespaces nothing in the kernel keeps a change of a file's mode or times to the scratch folder. Linkers and
//! build tools need both, so seccomp hands those calls to onus, which makes them itself on files that lie there.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Error, Result};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use libc::*;

use super::system::check;

const SYS_FCHMODAT2: c_long = 452;

/// The calls that onus makes for the run.
pub const ON_FILES: [c_long; 12] = [
    SYS_chmod,
    SYS_fchmod,
    SYS_fchmodat,
    SYS_FCHMODAT2,
    SYS_chown,
    SYS_fchown,
    SYS_lchown,
    SYS_fchownat,
    SYS_utime,
    SYS_utimes,
    SYS_futimesat,
    SYS_utimensat,
];

/// They fail, where a namespace would have given the run objects of its own. onus notes that they were tried.
pub const ON_SHARED_OBJECTS: [c_long; 4] = [SYS_shmget, SYS_msgget, SYS_semget, SYS_mq_open];

/// A control message with room for one descriptor.
#[repr(C)]
struct Rights {
    header: cmsghdr,
    descriptor: c_int,
}

/// Calls `transfer` with a message of one byte that carries `descriptor`, and returns the descriptor that it then holds.
fn with_message(descriptor: RawFd, transfer: impl FnOnce(&mut msghdr) -> isize) -> Result<RawFd> {
    // SAFETY: zeroes are valid for these C structs, and `CMSG_LEN` only computes.
    let (mut message, mut rights, length): (msghdr, Rights, _) = unsafe {
        (
            std::mem::zeroed(),
            std::mem::zeroed(),
            CMSG_LEN(size_of::<c_int>() as u32),
        )
    };
    let mut byte = 0u8;
    let mut data = iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    (
        rights.header.cmsg_len,
        rights.header.cmsg_level,
        rights.header.cmsg_type,
    ) = (length as _, SOL_SOCKET, SCM_RIGHTS);
    rights.descriptor = descriptor;
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_control, message.msg_controllen) =
        ((&raw mut rights).cast(), size_of::<Rights>() as _);
    check(transfer(&mut message) as i64).map(|()| rights.descriptor)
}

/// In the child: installs the filter, and sends onus the descriptor on which its calls arrive. It does not allocate.
pub fn appoint(filter: &sock_fprog, channel: RawFd) -> Result<()> {
    // SAFETY: plain system calls on this process, with pointers to live values of the kernel's layouts.
    unsafe {
        let listener = syscall(
            SYS_seccomp,
            SECCOMP_SET_MODE_FILTER,
            SECCOMP_FILTER_FLAG_NEW_LISTENER,
            filter,
        );
        check(listener)?;
        let sent = with_message(listener as RawFd, |message| sendmsg(channel, message, 0));
        close(listener as RawFd);
        sent.map(drop)
    }
}

/// The first thing that a run tried, and that it would have had with namespaces.
pub type Lacked = Arc<OnceLock<&'static str>>;

/// Answers the run's calls on a thread of its own, until its last process is gone.
pub fn serve(channel: &UnixDatagram, scratch: &Path) -> Lacked {
    let lacked = Lacked::default();
    // SAFETY: the message points at live values.
    let received = with_message(-1, |message| unsafe {
        recvmsg(
            channel.as_raw_fd(),
            message,
            MSG_DONTWAIT | MSG_CMSG_CLOEXEC,
        )
    });
    let Ok(listener @ 0..) = received else {
        lacked.get_or_init(|| "a way to change the modes of its files");
        return lacked;
    };
    // SAFETY: the kernel has just made this descriptor for us.
    let listener = unsafe { OwnedFd::from_raw_fd(listener) };
    let deputy = Deputy {
        listener,
        scratch: scratch.to_owned(),
        lacked: Arc::clone(&lacked),
    };
    std::thread::spawn(move || while deputy.answer_one() {});
    lacked
}

struct Deputy {
    listener: OwnedFd,
    scratch: PathBuf,
    lacked: Lacked,
}

/// A thread of the run that waits in a call.
struct Caller(u32);

fn denied() -> Error {
    Error::from_raw_os_error(EPERM)
}

impl Caller {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        File::open(format!("/proc/{}/mem", self.0))?.read_at(buffer, address)
    }

    /// The file that the caller means: a descriptor, or a path from one.
    fn open(&self, descriptor: u64, path: u64, flags: u64) -> Result<File> {
        let mut bytes = [0; PATH_MAX as usize];
        if path != 0 {
            self.read(path, &mut bytes)?;
        }
        let name = Path::new(OsStr::from_bytes(
            bytes.split(|&byte| byte == 0).next().unwrap_or_default(),
        ));
        let process = PathBuf::from(format!("/proc/{}", self.0));
        let start = match descriptor as c_int {
            AT_FDCWD => process.join("cwd"),
            descriptor => process.join(format!("fd/{descriptor}")),
        };
        let (whole, follows) = match name.strip_prefix("/proc/self") {
            _ if name.as_os_str().is_empty() => (start, true),
            Ok(rest) => (process.join(rest), true),
            Err(_) => (start.join(name), flags as c_int & AT_SYMLINK_NOFOLLOW == 0),
        };
        File::options()
            .read(true)
            .custom_flags(O_PATH | if follows { 0 } else { O_NOFOLLOW })
            .open(whole)
    }

    /// The access and modification times at `address`, in the form of this call. `None` means now.
    fn times(&self, call: c_long, address: u64) -> Result<Option<[timespec; 2]>> {
        let mut bytes = [0; 32];
        if address == 0 {
            return Ok(None);
        }
        self.read(address, &mut bytes)?;
        let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
        let parts = match call {
            _ if call == SYS_utime => [(word(0), 0), (word(1), 0)],
            _ if call == SYS_utimensat => [(word(0), word(1)), (word(2), word(3))],
            _ => [
                (word(0), word(1).saturating_mul(1000)),
                (word(2), word(3).saturating_mul(1000)),
            ],
        };
        Ok(Some(
            parts.map(|(tv_sec, tv_nsec)| timespec { tv_sec, tv_nsec }),
        ))
    }
}

impl Deputy {
    fn answer_one(&self) -> bool {
        let listener = self.listener.as_raw_fd();
        let mut polled = pollfd {
            fd: listener,
            events: POLLIN,
            revents: 0,
        };
        // SAFETY: each call gets one live value of the kernel's layout, for which zeroes are valid.
        unsafe {
            if poll(&mut polled, 1, -1) < 0 || polled.revents & POLLIN == 0 {
                return polled.revents == 0;
            }
            let mut request: seccomp_notif = std::mem::zeroed();
            // This fails where the caller was killed meanwhile.
            if ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &mut request) == 0 {
                let done = self.perform(
                    &Caller(request.pid),
                    request.data.nr.into(),
                    request.data.args,
                );
                let error = done
                    .err()
                    .map_or(0, |error| -error.raw_os_error().unwrap_or(EPERM));
                ioctl(
                    listener,
                    SECCOMP_IOCTL_NOTIF_SEND,
                    &seccomp_notif_resp {
                        id: request.id,
                        val: 0,
                        error,
                        flags: 0,
                    },
                );
            }
        }
        true
    }

    /// The file is opened once, and both checked and changed through that descriptor, so the run cannot swap it.
    #[allow(non_upper_case_globals)]
    fn perform(&self, caller: &Caller, call: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Result<()> {
        let (here, no_follow) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
        let (file, values) = match call {
            SYS_chmod | SYS_chown | SYS_utime | SYS_utimes => (caller.open(here, a, 0), [b, c]),
            SYS_lchown => (caller.open(here, a, no_follow), [b, c]),
            SYS_fchmod | SYS_fchown => (caller.open(a, 0, 0), [b, c]),
            SYS_fchmodat | SYS_futimesat => (caller.open(a, b, 0), [c, 0]),
            SYS_FCHMODAT2 | SYS_utimensat => (caller.open(a, b, d), [c, 0]),
            SYS_fchownat => (caller.open(a, b, e), [c, d]),
            SYS_socket if [AF_INET, AF_INET6].contains(&(a as c_int)) => {
                return self.refuse("a loopback network of its own");
            }
            SYS_socket => return Err(denied()),
            _ => return self.refuse("shared memory or semaphores of its own"),
        };
        let file = file?;
        let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
        if !std::fs::read_link(&handle)?
            .parent()
            .is_some_and(|folder| folder.starts_with(&self.scratch))
        {
            return Err(denied());
        }
        let handle = std::ffi::CString::new(handle)?;
        match call {
            SYS_chmod | SYS_fchmod | SYS_fchmodat | SYS_FCHMODAT2 => {
                // SAFETY: the path is a live C string.
                check(unsafe { chmod(handle.as_ptr(), values[0] as mode_t & 0o777) })
            }
            // Without privileges a file can only keep the owner that it has.
            SYS_chown | SYS_fchown | SYS_lchown | SYS_fchownat => {
                let metadata = file.metadata()?;
                let keeps = |wanted: u64, own: u32| [own, u32::MAX].contains(&(wanted as u32));
                if keeps(values[0], metadata.uid()) && keeps(values[1], metadata.gid()) {
                    Ok(())
                } else {
                    Err(denied())
                }
            }
            _ => {
                let times = caller.times(call, values[0])?;
                let times = times
                    .as_ref()
                    .map_or(std::ptr::null(), |times| times.as_ptr());
                // SAFETY: the path is a live C string, and the times are null or two live values.
                check(unsafe { utimensat(AT_FDCWD, handle.as_ptr(), times, 0) })
            }
        }
    }

    fn refuse(&self, what: &'static str) -> Result<()> {
        self.lacked.get_or_init(|| what);
        Err(denied())
    }
}
