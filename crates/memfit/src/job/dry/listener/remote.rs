//! A thread of the job that is stopped in a system call.

use std::{fs, io, iter};

use memfit_view::{
    Caller,
    sys::{Errno, Result, fail},
};

use super::Channel;

/// The smallest size of a page.
const PAGE: usize = 4096;

pub(super) struct Remote<'a> {
    pub thread: u32,
    pub call: u64,
    pub channel: &'a Channel,
}

/// Yama and some containers forbid it.
pub(super) fn can_read_children() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (source, mut copy) = ([1u8], [0u8]);
    !matches!(scope.trim(), "2" | "3")
        && transfer(
            libc::process_vm_readv,
            std::process::id(),
            copy.as_mut_ptr(),
            source.as_ptr() as usize,
            1,
        )
        .is_ok()
}

type Transfer =
    unsafe extern "C" fn(i32, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

fn transfer(
    call: Transfer,
    thread: u32,
    ours: *mut u8,
    theirs: usize,
    iov_len: usize,
) -> Result<()> {
    let local = libc::iovec { iov_base: ours.cast(), iov_len };
    let remote = libc::iovec { iov_base: theirs as *mut _, iov_len };
    // SAFETY: each use gives a live buffer of this length, and the kernel checks the other.
    match unsafe { call(thread as i32, &local, 1, &remote, 1, 0) } {
        -1 => Err(Errno(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EFAULT))),
        moved if moved as usize == iov_len => Ok(()),
        _ => fail(libc::EFAULT),
    }
}

fn status_field(process: u32, name: &str, radix: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
}

impl Remote<'_> {
    pub fn process_id(&self) -> u32 {
        status_field(self.thread, "Tgid:", 10).unwrap_or(self.thread)
    }

    /// Its parent, and theirs, up to memfit.
    pub fn ancestors(&self) -> impl Iterator<Item = u32> {
        let mut last = self.thread;
        iter::from_fn(move || {
            last =
                status_field(last, "PPid:", 10).filter(|&it| it > 1 && it != std::process::id())?;
            Some(last)
        })
    }
}

impl Caller for Remote<'_> {
    fn process(&self) -> Option<u32> {
        Some(self.thread)
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> Result<()> {
        transfer(libc::process_vm_readv, self.thread, buffer.as_mut_ptr(), address, buffer.len())
    }

    /// A page at a time, since the next one may not be mapped.
    fn read_text(&self, address: usize) -> Result<Vec<u8>> {
        let (mut text, mut page) = (Vec::new(), [0; PAGE]);
        while text.len() <= libc::PATH_MAX as usize {
            let at = address.wrapping_add(text.len());
            let part = &mut page[at % PAGE..];
            self.read(at, part)?;
            match memchr::memchr(0, part) {
                Some(end) => return Ok([&text, &part[..end]].concat()),
                None => text.extend(&*part),
            }
        }
        fail(libc::ENAMETOOLONG)
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // A signal may have ended the call, and the buffer may be in other use by now.
        if !self.channel.is_waiting(self.call) {
            return fail(libc::EINTR);
        }
        transfer(
            libc::process_vm_writev,
            self.thread,
            bytes.as_ptr().cast_mut(),
            address,
            bytes.len(),
        )
    }

    fn masked(&self, mode: u32) -> u32 {
        if mode == 0 { 0 } else { mode & !status_field(self.thread, "Umask:", 8).unwrap_or(0) }
    }
}
