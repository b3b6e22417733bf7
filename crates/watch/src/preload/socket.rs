//! The way to the host's writer. Nothing here allocates or takes a lock, so a signal handler may use it.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// A connection to a process of the same user.
pub struct Socket(OwnedFd);

impl Socket {
    /// The name is in the abstract namespace, which needs no folder and reaches into containers. It never waits.
    pub fn connect(name: &[u8]) -> Option<Self> {
        // SAFETY: zeros are a valid address and valid credentials, and each call gets its argument's size.
        unsafe {
            let descriptor =
                libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK, 0);
            let socket = Self(OwnedFd::from_raw_fd((descriptor >= 0).then_some(descriptor)?));
            let mut address: libc::sockaddr_un = std::mem::zeroed();
            address.sun_family = libc::AF_UNIX as libc::sa_family_t;
            for (place, &byte) in address.sun_path.get_mut(1..=name.len())?.iter_mut().zip(name) {
                *place = byte as libc::c_char;
            }
            let length = (size_of::<libc::sa_family_t>() + 1 + name.len()) as libc::socklen_t;
            let mut peer: libc::ucred = std::mem::zeroed();
            let mut peer_length = size_of_val(&peer) as libc::socklen_t;
            let is_ours = libc::connect(descriptor, (&raw const address).cast(), length) == 0
                && libc::getsockopt(
                    descriptor,
                    libc::SOL_SOCKET,
                    libc::SO_PEERCRED,
                    (&raw mut peer).cast(),
                    &raw mut peer_length,
                ) == 0
                && peer.uid == libc::geteuid();
            is_ours.then_some(socket)
        }
    }

    pub fn send(&self, bytes: &[u8], descriptor: Option<c_int>) -> bool {
        let mut part = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let mut control = [0_u64; 3];
        // SAFETY: the message points at the buffers above, and `control` has room for one descriptor.
        unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
            if let Some(descriptor) = descriptor {
                (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control));
                let header = &mut *libc::CMSG_FIRSTHDR(&raw const message);
                (header.cmsg_level, header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
                header.cmsg_len = libc::CMSG_LEN(size_of::<c_int>() as u32) as usize;
                libc::CMSG_DATA(header).cast::<[u8; 4]>().write(descriptor.to_ne_bytes());
            }
            libc::sendmsg(self.0.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL) > 0
        }
    }

    /// Returns when the other side has closed it, at a signal, or after this long.
    pub fn await_close(&self, milliseconds: c_int) {
        let mut wanted = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: there is one entry.
        unsafe { libc::poll(&raw mut wanted, 1, milliseconds) };
    }
}
