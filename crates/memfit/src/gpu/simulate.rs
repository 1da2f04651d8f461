//! Puts a job on the virtual GPU.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::Cards;
use crate::{Bytes, Error, Result};

const LIBRARY: &str = "libmemfit_vgpu.so";
/// The names under which programs look the driver up.
const ALIASES: [&str; 4] = ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"];

/// Whether this process itself runs on the virtual GPU.
pub(crate) fn is_active() -> bool {
    env::var_os("MEMFIT_VGPU").is_some()
}

/// Where the virtual GPU that this process runs on counts its memory, as a driver does in the kernel.
#[cfg(target_os = "linux")]
pub(crate) fn active_ledger() -> Option<PathBuf> {
    let settings: serde_json::Value = serde_json::from_str(&env::var("MEMFIT_VGPU").ok()?).ok()?;
    Some(Path::new(settings["state_dir"].as_str()?).canonicalize().ok()?.join("ledger"))
}

/// The UUID of a virtual card.
pub(crate) fn uuid(index: usize) -> String {
    format!("GPU-{:08x}-6d65-6d66-6974-000000000000", 0x1000_0000 + index * 0x0100_0000)
}

/// The library sits beside the command in a build, and in share/ in a wheel.
pub(crate) fn find_library(given: Option<&Path>) -> Result<PathBuf> {
    if cfg!(not(target_os = "linux")) {
        return Err(Error::usage("the virtual GPU needs Linux")
            .with_hint("run memfit in a Linux container or under WSL: see docs/platforms.md"));
    }
    let places = match env::var_os("MEMFIT_VGPU_LIBRARY").or(given.map(Into::into)) {
        Some(path) => vec![PathBuf::from(path)],
        None => {
            let program = env::current_exe().unwrap_or_default();
            let shared = Path::new("../share/memfit").join(LIBRARY);
            vec![program.with_file_name(LIBRARY), program.with_file_name("").join(shared)]
        }
    };
    places.iter().find_map(|path| path.canonicalize().ok()).ok_or_else(|| {
        Error::system(format!("the virtual GPU's library isn't at {}", places[0].display()))
            .with_hint("reinstall memfit, or set MEMFIT_VGPU_LIBRARY to the library's path")
    })
}

/// A virtual machine, laid out in a job's private folder.
pub(crate) struct Machine {
    /// The library, under a path with no space or colon, which would break LD_PRELOAD.
    pub library: PathBuf,
    /// The value of MEMFIT_VGPU.
    pub settings: String,
}

impl Machine {
    /// `capacity` is each card's memory after any limit. With `emulated_peers`, the one process
    /// stands for every rank.
    pub fn prepare(
        library: &Path,
        folder: &Path,
        events: &Path,
        cards: &Cards,
        capacity: Bytes,
        emulated_peers: bool,
    ) -> Result<Self> {
        let (links, state) = (folder.join("lib"), folder.join("vgpu"));
        let lay_out = || {
            fs::create_dir(&state)?;
            fs::create_dir(&links)?;
            ALIASES.iter().try_for_each(|alias| symlink(library, links.join(alias)))
        };
        lay_out().map_err(|error| Error::io("write in", folder, &error))?;
        let card = &cards.card;
        let describe = |index| {
            json!({
                "name": card.product,
                "uuid": uuid(index),
                "total_bytes": capacity,
                "nvml_total_bytes": card.nvml_total_bytes - (card.total_bytes - capacity),
                "capability": card.capability,
                "multiprocessors": card.multiprocessors,
                "overhead_bytes": card.overhead_bytes,
            })
        };
        let cards: Vec<_> = (0..cards.count as usize).map(describe).collect();
        let mut settings = json!({"events": events, "state_dir": state, "cards": cards});
        if emulated_peers {
            settings["emulated_peers"] = true.into();
        }
        Ok(Self { library: links.join(ALIASES[0]), settings: settings.to_string() })
    }

    /// Entries to put at the front of search paths.
    pub fn search_paths(&self) -> [(&'static str, &Path); 2] {
        let folder = self.library.parent().unwrap_or(&self.library);
        [("LD_PRELOAD", &self.library), ("LD_LIBRARY_PATH", folder)]
    }
}
