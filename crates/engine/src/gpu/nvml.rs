//! NVIDIA's GPUs as NVML sees them.
#![allow(unsafe_code)]

use std::time::Instant;

use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{self as raw, field_id};

use super::interface::sysfs_address;
use crate::model::{Gpu, GpuReading, NvLink};
use crate::probe::System;
use crate::units::{Bytes, KIB};

pub fn gpus(nvml: &Nvml, system: &System) -> Vec<Gpu> {
    let describe = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let mut pci = system.pci(&sysfs_address(&device.pci_info().ok()?.bus_id));
        // NVML's maxima allow for the slot, and it sees through a virtual machine's made-up bridges.
        pci.width = device.current_pcie_link_width().ok().or(pci.width);
        pci.max_width = device.max_pcie_link_width().ok().or(pci.max_width);
        pci.generation = device.current_pcie_link_gen().ok().or(pci.generation);
        pci.max_generation = device.max_pcie_link_gen().ok().or(pci.max_generation);
        Some(Gpu {
            name: device.name().ok()?,
            memory_bytes: device.memory_info().ok().map(|memory| Bytes(memory.total)),
            power_limit_milliwatts: device.enforced_power_limit().ok(),
            pci,
            nvlinks: (0..raw::NVML_NVLINK_MAX_LINKS).filter_map(|link| nvlink(&device, link)).collect(),
            nvlink_megabytes_per_second: nvlink_speed(&device),
            has_c2c: fields(&device, [field_id::NVML_FI_DEV_C2C_LINK_COUNT], 0).is_some_and(|[links]| links > 0),
            nvlink_domain: nvlink_domain(&device),
            ..Gpu::default()
        })
    };
    (0..nvml.device_count().unwrap_or(0)).filter_map(describe).collect()
}

/// `None` where the GPU has no such port.
fn nvlink(device: &Device, link: u32) -> Option<NvLink> {
    let port = device.link_wrapper_for(link);
    if !port.is_active().ok()? {
        return Some(NvLink::Down);
    }
    // nvml-wrapper's own call for this always answers "unknown".
    let mut kind = raw::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    if let Ok(remote_type) = &device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType {
        // SAFETY: the handle is live, and `kind` is left alone on failure.
        unsafe { remote_type(device.handle(), link, &raw mut kind) };
    }
    let is_switch = kind == raw::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH;
    let remote = || port.remote_pci_info().map(|pci| sysfs_address(&pci.bus_id)).unwrap_or_default();
    Some(if is_switch { NvLink::Switch } else { NvLink::Direct(remote()) })
}

/// NCCL goes by the same. A board whose switches are its own has a UUID of zeros.
fn nvlink_domain(device: &Device) -> Option<String> {
    type Fabric = raw::nvmlGpuFabricInfo_v2_t;
    let get = device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref().ok()?;
    // SAFETY: all zeros is a valid value, and the version tells NVML which structure it has been given.
    let fabric = unsafe {
        let mut fabric = Fabric { version: size_of::<Fabric>() as u32 | 2 << 24, ..std::mem::zeroed() };
        (get(device.handle(), (&raw mut fabric).cast()) == 0).then_some(fabric)?
    };
    let is_ready = u32::from(fabric.state) == raw::NVML_GPU_FABRIC_STATE_COMPLETED && fabric.status == 0;
    let cluster = u128::from_be_bytes(fabric.clusterUuid);
    (is_ready && cluster != 0).then(|| format!("{cluster:032x}/{}", fabric.cliqueId))
}

/// NVML has two fields for it, and a GPU may answer only one.
fn nvlink_speed(device: &Device) -> Option<u32> {
    let ids = [field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, field_id::NVML_FI_DEV_NVLINK_GET_SPEED];
    ids.into_iter().filter_map(|id| fields(device, [id], 0)).map(|[speed]| speed as u32).find(|&speed| speed > 0)
}

/// nvml-wrapper's own call cannot set the scope, and so covers only NVLink 0.
fn fields<const COUNT: usize>(device: &Device, ids: [u32; COUNT], scope: u32) -> Option<[u64; COUNT]> {
    let get = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().ok()?;
    // SAFETY: all zeros is a valid field value, NVML fills those given, and each says which member of its union holds.
    unsafe {
        let mut fields = ids.map(|id| raw::nvmlFieldValue_t { fieldId: id, scopeId: scope, ..std::mem::zeroed() });
        let is_read = get(device.handle(), COUNT as i32, fields.as_mut_ptr()) == 0
            && fields.iter().all(|field| field.nvmlReturn == 0);
        let is_narrow =
            |field: &raw::nvmlFieldValue_t| field.valueType == raw::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        is_read
            .then(|| fields.map(|field| if is_narrow(&field) { field.value.uiVal.into() } else { field.value.ullVal }))
    }
}

pub fn read(device: &Device, last_counters: &mut Option<(Instant, [u64; 2])>) -> GpuReading {
    // KiB sent and received since the driver loaded; the largest scope sums all links.
    let ids = [field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX];
    let counters = fields(device, ids, u32::MAX).map(|counters| (Instant::now(), counters));
    let nvlink = std::mem::replace(last_counters, counters).zip(counters).and_then(|((then, before), (now, after))| {
        let rate = |side: usize| {
            Some((after[side].checked_sub(before[side])? as f64 * KIB as f64 / (now - then).as_secs_f64()) as u64)
        };
        rate(0).zip(rate(1))
    });
    // Each of these watches the bus for 20 ms, and answers in KB/s.
    let pcie = |counter| device.pcie_throughput(counter).ok().map(|kilobytes| u64::from(kilobytes) * KIB);
    GpuReading {
        utilisation_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        memory_used_bytes: device.memory_info().ok().map(|memory| Bytes(memory.used)),
        power_milliwatts: device.power_usage().ok(),
        temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        clock_event_reasons: device.current_throttle_reasons().ok().map(|reasons| reasons.bits()),
        pcie_generation: device.current_pcie_link_gen().ok(),
        pcie_width: device.current_pcie_link_width().ok(),
        pcie_bytes_per_second: pcie(PcieUtilCounter::Send).zip(pcie(PcieUtilCounter::Receive)),
        nvlink_bytes_per_second: nvlink,
    }
}
