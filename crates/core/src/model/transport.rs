//! The transports that NCCL chose, read from its own debug lines.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{joined, printable};
use crate::units::Rank;

/// A way of moving data that a library said it uses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Transport {
    pub host: String,
    /// `P2P/CUMEM`, `SHM`, `NET/IB/GDRDMA`: NCCL's words, less device numbers. `network Socket` is the network that it loaded,
    /// and `tuner FILE` its tuner plugin.
    pub via: String,
    /// Kept only for `SHM`, where it matters which GPUs these are.
    pub ranks: Option<(Rank, Rank)>,
}

static CHANNEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:(\d+)\[\w+\] -> (\d+)\[\w+\] (?:\[\w+\] )?via (\S.*?)(?: comm 0x.*)?|Using (network \S.*?))\s*$")
        .expect("valid")
});
static TCP_PROVIDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[Pp]rovider is (?:tcp|sockets)").expect("valid"));
static HOST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([\w.-]+):\d+:\d+ \[\d+\] ").expect("valid"));

/// From the number that NCCL gives. The major version moved up a digit after 2.8.
pub fn nccl_version(code: u32) -> String {
    let major = if code < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", code / major, code % major / 100, code % 100)
}

impl Transport {
    pub const LIBFABRIC_TCP: &str = "libfabric tcp";

    const TUNER: &str = "tuner ";

    /// For a tuner plugin that NCCL has loaded from this file.
    pub fn of_tuner(host: String, file: &str) -> Self {
        Self { host, via: format!("{}{}", Self::TUNER, printable(file)), ranks: None }
    }

    pub fn tuner(&self) -> Option<&str> {
        self.via.strip_prefix(Self::TUNER)
    }

    pub fn from_nccl_line(line: &str) -> Option<Self> {
        let (origin, message) = line.split_once("NCCL INFO ")?;
        let host = || HOST.captures(origin).map_or("unknown".into(), |host| host[1].into());
        if message.starts_with("NET/OFI Selected") && TCP_PROVIDER.is_match(message) {
            return Some(Self { host: host(), via: Self::LIBFABRIC_TCP.into(), ranks: None });
        }
        if !message.contains(" via ") && !message.starts_with("Using network") {
            return None;
        }
        let found = CHANNEL.captures(message)?;
        let words = found.get(3).or(found.get(4))?.as_str();
        let is_shared_memory = words.starts_with("SHM") || words.contains("shared memory");
        let via = joined(words.split('/').filter(|part| !part.starts_with(|c: char| c.is_ascii_digit())), "/");
        let rank = |group| found.get(group)?.as_str().parse().ok();
        Some(Self {
            host: host(),
            via: if is_shared_memory { "SHM".into() } else { printable(&via).chars().take(60).collect() },
            ranks: rank(1).zip(rank(2)).filter(|_| is_shared_memory),
        })
    }

    /// Whether NCCL connected two ranks this way, and did not just load it.
    pub fn is_channel(&self) -> bool {
        self.via != Self::LIBFABRIC_TCP && !self.via.starts_with("network ") && self.tuner().is_none()
    }

    pub fn is_socket(&self) -> bool {
        self.via == Self::LIBFABRIC_TCP || self.via == "network Socket" || self.via.starts_with("NET/Socket")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_channels_and_the_chosen_network() {
        let read =
            |message: &str| Transport::from_nccl_line(&format!("[1,2]<stdout>:n7.lab:11:12 [3] NCCL INFO {message}"));
        let via = |message: &str| read(message).map(|transport| transport.via);
        assert_eq!(via("Channel 01/0 : 4[0] -> 12[4] [send] via NET/IB/2(4)/GDRDMA").unwrap(), "NET/IB/GDRDMA");
        assert_eq!(via("Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer/read").unwrap(), "P2P/direct pointer/read");
        assert!(read("Using network Socket").unwrap().is_socket());
        assert_eq!(read("NET/Socket : Using [0]eth0:10.0.0.1<0>"), None);
        let shared = read("Channel 00 : 2[3b000] -> 3[5e000] via direct shared memory").unwrap();
        assert_eq!(shared, Transport { host: "n7.lab".into(), via: "SHM".into(), ranks: Some((2, 3)) });
    }
}
