//! An analysis as sentences, tables and charts. The dashboard and the reports draw the same ones.

pub mod benchmark;
pub mod charts;
pub mod comparison;
mod document;
mod facts;
pub mod hosts;
pub mod job;
mod job_comparison;
pub mod job_pictures;
pub mod job_tables;
pub mod links;
pub mod report;
pub mod stacks;
mod table;
pub mod trend;
mod verdict;

pub use document::{Block, Detail, Picture, section};
pub use table::{Cell, Column, Grid, Table, Tone};
pub use verdict::{LEFT_OUT, verdict};
