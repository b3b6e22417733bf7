//! GPUs and network ports, and the paths between them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::Vendor;
use crate::units::{Bandwidth, Bytes};

/// The facts about one GPU that do not change during a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// An index into the job's hosts.
    pub host: usize,
    /// Its number on that host, in order of PCI address.
    pub index: usize,
    pub name: String,
    #[serde(default)]
    pub vendor: Vendor,
    pub memory_bytes: Option<Bytes>,
    pub power_limit_milliwatts: Option<u32>,
    pub pci: Pci,
    /// Every NVLink port that it has, up or down. For an AMD GPU, each xGMI link that is up.
    pub nvlinks: Vec<NvLink>,
    /// The rated speed of each, in each direction.
    pub nvlink_megabytes_per_second: Option<u32>,
    /// Whether NVLink-C2C or xGMI joins it to the CPU, as in a GH200 or on Frontier. Its PCIe link then carries no data.
    #[serde(default)]
    pub has_c2c: bool,
    /// GPUs with the same one reach each other over NVLink, also on other hosts, as in a GB200 NVL72 rack. It is NVML's
    /// cluster UUID and clique.
    #[serde(default)]
    pub nvlink_domain: Option<String>,
}

/// A device's place in the PCI tree, and its link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Pci {
    /// As sysfs writes it: `0000:3b:00.0`.
    pub address: String,
    /// The host bridge, then each bridge down to the device itself. Empty where unknown.
    pub path: Vec<String>,
    pub numa_node: Option<usize>,
    /// When the run began.
    pub width: Option<u32>,
    pub max_width: Option<u32>,
    pub generation: Option<u32>,
    pub max_generation: Option<u32>,
}

/// Where one NVLink port of a GPU leads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NvLink {
    Down,
    Switch,
    /// To the device with this PCI address.
    Direct(String),
}

/// One network port of a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    /// `eth0`, or `mlx5_0:1` for an RDMA port.
    pub name: String,
    pub kind: NicKind,
    pub is_up: bool,
    pub rate_megabits: Option<u64>,
    pub pci: Option<Pci>,
}

/// The kind of network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NicKind {
    InfiniBand,
    /// An RDMA port on Ethernet.
    #[strum(serialize = "RoCE")]
    Roce,
    /// An Elastic Fabric Adapter of AWS.
    #[strum(serialize = "EFA")]
    Efa,
    /// An HPE Slingshot port.
    Slingshot,
    Ethernet,
}

/// What lies between two devices of one host, in the terms of `nvidia-smi topo -m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    Same,
    NvLink(usize),
    /// One PCIe switch.
    Pix,
    /// Several PCIe switches.
    Pxb,
    /// A host bridge.
    Phb,
    /// Two host bridges of one NUMA node.
    Node,
    /// The link between sockets.
    Sys,
    Unknown,
}

impl Pci {
    pub fn route_to(&self, other: &Self) -> Route {
        let shared = self.path.iter().zip(&other.path).take_while(|(a, b)| a == b).count();
        match shared {
            _ if self.address == other.address => Route::Same,
            _ if self.path.is_empty() || other.path.is_empty() => Route::Unknown,
            0 if self.numa_node == other.numa_node => Route::Node,
            0 => Route::Sys,
            1 => Route::Phb,
            // Below the shared upstream port there is only a downstream port and the device.
            _ if self.path.len().max(other.path.len()) <= shared + 2 => Route::Pix,
            _ => Route::Pxb,
        }
    }

    /// Whether the link has fewer lanes than it could.
    pub fn is_narrow(&self) -> bool {
        self.width.zip(self.max_width).is_some_and(|(width, max)| width < max)
    }

    /// `gen4 x16`, or `gen4 x8 of x16`.
    pub fn link(&self) -> Option<String> {
        let generation = self.max_generation.map(|generation| format!("gen{generation} ")).unwrap_or_default();
        let (width, max) = (self.width?, self.max_width?);
        Some(if width < max { format!("{generation}x{width} of x{max}") } else { format!("{generation}x{width}") })
    }
}

impl Gpu {
    pub fn nvlinks_up(&self) -> usize {
        self.nvlinks.iter().filter(|link| **link != NvLink::Down).count()
    }

    pub fn switch_links(&self) -> usize {
        self.nvlinks.iter().filter(|link| **link == NvLink::Switch).count()
    }

    /// Between hosts, only an NVLink domain is known.
    pub fn route_to(&self, other: &Self) -> Route {
        if self.host != other.host {
            let is_joined = self.nvlink_domain.is_some() && self.nvlink_domain == other.nvlink_domain;
            return if is_joined {
                Route::NvLink(self.switch_links().min(other.switch_links()))
            } else {
                Route::Unknown
            };
        }
        let direct =
            self.nvlinks.iter().filter(|link| matches!(link, NvLink::Direct(peer) if *peer == other.pci.address));
        match direct.count() + self.switch_links().min(other.switch_links()) {
            links @ 1.. if self.pci.address != other.pci.address => Route::NvLink(links),
            _ => self.pci.route_to(&other.pci),
        }
    }
}

impl Nic {
    pub fn rate(&self) -> Option<Bandwidth> {
        self.rate_megabits.map(|megabits| Bandwidth(megabits as f64 / 8000.0))
    }

    /// `up 400 Gb/s`, `down`.
    pub fn state(&self) -> String {
        match (self.is_up, self.rate_megabits) {
            (false, _) => "down".into(),
            (true, Some(megabits)) => format!("up {} Gb/s", megabits as f64 / 1000.0),
            (true, None) => "up".into(),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Same => "X".into(),
            Self::NvLink(links) => format!("NV{links}"),
            Self::Unknown => "?".into(),
            other => format!("{other:?}").to_uppercase(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_follow_the_pci_tree() {
        let device = |path: &str, numa| {
            let path: Vec<String> = path.split('/').map(String::from).collect();
            Pci { address: path[path.len() - 1].clone(), path, numa_node: Some(numa), ..Pci::default() }
        };
        let gpu = device("root0/port1/up/down1/gpu", 0);
        let others = [
            ("root0/port1/up/down2/a", 0),
            ("root0/port1/up/down2/up2/down3/b", 0),
            ("root0/port2/c", 0),
            ("root1/port3/d", 0),
            ("root2/port4/e", 1),
        ];
        let routes = others.map(|(path, numa)| gpu.route_to(&device(path, numa)).to_string());
        assert_eq!(routes, ["PIX", "PXB", "PHB", "NODE", "SYS"]);
    }
}
