//! What the job's processes tell memfit about their files.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use crate::{View, listing::names_in, records, sys};

/// Parts the words of a command inside one record.
const BETWEEN_WORDS: u8 = 0x1f;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// A download has finished, and made the file or link with this [`sys::Status::fingerprint`].
    Downloaded(u64),
    /// This file was made by appending, as a log is.
    Appended(PathBuf),
    /// A process wrote in this folder, which one of its variables calls a cache.
    Cache(PathBuf),
    /// This real file is too large to copy, so it couldn't be opened for writing.
    TooLarge(PathBuf),
    /// Something in a kept place would have been lost by moving here, so it wasn't moved.
    NotMovedTo(PathBuf),
    /// A folder was given this name, as one is when all of it has been written.
    RenamedFolder(PathBuf),
    /// This command would have left the process tree, and wasn't started.
    Launcher(Vec<OsString>),
}

impl View {
    pub fn note(&self, note: &Note) {
        let mut bytes = Vec::new();
        match note {
            Note::Downloaded(file) => records::push(&mut bytes, b'd', file.to_string()),
            Note::Appended(path) => records::push(&mut bytes, b'a', path),
            Note::Cache(path) => records::push(&mut bytes, b'c', path),
            Note::TooLarge(path) => records::push(&mut bytes, b't', path),
            Note::RenamedFolder(path) => records::push(&mut bytes, b'r', path),
            Note::NotMovedTo(path) => records::push(&mut bytes, b'm', path),
            Note::Launcher(words) => {
                let words: Vec<_> = words.iter().map(|word| word.as_bytes()).collect();
                records::push(&mut bytes, b'l', OsString::from_vec(words.join(&BETWEEN_WORDS)));
            }
        }
        let file = sys::open(&self.folder.join("notes"), libc::O_WRONLY | libc::O_APPEND);
        // The file is missing only when memfit has gone.
        let _ = self.watching_space(file.and_then(|file| file.write(&bytes)));
    }

    /// Says that a download made what is at this path, and all that is below it.
    pub fn note_download(&self, path: &Path) {
        let upper = self.upper(path);
        match sys::lstat(&upper) {
            Ok(status) if status.is_folder() => {
                let names = names_in(&upper).unwrap_or_default();
                names.iter().for_each(|name| self.note_download(&path.join(name)));
            }
            Ok(status) => self.note(&Note::Downloaded(status.fingerprint())),
            // It was a temporary file.
            Err(_) => {}
        }
    }

    /// The notes from byte `read` on, which is moved past them.
    pub fn notes(&self, read: &mut u64) -> Vec<Note> {
        let unread =
            |file: sys::Fd| file.seek(*read, libc::SEEK_SET).and_then(|_| file.read_to_end());
        let bytes = sys::open(&self.folder.join("notes"), libc::O_RDONLY)
            .and_then(unread)
            .unwrap_or_default();
        let parse = |(tag, value): (u8, &std::ffi::OsStr)| {
            *read += value.len() as u64 + 2;
            match tag {
                b'd' => Note::Downloaded(records::split_number(value).0.unwrap_or(0)),
                b'a' => Note::Appended(value.into()),
                b'c' => Note::Cache(value.into()),
                b'm' => Note::NotMovedTo(value.into()),
                b'r' => Note::RenamedFolder(value.into()),
                b't' => Note::TooLarge(value.into()),
                _ => {
                    let words = value.as_bytes().split(|&byte| byte == BETWEEN_WORDS);
                    Note::Launcher(words.map(|word| OsString::from_vec(word.into())).collect())
                }
            }
        };
        records::parse(&bytes).map(parse).collect()
    }
}
