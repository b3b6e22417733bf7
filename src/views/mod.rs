//! An analysis as sentences, tables and charts. The dashboard and the reports draw the same ones.

pub mod benchmark;
pub mod charts;
pub mod comparison;
mod document;
mod facts;
pub mod hosts;
pub mod job;
pub mod links;
pub mod report;
mod table;
pub mod trend;
mod verdict;

pub use document::{Block, Detail, section};
pub use table::{Cell, Grid, Table, Tone};
pub use verdict::{LEFT_OUT, verdict};
