//! Network ports and their counters.

use super::System;
use crate::model::{Nic, NicKind, NicTraffic, Pci};
use crate::units::Bytes;

const RDMA: &str = "sys/class/infiniband";
const NET: &str = "sys/class/net";
const SLINGSHOT: &str = "sys/class/cxi";
const ETHERNET_TYPE: u32 = 1;

/// The files that hold a port's counters.
struct Counters {
    sent: &'static str,
    received: &'static str,
    bytes_per_count: u64,
    errors: &'static [&'static str],
    received_packets: &'static str,
    lost_packets: &'static str,
}

const RDMA_COUNTERS: Counters = Counters {
    sent: "port_xmit_data",
    received: "port_rcv_data",
    bytes_per_count: 4,
    errors: &["symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed"],
    received_packets: "port_rcv_packets",
    // Only mlx5 has it.
    lost_packets: "../hw_counters/out_of_sequence",
};
const EFA_COUNTERS: Counters = Counters {
    sent: "tx_bytes",
    received: "rx_bytes",
    bytes_per_count: 1,
    errors: &["rdma_read_wr_err", "rdma_write_wr_err"],
    received_packets: "rx_pkts",
    lost_packets: "rx_drops",
};
const ETHERNET_COUNTERS: Counters = Counters {
    sent: "tx_bytes",
    received: "rx_bytes",
    bytes_per_count: 1,
    errors: &["tx_errors", "rx_errors"],
    received_packets: "rx_packets",
    // Not rx_dropped, which also counts packets of protocols that the host does not speak.
    lost_packets: "rx_missed_errors",
};

impl System {
    pub(super) fn nics(&self) -> Vec<Nic> {
        let mut nics = self.rdma_ports();
        let (mut real, mut virtual_ports): (Vec<Nic>, Vec<Nic>) =
            self.ethernet_ports().partition(|port| port.pci.is_some());
        let is_rdma_too = |port: &Nic| nics.iter().any(|rdma| rdma.pci == port.pci);
        // A container has only virtual ports, and a host of containers has many that say nothing about it.
        virtual_ports.retain(|port| port.is_up && real.is_empty());
        real.retain(|port| !is_rdma_too(port));
        nics.extend(real.into_iter().chain(virtual_ports));
        nics
    }

    fn rdma_ports(&self) -> Vec<Nic> {
        let port = |device: &str, port: String| {
            let folder = format!("{RDMA}/{device}/ports/{port}");
            let kind = match self.text(format!("{folder}/link_layer")).as_deref() {
                Some("InfiniBand") => NicKind::InfiniBand,
                // Only the efa driver leaves it unspecified.
                Some("Unknown") => NicKind::Efa,
                _ => NicKind::Roce,
            };
            Nic {
                name: format!("{device}:{port}"),
                kind,
                is_up: self.text(format!("{folder}/state")).is_some_and(|state| state.ends_with("ACTIVE")),
                rate_megabits: self.number::<f64>(format!("{folder}/rate")).map(|gigabits| (gigabits * 1000.0) as u64),
                pci: self.pci_behind(format!("{RDMA}/{device}/device")),
            }
        };
        let ports = |device: &String| -> Vec<Nic> {
            self.entries(format!("{RDMA}/{device}/ports")).into_iter().map(|number| port(device, number)).collect()
        };
        self.entries(RDMA).iter().flat_map(ports).collect()
    }

    fn ethernet_ports(&self) -> impl Iterator<Item = Nic> {
        let names = self
            .entries(NET)
            .into_iter()
            .filter(|name| self.number(format!("{NET}/{name}/type")) == Some(ETHERNET_TYPE));
        // A Slingshot NIC shows as an Ethernet port, such as hsn0, on the PCI device of a cxi one.
        let slingshot: Vec<Pci> = self
            .entries(SLINGSHOT)
            .iter()
            .filter_map(|name| self.pci_behind(format!("{SLINGSHOT}/{name}/device")))
            .collect();
        names.map(move |name| {
            let pci = self.pci_behind(format!("{NET}/{name}/device"));
            Nic {
                kind: if pci.as_ref().is_some_and(|pci| slingshot.contains(pci)) {
                    NicKind::Slingshot
                } else {
                    NicKind::Ethernet
                },
                is_up: self.number(format!("{NET}/{name}/carrier")) == Some(1),
                // A virtual port's speed is a made-up constant.
                rate_megabits: self.number(format!("{NET}/{name}/speed")).filter(|_| pci.is_some()),
                pci,
                name,
            }
        })
    }

    /// The counters' totals since boot.
    pub fn traffic(&self, nic: &Nic) -> NicTraffic {
        let (folder, names) = match nic.name.rsplit_once(':').filter(|_| nic.kind != NicKind::Ethernet) {
            Some((device, port)) if nic.kind == NicKind::Efa => {
                (format!("{RDMA}/{device}/ports/{port}/hw_counters"), &EFA_COUNTERS)
            }
            Some((device, port)) => (format!("{RDMA}/{device}/ports/{port}/counters"), &RDMA_COUNTERS),
            None => (format!("{NET}/{}/statistics", nic.name), &ETHERNET_COUNTERS),
        };
        let counter = |name: &str| self.number::<u64>(format!("{folder}/{name}"));
        // RDMA goes past the counters of a Slingshot NIC's Ethernet port.
        let of_traffic = |name| counter(name).filter(|_| nic.kind != NicKind::Slingshot);
        let bytes = |name| of_traffic(name).map(|count| Bytes(count.wrapping_mul(names.bytes_per_count)));
        NicTraffic {
            sent_bytes: bytes(names.sent),
            received_bytes: bytes(names.received),
            errors: names.errors.iter().filter_map(|name| counter(name)).reduce(u64::saturating_add),
            received_packets: of_traffic(names.received_packets),
            lost_packets: of_traffic(names.lost_packets),
        }
    }

    /// What the counters have gained since `before`. One that went backwards was reset, and is unknown.
    pub fn traffic_since(&self, nic: &Nic, before: &NicTraffic) -> NicTraffic {
        let now = self.traffic(nic);
        let gained = |counter: fn(&NicTraffic) -> Option<u64>| counter(&now)?.checked_sub(counter(before)?);
        NicTraffic {
            sent_bytes: gained(|traffic| Some(traffic.sent_bytes?.0)).map(Bytes),
            received_bytes: gained(|traffic| Some(traffic.received_bytes?.0)).map(Bytes),
            errors: gained(|traffic| traffic.errors),
            received_packets: gained(|traffic| traffic.received_packets),
            lost_packets: gained(|traffic| traffic.lost_packets),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::system::system_with;
    use super::*;

    #[test]
    fn reads_an_infiniband_port_with_its_pci_link_and_counters() {
        let (device, port) =
            ("sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0", "sys/class/infiniband/mlx5_0/ports/1");
        let files = [
            (format!("{device}/current_link_width"), "8"),
            (format!("{device}/max_link_width"), "16"),
            (format!("{device}/max_link_speed"), "32.0 GT/s PCIe"),
            (format!("{device}/numa_node"), "-1"),
            (format!("{port}/link_layer"), "InfiniBand"),
            (format!("{port}/state"), "4: ACTIVE"),
            (format!("{port}/rate"), "400 Gb/sec (4X NDR)"),
            (format!("{port}/counters/port_xmit_data"), "100"),
            (format!("{port}/counters/symbol_error"), "2"),
            (format!("{port}/hw_counters/out_of_sequence"), "7"),
            ("sys/class/net/lo/type".into(), "772"),
        ];
        let (root, system) = system_with(&files.each_ref().map(|(path, text)| (path.as_str(), *text)));
        std::os::unix::fs::symlink(root.path().join(device), root.path().join("sys/class/infiniband/mlx5_0/device"))
            .unwrap();
        let [nic] = &system.nics()[..] else { panic!("one port") };
        assert_eq!((nic.name.as_str(), nic.kind, nic.state()), ("mlx5_0:1", NicKind::InfiniBand, "up 400 Gb/s".into()));
        let pci = nic.pci.as_ref().unwrap();
        assert_eq!((pci.link().unwrap().as_str(), pci.path.len(), pci.numa_node), ("gen5 x8 of x16", 3, None));
        let before = NicTraffic {
            sent_bytes: Some(Bytes(100)),
            errors: Some(0),
            lost_packets: Some(1),
            ..NicTraffic::default()
        };
        assert_eq!(
            system.traffic_since(nic, &before),
            NicTraffic {
                sent_bytes: Some(Bytes(300)),
                errors: Some(2),
                lost_packets: Some(6),
                ..NicTraffic::default()
            }
        );
    }

    #[test]
    fn an_efa_port_has_its_counters_elsewhere() {
        let port = |name: &str| format!("sys/class/infiniband/rdmap79s0/ports/1/{name}");
        let files = [
            (port("link_layer"), "Unknown"),
            (port("hw_counters/tx_bytes"), "100"),
            (port("hw_counters/rx_drops"), "7"),
        ];
        let (_root, system) = system_with(&files.each_ref().map(|(path, text)| (path.as_str(), *text)));
        let nic = &system.nics()[0];
        let NicTraffic { sent_bytes, lost_packets, .. } = system.traffic(nic);
        assert_eq!((nic.kind.to_string().as_str(), sent_bytes, lost_packets), ("EFA", Some(Bytes(100)), Some(7)));
    }
}
