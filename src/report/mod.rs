//! Profiles as documents, one file per format.

mod csv;
mod json;
mod row;
mod tables;
mod text;

use std::io::{self, Write};

pub use text::summary;

use crate::analysis::Study;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Csv,
    Json,
}

pub fn write(format: Format, study: &Study, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => text::write(study, out),
        Format::Csv => csv::write(study, out),
        Format::Json => json::write(study, out),
    }
}
