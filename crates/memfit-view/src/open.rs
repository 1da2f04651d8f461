//! Opening files, and finding the one to give the kernel for other calls that read.

use std::path::{Path, PathBuf};

use libc::{
    EEXIST, EFBIG, EISDIR, O_ACCMODE, O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH,
    O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY,
};

use crate::{
    Caller, Follow, Name, Note, Reply, View,
    sys::{self, Errno, Result, fail},
    walk::{Entry, Place},
};

pub(crate) fn follow_for(flags: i32) -> Follow {
    if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL {
        Follow::Never
    } else if flags & O_NOFOLLOW != 0 {
        Follow::No
    } else {
        Follow::Yes
    }
}

pub(crate) fn only_reads(flags: i32) -> bool {
    flags & O_PATH != 0 || flags & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY
}

impl View {
    /// The file that has this one's contents, or `None` if the name itself will do.
    pub fn to_read(&self, name: &Name) -> Result<Option<PathBuf>> {
        self.find_changed(name)?.map(|place| self.contents(&place)).transpose()
    }

    /// The same for a program, whose mode matters too.
    pub fn to_run(&self, name: &Name) -> Result<Option<PathBuf>> {
        let Some(place) = self.find_changed(name)? else { return Ok(None) };
        if let Entry::Upper(status, Some(origin)) = place.entry()
            && status.is_file()
            && sys::lstat(&origin.real)?.mode() != status.mode()
        {
            self.changing(|| self.fill(&place.path, u64::MAX))?;
            return Ok(Some(self.upper(&place.path)));
        }
        self.contents(&place).map(Some)
    }

    fn contents(&self, place: &Place) -> Result<PathBuf> {
        match place.entry() {
            Entry::Missing => fail(libc::ENOENT),
            // It has been appended to, so neither file has all of it.
            Entry::Upper(status, Some(origin))
                if status.is_file() && origin.detail != Some(status.size()) =>
            {
                self.changing(|| self.fill(&place.path, u64::MAX))?;
                Ok(self.upper(&place.path))
            }
            Entry::Upper(status, Some(origin)) => {
                if status.is_file() {
                    sys::access(&self.upper(&place.path), libc::R_OK)?;
                }
                Ok(origin.real.clone())
            }
            _ => Ok(self.stored(place)),
        }
    }

    pub(crate) fn open_file(
        &self,
        caller: &dyn Caller,
        name: &Name,
        flags: i32,
        mode: u32,
    ) -> Result<Reply> {
        let later = |path| Reply::Open { path, flags, mode };
        if only_reads(flags) {
            return Ok(self.to_read(name)?.map_or(Reply::Unchanged, later));
        }
        if flags & O_CREAT != 0 && name.ends_with_slash() {
            let name = Name { follow: Follow::Never, ..name.clone() };
            return self.reading(|| self.find(&name)).and(fail(EISDIR));
        }
        let place = self.reading(|| self.find(name))?;
        if place.is_outside() {
            // What a device does can depend on who opens it.
            let is_link = place.entry().status().is_some_and(|status| status.is_link());
            let is_own = place.is_plain && self.settings.is_kernels(&place.path) && !is_link;
            return Ok(if is_own { Reply::Unchanged } else { later(place.path) });
        }
        self.watching_space(self.changing(|| {
            let place = self.find(name)?;
            let exclusive = O_CREAT | O_EXCL;
            match place.entry().status() {
                Some(_) if flags & O_TMPFILE == O_TMPFILE => {
                    self.may_write_in(&place.path, place.entry())?;
                    Ok(later(self.folder.join("work")))
                }
                None if flags & (O_CREAT | O_DIRECTORY) == O_CREAT => {
                    let file =
                        self.add(caller, &place, |upper| sys::open_with(upper, flags, mode))?;
                    if flags & (O_APPEND | O_TRUNC) == O_APPEND {
                        self.note(&Note::Appended(place.path));
                    }
                    Ok(Reply::Opened(file, flags))
                }
                None => fail(libc::ENOENT),
                Some(_) if flags & exclusive == exclusive => fail(EEXIST),
                Some(status) if status.is_folder() => fail(EISDIR),
                Some(_) if flags & O_DIRECTORY != 0 => fail(libc::ENOTDIR),
                Some(status) if status.is_link() => fail(libc::ELOOP),
                Some(status) if status.is_file() => self.open_existing(&place, flags & !O_CREAT),
                // Pipes and devices hold nothing. Opening one can block, so it isn't done here.
                Some(_) => self.contents(&place).map(later),
            }
        }))
    }

    fn open_existing(&self, place: &Place, flags: i32) -> Result<Reply> {
        let open = |path: &Path, flags| {
            sys::open_with(path, flags, 0).map(|file| Reply::Opened(file, flags))
        };
        if only_reads(flags) {
            return open(&self.contents(place)?, flags);
        }
        self.may_overwrite(place)?;
        self.copy_up(place)?;
        // Appending needs none of the old bytes, until somebody reads them.
        if flags & (O_ACCMODE | O_APPEND | O_TRUNC) != O_WRONLY | O_APPEND {
            match self.fill(&place.path, if flags & O_TRUNC != 0 { 0 } else { u64::MAX }) {
                // Reads work, and the library gives a private mapping for a shared one.
                Err(Errno(EFBIG)) if flags & O_ACCMODE == O_RDWR => {
                    return open(&self.contents(place)?, flags & !(O_ACCMODE | O_APPEND));
                }
                filled => filled?,
            }
        }
        open(&self.upper(&place.path), flags)
    }

    pub(crate) fn truncate(&self, name: &Name, length: u64) -> Result<()> {
        self.changing(|| {
            let place = self.find(name)?;
            match place.status()? {
                status if status.is_folder() => return fail(EISDIR),
                status if !status.is_file() && !status.is_link() => return fail(libc::EINVAL),
                _ if place.is_outside() => {
                    return sys::open(&place.path, O_WRONLY)?.set_length(length);
                }
                _ => self.may_overwrite(&place)?,
            }
            self.watching_space(
                self.copy_up(&place).and_then(|()| self.fill(&place.path, length)),
            )?;
            sys::open(&self.upper(&place.path), O_WRONLY)?.set_length(length)
        })
    }

    fn may_overwrite(&self, place: &Place) -> Result<()> {
        sys::access(&self.stored(place), libc::W_OK).or_else(|errno| self.deny(errno.0))
    }
}
