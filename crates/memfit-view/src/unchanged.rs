//! The short way for most reads: remembering the folders in and above which nothing has changed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
};

use crate::{Follow, Name, View, sys};

/// Parts a path after its last slash.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1))
}

fn whole(name: &Name, path: &[u8]) -> PathBuf {
    name.base.as_ref().map_or_else(|| sys::path_from(path), |base| base.join(sys::path_from(path)))
}

impl View {
    /// The absolute path, if the kernel's answer for it is right unless its last part is a link.
    pub(crate) fn in_unchanged_folder(&self, name: &Name) -> Option<PathBuf> {
        let (folder, last) = split(name.bytes());
        let is_unchanged = !matches!(last, b"..")
            && !name.bytes().is_empty()
            && self.is_unchanged(name, folder, self.generation());
        is_unchanged.then(|| whole(name, name.bytes()))
    }

    /// `folder` is the start of the name: empty, or up to a slash.
    fn is_unchanged(&self, name: &Name, folder: &[u8], generation: u64) -> bool {
        let slot_for = |folder: &[u8]| {
            let mut hasher = DefaultHasher::new();
            (name.base.as_deref().map(Path::as_os_str), folder, generation).hash(&mut hasher);
            let hash = hasher.finish();
            (&self.unchanged[hash as usize % self.unchanged.len()], hash)
        };
        let is_known =
            |folder| matches!(slot_for(folder), (slot, hash) if slot.load(Relaxed) == hash);
        if is_known(folder) {
            return true;
        }
        let bare = folder.strip_suffix(b"/").unwrap_or(folder);
        let (parent, last) = split(bare);
        // Inside such a folder, a real folder is one too.
        let is_inside_one = last != b".."
            && is_known(parent)
            && sys::lstat(&whole(name, bare)).is_ok_and(|it| it.is_folder());
        let is_unchanged = is_inside_one || {
            let path = sys::path_from([folder, b"."].concat());
            let (place, result) = self.walk(&Name { path, follow: Follow::Yes, ..name.clone() });
            // Links in the kernel's folders change with no change to the view.
            result.is_ok()
                && place.is_unchanged()
                && !place.is_outside()
                && !folder.starts_with(b"/proc/")
                && !folder.starts_with(b"/dev/fd/")
        };
        let is_settled = generation.is_multiple_of(2) && self.generation() == generation;
        if is_unchanged && is_settled {
            let (slot, hash) = slot_for(folder);
            slot.store(hash, Relaxed);
        }
        is_unchanged && is_settled
    }
}
