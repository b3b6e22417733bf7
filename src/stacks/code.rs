//! Places in a program, before they have names.

use std::ffi::OsString;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What a frame's address is in.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Code {
    /// An executable or library. Its size tells whether another host has the same file.
    File { path: OsString, bytes: u64 },
    /// The address is then a line.
    Python { function: String, file: String },
}

/// Innermost first. A caller's address is within its call instruction.
pub type Stack = Vec<(Arc<Code>, u64)>;

impl Code {
    pub fn file(path: OsString) -> Self {
        Self::File { bytes: std::fs::metadata(&path).map_or(0, |found| found.len()), path }
    }

    pub fn is_python(&self) -> bool {
        matches!(self, Self::Python { .. })
    }

    /// Whether it is a file whose name begins like one of these.
    pub fn is_named(&self, starts: &[&str]) -> bool {
        let Self::File { path, .. } = self else { return false };
        let name = std::path::Path::new(path).file_name().unwrap_or_default().as_encoded_bytes();
        starts.iter().any(|start| name.starts_with(start.as_bytes()))
    }
}
