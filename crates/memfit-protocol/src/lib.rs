//! Everything that passes between memfit and the processes of a job. docs/architecture.md has a map.
//!
//! The agent is Python, so tests hold it to the schema of these types. This crate is internal to
//! memfit: only what the `memfit` crate re-exports is stable.

pub mod view;

#[cfg(feature = "json")]
pub mod agent;
#[cfg(feature = "json")]
pub mod breakdown;
#[cfg(feature = "json")]
mod bytes;
#[cfg(feature = "json")]
pub mod estimate;
#[cfg(feature = "json")]
pub mod event;
#[cfg(feature = "json")]
mod kinds;
#[cfg(feature = "json")]
pub mod marks;
#[cfg(feature = "json")]
pub mod remedy;
#[cfg(feature = "json")]
pub mod situation;
#[cfg(feature = "json")]
pub mod timing;
#[cfg(feature = "json")]
pub mod vgpu;
#[cfg(feature = "json")]
pub mod visible;
#[cfg(feature = "json")]
pub mod warm;

#[cfg(feature = "json")]
pub use self::{
    bytes::Bytes,
    event::{Event, Message},
    kinds::{CaveatKind, FailureKind},
};
