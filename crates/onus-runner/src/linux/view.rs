//! Where the kernel has no Landlock, a run gets a root folder of its own that holds only what it may read.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null;

use libc::*;

use super::filter::DEVICES;
use super::system::{change_mount, check};
use crate::readable::Grants;

/// The new root is built over a folder that every system has and no run needs.
const ROOT: &CStr = c"/sys";

/// Paths are prepared before the fork, since nothing may allocate after it. Each place starts with [`ROOT`].
#[derive(Default)]
pub struct View {
    folders: Vec<CString>,
    files: Vec<CString>,
    /// The link's text or the real path, and then the place.
    links: Vec<[CString; 2]>,
    mounts: Vec<[CString; 2]>,
}

impl View {
    pub fn new(grants: &Grants, working_folder: &Path) -> Result<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let place =
            |path: &Path| CString::new([ROOT.to_bytes(), path.as_os_str().as_bytes()].concat());
        let devices = DEVICES
            .iter()
            .filter_map(|device| device.to_str().ok())
            .chain(["/proc"])
            .map(PathBuf::from);
        let all: BTreeSet<_> = grants
            .whole
            .iter()
            .filter(|path| !path.starts_with("/sys"))
            .cloned()
            .chain(devices)
            .collect();
        let mut view = Self::default();
        let mut folders: BTreeSet<&Path> = working_folder.ancestors().collect();
        folders.extend(grants.listed.iter().flat_map(|folder| folder.ancestors()));
        for path in all
            .iter()
            .filter(|path| !path.ancestors().skip(1).any(|above| all.contains(above)))
        {
            folders.extend(path.ancestors().skip(usize::from(!path.is_dir())));
            view.files
                .extend((!path.is_dir()).then(|| place(path)).transpose()?);
            view.mounts.push([text(path)?, place(path)?]);
        }
        for link in &grants.links {
            folders.extend(link.ancestors().skip(1));
            view.links.push([text(&link.read_link()?)?, place(link)?]);
        }
        view.folders = folders
            .into_iter()
            .map(place)
            .collect::<std::result::Result<_, _>>()?;
        Ok(view)
    }

    /// For a process in a mount namespace of its own. A step that fails leaves something out, and never lets more in.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: plain system calls on this process, with pointers to live C strings.
        unsafe {
            check(mount(
                c"tmpfs".as_ptr(),
                ROOT.as_ptr(),
                c"tmpfs".as_ptr(),
                MS_NOSUID,
                null(),
            ))?;
            self.folders
                .iter()
                .for_each(|folder| _ = mkdir(folder.as_ptr(), 0o755));
            self.files
                .iter()
                .for_each(|file| _ = mknod(file.as_ptr(), S_IFREG | 0o600, 0));
            self.links
                .iter()
                .for_each(|[text, place]| _ = symlink(text.as_ptr(), place.as_ptr()));
            for [real, place] in &self.mounts {
                mount(
                    real.as_ptr(),
                    place.as_ptr(),
                    null(),
                    MS_BIND | MS_REC,
                    null(),
                );
            }
            change_mount(ROOT, 0, MOUNT_ATTR_RDONLY, 0)?;
            check(chroot(ROOT.as_ptr()))?;
            check(chdir(c"/".as_ptr()))
        }
    }
}
