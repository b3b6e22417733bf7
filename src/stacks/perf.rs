//! Samples of a running thread's registers and stack, which the kernel takes without stopping it.

use std::io;
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};

use super::unwind::Registers;

/// How a running thread is sampled.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// Of the thread's CPU time.
    pub period: Duration,
    /// The kernel copies this much of the stack for each sample, while the thread waits.
    pub stack_bytes: u32,
    pub buffer_bytes: usize,
}

/// The kernel's numbers for the frame pointer, the link register, the stack pointer and the instruction pointer.
#[cfg(target_arch = "aarch64")]
const REGISTERS: u64 = 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;
#[cfg(not(target_arch = "aarch64"))]
const REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;

/// One thread's.
pub struct Samples(Sampler);

impl Samples {
    pub fn start(thread: u32, Sampling { period, stack_bytes, buffer_bytes }: Sampling) -> io::Result<Self> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.observe_pid(thread as i32).any_cpu().sample_period(period.as_nanos() as u64).enabled(true);
        builder
            .sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER)
            .sample_regs_user(REGISTERS)
            .sample_stack_user(stack_bytes);
        // Most systems let only root sample the time in system calls.
        let counter = builder.exclude_kernel(false).build().or_else(|_| builder.exclude_kernel(true).build())?;
        Ok(Self(counter.sampled(buffer_bytes)?))
    }

    /// Those since the last call, each with its stack from the stack pointer up.
    pub fn take(&mut self, mut each: impl FnMut(Registers, &[u8])) {
        while let Some(record) = self.0.next_record() {
            let Ok(Record::Sample(sample)) = record.parse_record() else { continue };
            let registers = match sample.regs_user().map(|registers| &registers.regs[..]) {
                Some(&[frame, stack, instruction]) => Registers { instruction, stack, frame: Some(frame), link: 0 },
                Some(&[frame, link, stack, instruction]) => Registers { instruction, stack, frame: Some(frame), link },
                _ => continue,
            };
            each(registers, sample.stack_user().unwrap_or_default());
        }
    }
}
