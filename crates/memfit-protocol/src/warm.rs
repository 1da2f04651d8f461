//! What memfit asks of the Python that forks warm trials, and its replies: lines of JSON on a socket.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// Marks the places of the size in the command of a script that is to be paused.
pub const STAND_IN_SIZE: u64 = 1_918_273_645;

/// A request to the server. `words` are what follows Python's own options in the command.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "WarmRequest"))]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Request {
    /// Make this script's imports. They may hold for only one `card` or one `variant`. Given
    /// `pause_at`, the stand-in for the size, also run the script until it needs that.
    Prepare { words: Vec<String>, card: String, variant: String, pause_at: Option<String> },
    /// Start a trial, with pipes at these paths for its output and for its keeper's reports.
    Fork {
        words: Vec<String>,
        variables: BTreeMap<String, String>,
        output: PathBuf,
        reports: PathBuf,
    },
}

/// The server's answer.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "WarmReply"))]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The imports are made.
    Ready(Readiness),
    /// The imports made so far don't suit this script, so start another server.
    Renew,
    /// The script can't be started warm, for this reason.
    Cold(String),
    /// The trial has started beneath the process with this id.
    Keeper(u32),
}

/// How many trials the server can fork now.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// It will be busy learning that trial's imports.
    ForOne,
    /// As many as memfit likes.
    ForSeveral,
}
