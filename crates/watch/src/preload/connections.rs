//! Notes the process's TCP connections. If another rank of its host has their other ends, MPI is using TCP there.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::loader::modules;
use crate::segment::Segment;

/// MPI connects to its peers early, so it has low descriptors.
const DESCRIPTORS: c_int = 1024;
/// The places of `tcpi_data_segs_in` and `tcpi_data_segs_out` in the kernel's `struct tcp_info`, in 32-bit words.
const DATA_SEGMENTS: [usize; 2] = [38, 39];

pub fn record(segment: &Segment) {
    // These connect the ranks by TCP for their own purposes.
    let others: [&[u8]; 3] = [b"libnccl", b"librccl", b"libtorch"];
    if modules().iter().any(|module| others.iter().any(|start| module.file_name().starts_with(start))) {
        return;
    }
    for (place, connection) in segment.connections.iter().zip((0..DESCRIPTORS).filter_map(describe)) {
        place.store(connection, Relaxed);
    }
}

fn describe(descriptor: c_int) -> Option<u64> {
    type GetName = unsafe extern "C" fn(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;
    let mut info = [0_u32; 40];
    let mut length = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and refuses anything that is no TCP socket.
    if unsafe {
        libc::getsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &raw mut length)
    } != 0
    {
        return None;
    }
    let port = |get: GetName| {
        let (mut address, mut length) = ([0_u32; 7], 28);
        // SAFETY: as above. In both families the port follows the family's two bytes.
        let code = unsafe { get(descriptor, address.as_mut_ptr().cast(), &raw mut length) };
        (code == 0).then(|| u64::from(address[0] >> 16))
    };
    let segments: u32 = DATA_SEGMENTS.iter().fold(0, |sum, &word| info[word].saturating_add(sum));
    Some(port(libc::getsockname)? << 48 | port(libc::getpeername)? << 32 | u64::from(segments))
}
