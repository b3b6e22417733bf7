//! `collscope watch`, apart from the library in the program.
//!
//! ```text
//! front end ── launcher ── starter, which becomes the program      on each host: a writer ──> its file in the folder
//!     └─ profile writer <── the folder
//! ```
//!
//! The job's descriptors are its own, and no process of collscope stands between the launcher and a rank.

pub mod aggregator;
mod binaries;
pub mod folder;
pub mod front;
pub mod host;
mod library_file;
pub mod picture;
mod private_folder;
pub mod profile_writer;
mod raw;
pub mod recovery;
pub mod starter;
pub mod state;
mod turn;

pub use library_file::require_library;
