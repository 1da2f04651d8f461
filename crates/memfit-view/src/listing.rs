//! Listing merged folders, in the records that `getdents64` writes.

use std::{
    collections::BTreeSet,
    ffi::{CStr, OsStr, OsString},
    mem::offset_of,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use libc::dirent64;

use crate::{
    Follow, Name, View,
    sys::{self, Errno, Result},
    walk::{Entry, Place},
};

/// The length of the record that these bytes start with.
pub fn record_length(records: &[u8]) -> usize {
    let at = offset_of!(dirent64, d_reclen);
    u16::from_ne_bytes([records[at], records[at + 1]]).into()
}

fn split(mut records: &[u8]) -> impl Iterator<Item = (&OsStr, &[u8])> {
    std::iter::from_fn(move || {
        let record = records.get(..1).and_then(|_| records.split_off(..record_length(records)))?;
        let name = CStr::from_bytes_until_nul(&record[offset_of!(dirent64, d_name)..]).ok()?;
        Some((OsStr::from_bytes(name.to_bytes()), record))
    })
}

fn records_in(folder: &Path) -> Result<Vec<u8>> {
    let (folder, mut all) = (sys::open(folder, libc::O_RDONLY | libc::O_DIRECTORY)?, Vec::new());
    loop {
        match sys::read_entries(folder.raw())? {
            more if more.is_empty() => return Ok(all),
            more => all.extend(more),
        }
    }
}

fn is_dots(name: &OsStr) -> bool {
    name == "." || name == ".."
}

pub(crate) fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let records = records_in(folder)?;
    Ok(split(&records).filter(|(name, _)| !is_dots(name)).map(|(name, _)| name.into()).collect())
}

impl View {
    /// All the entries of an open folder, given the kernel's name for it. `None` means that reading
    /// the descriptor gives the same.
    pub fn list(&self, kernels: &Path) -> Result<Option<Vec<u8>>> {
        if kernels.starts_with(&self.files) || kernels.is_relative() {
            return Ok(None);
        }
        let name = Name::absolute(&self.seen_as(kernels), Follow::No);
        match self.find_changed(&name) {
            Ok(Some(place)) if place.entry().real() == Some(kernels) => match place.entry() {
                Entry::Upper(..) => self.reading(|| self.merged(&place.path, kernels)).map(Some),
                _ => Ok(None),
            },
            Ok(None) => Ok(None),
            // The job has removed it.
            Ok(Some(_)) | Err(Errno(libc::ENOENT | libc::ENOTDIR)) => Ok(Some(Vec::new())),
            Err(errno) => Err(errno),
        }
    }

    fn merged(&self, path: &Path, real: &Path) -> Result<Vec<u8>> {
        let upper = self.upper(path);
        let (above, beneath, mut all) = (records_in(&upper)?, records_in(real)?, Vec::new());
        let changed: BTreeSet<&OsStr> = split(&above).map(|(name, _)| name).collect();
        let shows = |(name, _): &(&OsStr, &[u8])| is_dots(name) || !changed.contains(name);
        split(&beneath).filter(shows).for_each(|(_, record)| all.extend(record));
        for (name, record) in split(&above).filter(|(name, _)| !is_dots(name)) {
            let may_be_link =
                matches!(record[offset_of!(dirent64, d_type)], libc::DT_LNK | libc::DT_UNKNOWN);
            let entry = upper.join(name);
            if !(may_be_link && self.is_whiteout(&entry, &sys::lstat(&entry)?)) {
                all.extend(record);
            }
        }
        Ok(all)
    }

    pub(crate) fn is_empty(&self, folder: &Place) -> Result<bool> {
        let records = match folder.entry() {
            Entry::Upper(_, Some(origin)) => self.merged(&folder.path, &origin.real)?,
            _ => records_in(&self.stored(folder))?,
        };
        Ok(split(&records).all(|(name, _)| is_dots(name)))
    }
}
