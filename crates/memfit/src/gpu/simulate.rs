//! Puts a job on the virtual GPU.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use memfit_protocol::{timing::Machine, vgpu};

use super::{Card, Cards, rates};
use crate::{Bytes, Error, Result};

const LIBRARY: &str = "libmemfit_vgpu.so";
/// The names under which programs look the driver up.
const ALIASES: [&str; 4] = ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"];

/// Whether this process itself runs on the virtual GPU.
pub(crate) fn is_active() -> bool {
    env::var_os(vgpu::VARIABLE).is_some()
}

/// Where the virtual GPU that this process runs on counts its memory, as a driver does in the kernel.
#[cfg(target_os = "linux")]
pub(crate) fn active_ledger() -> Option<PathBuf> {
    let folder = vgpu::Settings::from_environment()?.ok()?.state_dir?;
    Some(folder.canonicalize().ok()?.join(vgpu::LEDGER))
}

/// The UUID of a virtual card.
pub(crate) fn uuid(index: usize) -> String {
    format!("GPU-{:08x}-6d65-6d66-6974-000000000000", 0x1000_0000 + index * 0x0100_0000)
}

/// The library sits beside the command in a build, and in share/ in a wheel.
pub(crate) fn find_library(given: Option<&Path>) -> Result<PathBuf> {
    if cfg!(not(target_os = "linux")) {
        return Err(Error::usage("the virtual GPU needs Linux")
            .with_hint("run memfit in a Linux container or under WSL"));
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

/// The machine whose time to predict, if its card has rates. With emulated `ranks` and one card, a
/// node is taken to have eight.
pub(crate) fn machine(cards: &Cards, ranks: Option<u32>) -> Option<Machine> {
    let Card { capability, multiprocessors, nvlinks, .. } = cards.card;
    let (rates, capability) = (cards.card.rates?, (capability.0, capability.1));
    let (node_gb_per_second, network_gb_per_second) = rates::links(capability, nvlinks, &rates);
    let cards_per_node = if cards.count == 1 && ranks.is_some() { 8 } else { cards.count };
    Some(Machine {
        rates,
        capability,
        multiprocessors,
        cards_per_node,
        node_gb_per_second,
        network_gb_per_second,
    })
}

/// The virtual GPU's files and settings, laid out in a job's private folder.
pub(crate) struct Setup {
    /// The library, under a path with no space or colon, which would break LD_PRELOAD.
    library: PathBuf,
    pub settings: vgpu::Settings,
}

impl Setup {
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
        let describe = |index| vgpu::Card {
            name: card.product.clone(),
            uuid: uuid(index),
            total_bytes: capacity.0,
            nvml_total_bytes: Some((card.nvml_total_bytes - (card.total_bytes - capacity)).0),
            capability: (card.capability.0 as i32, card.capability.1 as i32),
            multiprocessors: card.multiprocessors as i32,
            overhead_bytes: card.overhead_bytes.0,
            growth_bytes: card.growth_bytes.0,
            links: vgpu::Links { count: card.nvlinks, multicast: card.multicast },
            workspace_percent: Some(card.workspace_percent),
            ..vgpu::Card::default()
        };
        let settings = vgpu::Settings {
            events: Some(events.to_owned()),
            state_dir: Some(state),
            cards: (0..cards.count as usize).map(describe).collect(),
            emulated_peers,
            ..vgpu::Settings::default()
        };
        Ok(Self { library: links.join(ALIASES[0]), settings })
    }

    /// Entries to put at the front of search paths.
    pub fn search_paths(&self) -> [(&'static str, &Path); 2] {
        let folder = self.library.parent().unwrap_or(&self.library);
        [("LD_PRELOAD", &self.library), ("LD_LIBRARY_PATH", folder)]
    }
}
