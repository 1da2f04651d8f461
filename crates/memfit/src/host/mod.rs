//! This machine's RAM: how much a process can use, and how much a tree of processes needs.

mod heap;
#[cfg(target_os = "linux")]
mod linux;
mod meter;
mod portable;
mod tracker;

use std::path::Path;

use rustix::fs::statvfs;
use serde::{Deserialize, Serialize};

pub use heap::trim_heap;
pub(crate) use meter::{Meter, Plan, Usage};
pub use meter::{Method, Peak, Process};
pub use tracker::{Tracked, Tracker};

use crate::{Bytes, Result};

/// RAM as this process can really use it: the tightest of the host and every cgroup above it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// The lowest limit.
    pub total_bytes: Bytes,
    /// What is in use under that limit. Reclaimable cache doesn't count.
    pub used_bytes: Bytes,
    /// The least room left under any limit.
    pub available_bytes: Bytes,
    /// What sets `total_bytes`: `host`, or `cgroup:` and the file that holds the limit.
    pub limit_source: String,
    /// What sets `available_bytes`, in the same form.
    pub available_source: String,
}

/// A store of fixed size, such as swap or /dev/shm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Space {
    /// Its size.
    pub total_bytes: Bytes,
    /// What it holds.
    pub used_bytes: Bytes,
    /// What it can still take.
    pub available_bytes: Bytes,
}

impl Space {
    fn new(total_bytes: Bytes, available_bytes: Bytes) -> Self {
        Self { total_bytes, used_bytes: total_bytes - available_bytes, available_bytes }
    }
}

/// What this process holds.
#[derive(Clone, Copy, Debug)]
struct Own {
    resident: Bytes,
    /// The same without the pages of files, where the system tells them apart.
    need: Bytes,
}

/// What memfit needs from an operating system.
trait System {
    fn memory(&self) -> Result<(Memory, Space)>;
    fn meter(&self, plan: Plan) -> Box<dyn Meter>;
    fn own(&self) -> Option<Own>;

    /// A meter for processes that are running already.
    fn estimate(&self) -> Box<dyn Meter> {
        self.meter(Plan::default())
    }

    fn is_in_ram(&self, _path: &Path) -> bool {
        false
    }

    fn has_loaded(&self, _pid: u32, _library: &str) -> bool {
        false
    }
}

/// The one place that picks the back end. `MEMFIT_PORTABLE=1` exercises the other on Linux.
fn system() -> &'static dyn System {
    #[cfg(target_os = "linux")]
    if !is_set("MEMFIT_PORTABLE") {
        return &linux::Linux;
    }
    &portable::Portable
}

#[cfg(target_os = "linux")]
fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

/// Reads RAM.
pub fn memory() -> Result<Memory> {
    Ok(system().memory()?.0)
}

/// The RAM that this process has resident, as `top` shows it.
pub fn resident() -> Option<Bytes> {
    Some(system().own()?.resident)
}

/// Reads RAM, and the swap that this process may use.
pub(crate) fn memory_and_swap() -> Result<(Memory, Space)> {
    system().memory()
}

/// Reads /dev/shm, where there is one with a size.
pub(crate) fn shm() -> Option<Space> {
    space(Path::new("/dev/shm"))
}

/// Reads the file system that holds this path, if it has a size.
pub(crate) fn space(path: &Path) -> Option<Space> {
    let stats = statvfs(path).ok()?;
    let size = |blocks| Bytes(blocks * stats.f_frsize);
    (stats.f_blocks > 0).then(|| Space::new(size(stats.f_blocks), size(stats.f_bavail)))
}

/// Whether programs and libraries at this path can be run.
pub(crate) fn allows_programs(path: &Path) -> bool {
    /// `ST_NOEXEC`, which only Linux has.
    const NO_EXEC: u64 = 8;
    !statvfs(path).is_ok_and(|stats| stats.f_flag.bits() & NO_EXEC != 0)
}

/// The best way that this system offers to measure and guard a job.
pub(crate) fn meter(plan: Plan) -> Box<dyn Meter> {
    system().meter(plan)
}

/// This machine's name.
pub(crate) fn node_name() -> Option<String> {
    sysinfo::System::host_name()
}

/// Whether files at this path are held in RAM.
pub(crate) fn is_in_ram(path: &Path) -> bool {
    system().is_in_ram(path)
}

/// Whether a process is known to have loaded a library with this in its name.
pub(crate) fn has_loaded(pid: u32, library: &str) -> bool {
    system().has_loaded(pid, library)
}
