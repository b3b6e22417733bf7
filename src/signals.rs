//! The signals that ask collscope to end, turned into a value that its loops can poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// The last such signal that has arrived.
#[derive(Clone, Default)]
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        let signals = Self::default();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register_usize(signal, signals.0.clone(), signal as usize)?;
        }
        Ok(signals)
    }

    pub fn interrupt(&self) {
        self.note(SIGINT);
    }

    /// For a process that takes its signals in another way.
    pub fn note(&self, signal: i32) {
        self.0.store(signal as usize, Ordering::SeqCst);
    }

    pub fn received(&self) -> Option<i32> {
        Some(self.0.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
    }
}
