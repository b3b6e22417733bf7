//! What a rank can find out about its host and itself, without changing anything.

mod amdgpu;
mod cgroup;
mod launch;
mod nics;
mod pci;
mod process;
mod sockets;
mod system;

pub use launch::Launched;
pub use process::{
    CoreWait, CpuMeter, allowed_cores, main_thread_ticks, nccl_setting, scheduler_job_id, slurm_node_name,
    tuning_variables,
};
pub use sockets::{Connection, tcp_bytes_received, tcp_connections};
pub use system::System;
