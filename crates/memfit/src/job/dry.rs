//! What memfit itself does so that a trial or a virtual run costs the user nothing. The rest is
//! done inside the job, by the agent's `protect` package.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;
use std::{fs, io, process};

/// Marks the files that this process's jobs make, so that one trial may replace another's.
static OWNER: LazyLock<String> = LazyLock::new(|| {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{}-{}", process::id(), now.as_nanos())
});

/// The variables that tell the script it is a trial.
pub(crate) fn environment() -> Vec<(&'static str, OsString)> {
    vec![("MEMFIT_TRIAL", "1".into()), ("MEMFIT_OWNER", OWNER.as_str().into())]
}

/// A folder for the front of PATH, if the program is a shell script or the like.
///
/// Such scripts often clear the output folder first, before any Python has the agent in it.
pub(crate) fn shell_tools(program: &OsStr, workspace: &Path) -> io::Result<Option<PathBuf>> {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    if !(name.ends_with(".sh") || ["sh", "bash", "dash", "zsh", "make"].contains(&&*name)) {
        return Ok(None);
    }
    let folder = workspace.join("shell");
    fs::create_dir_all(&folder)?;
    for tool in ["cp", "find", "ln", "mkdir", "mv", "rm", "rmdir"] {
        fs::write(folder.join(tool), include_str!("shell_tool.sh"))?;
        fs::set_permissions(folder.join(tool), fs::Permissions::from_mode(0o700))?;
    }
    Ok(Some(folder))
}

/// Removes the folders that the job made and that are still empty, their contents having been
/// discarded. Call it once the job has ended, and before `scratch` is removed.
pub(crate) fn remove_empty_folders(scratch: &Path) {
    // The agent's journal: records that end with a NUL, and start with a letter for their kind.
    let journal = fs::read(scratch.join("protect/journal")).unwrap_or_default();
    let folders = journal.rsplit(|byte| *byte == 0).filter_map(|record| record.strip_prefix(b"D"));
    for folder in folders {
        // This fails for a folder that holds anything, which is the one to keep.
        let _ = fs::remove_dir(OsStr::from_bytes(folder));
    }
}
