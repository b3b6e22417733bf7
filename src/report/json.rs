use std::io::{self, Write};

use serde::Serialize;

use super::row::{Row, rows};
use crate::analysis::Study;
use crate::model::{Finding, Skipped};

#[derive(Serialize)]
struct Report<'a> {
    cases: Vec<Row>,
    findings: &'a [Finding],
    skipped: Vec<&'a Skipped>,
}

pub fn write(study: &Study, out: &mut dyn Write) -> io::Result<()> {
    let skipped = study.sources.iter().flat_map(|source| &source.profile.skipped).collect();
    serde_json::to_writer_pretty(&mut *out, &Report { cases: rows(study), findings: &study.findings, skipped })?;
    writeln!(out)
}
