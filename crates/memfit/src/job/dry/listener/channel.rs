//! The descriptor through which the kernel hands over a filtered call, and takes the answer.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use memfit_view::{Reply, filter::Filter, sys};
use rustix::{
    event::{PollFd, PollFlags, poll},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};

/// `SECCOMP_IOCTL_NOTIF_*`
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const IS_WAITING: u32 = 0x8008_2102;
const ADD_FILE: u32 = 0x4018_2103;
const SET_FLAGS: u32 = 0x4008_2104;
/// Runs the listener on the caller's core, which halves the cost of a call. Linux has it from 6.6.
const SYNC_WAKE_UP: usize = 1;

pub(super) struct Channel(OwnedFd);

impl Channel {
    /// Async-signal-safe, as is `send`.
    pub fn install(filter: &Filter) -> io::Result<Self> {
        // SAFETY: the descriptor is new, and nothing else has it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(filter.install()?) }))
    }

    pub fn send(self, socket: &UnixStream) -> io::Result<()> {
        let (mut space, files) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [self.0.as_fd()]);
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(socket, &[IoSlice::new(&[0])], &mut message, SendFlags::empty())?;
        Ok(())
    }

    pub fn receive(socket: &UnixStream) -> io::Result<Self> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut message, RecvFlags::CMSG_CLOEXEC)
        })?;
        let file = match message.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
            _ => None,
        };
        let channel = Self(file.ok_or(io::ErrorKind::UnexpectedEof)?);
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(channel.0.as_raw_fd(), SET_FLAGS as _, SYNC_WAKE_UP) };
        Ok(channel)
    }

    fn control<T>(&self, request: u32, value: &mut T) -> io::Result<i32> {
        // SAFETY: each request is used with the structure that it takes.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, value as *mut T) } {
            -1 => Err(io::Error::last_os_error()),
            value => Ok(value),
        }
    }

    /// A kernel that knows the request answers that no such call is waiting.
    pub fn can_send_files(&self) -> bool {
        let added = self.add_file(0, self.0.as_raw_fd(), 0, 0);
        added.is_err_and(|error| error.raw_os_error() == Some(libc::ENOENT))
    }

    /// Waits for a call. `None` once `until` is shut, or the job has no process left.
    pub fn next(&self, until: &UnixStream) -> Option<libc::seccomp_notif> {
        loop {
            let mut watched =
                [PollFd::new(&self.0, PollFlags::IN), PollFd::new(until, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched, None)).ok()?;
            if !watched[0].revents().contains(PollFlags::IN) {
                return None;
            }
            // SAFETY: it is plain integers, and the kernel wants them zeroed.
            let mut request = unsafe { mem::zeroed() };
            // This fails if the caller was killed meanwhile.
            if self.control(RECEIVE, &mut request).is_ok() {
                return Some(request);
            }
        }
    }

    pub fn is_waiting(&self, mut call: u64) -> bool {
        self.control(IS_WAITING, &mut call).is_ok()
    }

    fn add_file(&self, id: u64, file: i32, open_flags: i32, flags: u32) -> io::Result<i32> {
        let newfd_flags = (open_flags & libc::O_CLOEXEC) as u32;
        let mut request =
            libc::seccomp_notif_addfd { id, flags, srcfd: file as u32, newfd: 0, newfd_flags };
        loop {
            match self.control(ADD_FILE, &mut request) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                added => return added,
            }
        }
    }

    pub fn reply(&self, id: u64, reply: sys::Result<Reply>) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match reply {
            Ok(Reply::Value(value)) => response.val = value as i64,
            Ok(Reply::Opened(file, flags)) => match self.add_file(id, file.raw(), flags, 0) {
                Ok(theirs) => response.val = theirs.into(),
                Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EMFILE),
            },
            Ok(Reply::Unchanged) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Reply::Open { .. }) => unreachable!("the listener opens the file first"),
            Err(errno) => response.error = -errno.0,
        }
        // This fails if the caller was killed meanwhile.
        let _ = self.control(SEND, &mut response);
    }
}
