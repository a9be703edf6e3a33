//! Keeps the committer and the thread that serves requests on different cores while both are busy.
//!
//! They wake each other, and in a virtual machine Linux then often runs both on one core while another is idle.

use onus_http::ServerThread;

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Cores {
    /// Those that the process was given.
    All,
    Only(usize),
    AllBut(usize),
}

impl Cores {
    /// For the calling thread, and those that it starts. Where the system refuses, it runs as before.
    #[cfg(target_os = "linux")]
    pub fn keep_to(self) {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
        let Ok(mut cores) = sched_getaffinity(Some(rustix::process::getpid())) else { return };
        match self {
            Self::Only(core) if core < CpuSet::MAX_CPU && cores.is_set(core) => {
                cores = CpuSet::new();
                cores.set(core);
            }
            Self::AllBut(core) if core < CpuSet::MAX_CPU => cores.unset(core),
            _ => {}
        }
        let _ = sched_setaffinity(None, &cores);
    }

    #[cfg(not(target_os = "linux"))]
    pub fn keep_to(self) {}
}

/// The one that hears of nearly all finished disk requests, as on a virtual disk with one queue.
#[cfg(target_os = "linux")]
fn core_of_disks(softirqs: &str) -> Option<usize> {
    let counts = softirqs.lines().find_map(|line| line.trim().strip_prefix("BLOCK:"))?.split_whitespace();
    let counts: Vec<u64> = counts.map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let all: u64 = counts.iter().sum();
    counts.iter().position(|count| *count > all - all / 10)
}

/// Until this is dropped, the calling thread stays on one core and the server's thread stays off it.
pub struct Apart(ServerThread);

impl Apart {
    pub fn from(server: ServerThread) -> Self {
        #[cfg(target_os = "linux")]
        {
            // There a commit ends sooner, and the server's thread is spared its interrupts.
            let of_disks = std::fs::read_to_string("/proc/softirqs").ok().and_then(|table| core_of_disks(&table));
            of_disks.into_iter().for_each(|core| Cores::Only(core).keep_to());
            let here = rustix::thread::sched_getcpu();
            Cores::Only(here).keep_to();
            server.run(move || Cores::AllBut(here).keep_to());
        }
        Self(server)
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        Cores::All.keep_to();
        self.0.run(|| Cores::All.keep_to());
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::thread::{sched_getaffinity, sched_getcpu};

    use super::*;

    #[test]
    fn the_disks_have_a_core_only_where_one_hears_of_nearly_all() {
        let core = |counts: &str| core_of_disks(&format!("  CPU0 CPU1\n  TIMER: 900 1\n  BLOCK: {counts}\n"));
        assert_eq!(["3 400", "300 400", "0 0", "x 400"].map(core), [Some(1), None, None, None]);
    }

    #[test]
    fn a_thread_gets_back_the_cores_of_its_process() {
        std::thread::spawn(|| {
            let (given, here) = (sched_getaffinity(None).unwrap().count(), sched_getcpu());
            let counts = [Cores::Only(here), Cores::AllBut(here), Cores::All].map(|cores| {
                cores.keep_to();
                sched_getaffinity(None).unwrap().count()
            });
            assert_eq!(counts, [1, (given - 1).max(1), given]);
        })
        .join()
        .unwrap();
    }
}
