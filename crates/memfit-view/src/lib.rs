//! A copy-on-write view of the disk, shared by every process of a dry run.
//!
//! The view answers file system calls. Two programs put calls to it: the preloaded library
//! (`memfit-overlay`) for those that go through libc, and memfit for the rest, which a seccomp
//! filter hands over. All its state is in one folder, so they agree:
//!
//! ```text
//! files/     the upper layer: what the job has changed, each at its absolute path
//! origins/   for an upper entry that stands for a real one, that one's path, by inode
//! moves      where each renamed real folder is now
//! header     a lock and counters, mapped by every process
//! notes      what memfit should know
//! settings
//! ```
//!
//! A real folder with changes in it is *merged*: its upper folder holds only the changes, and a
//! *whiteout* for each name that was removed. A large real file that was renamed or given another
//! mode is a *stand-in*: a sparse upper file whose bytes are still read from the real one.
//!
//! This code runs inside `open` and `exec`, so it calls no libc function that takes a path.
//! It is internal to memfit, and its interface can change in any release.

pub mod environment;
pub mod launchers;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the view needs Linux"))]
mod records;

#[cfg(target_os = "linux")]
mod across;
#[cfg(target_os = "linux")]
mod call;
#[cfg(target_os = "linux")]
mod copy_up;
#[cfg(target_os = "linux")]
pub mod filter;
#[cfg(target_os = "linux")]
mod layers;
#[cfg(target_os = "linux")]
mod listing;
#[cfg(target_os = "linux")]
mod metadata;
#[cfg(target_os = "linux")]
mod names;
#[cfg(target_os = "linux")]
mod notes;
#[cfg(target_os = "linux")]
mod open;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
pub mod sys;
#[cfg(target_os = "linux")]
mod unchanged;
#[cfg(target_os = "linux")]
mod view;
#[cfg(target_os = "linux")]
mod walk;

#[cfg(target_os = "linux")]
pub use self::{
    call::{Caller, Reply, only_reads},
    layers::{Change, ChangeKind},
    listing::record_length,
    notes::Note,
    settings::{KERNEL_FOLDERS, Settings, VIEW_VARIABLE},
    view::View,
    walk::{Follow, Name},
};
