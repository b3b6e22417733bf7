//! NVIDIA's and AMD's libraries, each loaded at run time so that one binary serves hosts with either GPU or none.

mod buffers;
mod cuda;
mod device;
mod driver;
mod graph;
mod hip;
mod hiprtc;
mod interface;
mod kernels;
mod loading;
mod monitor;
pub mod nccl;
mod nccl_log;
pub mod nccl_plugins;
mod nvml;
mod search;
mod stream;

pub use buffers::{DeviceBuffer, PinnedBuffer};
pub use device::{Device, devices_in_order};
pub use driver::{count_devices, vendor};
pub use graph::Graph;
pub use kernels::DotLaunch;
pub use monitor::{Monitor, Sampler};
pub use nccl_log::NcclLog;
pub use stream::{Event, Stream};
