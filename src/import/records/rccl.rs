//! What rccl-tests writes with `--output_file`. Its JSON and its CSV have the same fields.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::number;
use crate::collective::Collective;
use crate::import::table::{Entry, ProfileBuilder, Table};
use crate::import::{Line, Outcome};
use crate::model::{Memory, Placement, Statistic, Timing};

const REMARK: &str = "nccl-tests' time is the mean over ranks and calls";
/// As JSON spells them. CSV has them in lower case.
const FIELDS: [&str; 11] =
    ["name", "ranks", "gpusPerRank", "gpus", "size", "type", "redop", "inPlace", "time", "algBw", "wrong"];

/// The results so far, by collective and rank count.
#[derive(Clone, Default)]
pub struct Results {
    tables: BTreeMap<(Collective, usize), Vec<Entry>>,
    count: usize,
    /// A CSV file's delimiter and columns.
    header: Option<(char, Vec<String>)>,
}

fn cells(text: &str, delimiter: char) -> Vec<&str> {
    text.trim_end()
        .trim_end_matches(delimiter)
        .split(delimiter)
        .map(|cell| cell.trim_matches(|c: char| c == '"' || c.is_whitespace()))
        .collect()
}

impl Results {
    pub fn read_csv(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        let text = line.text;
        if ["collective", "Collective", "COLLECTIVE"].iter().any(|word| text.contains(word))
            && text.to_lowercase().contains("inplace")
        {
            let header = |delimiter| {
                (delimiter, cells(&text.to_lowercase(), delimiter).into_iter().map(String::from).collect::<Vec<_>>())
            };
            self.header = [',', ';', '\t', '|'].map(header).into_iter().max_by_key(|(_, names)| names.len());
            return Ok(());
        }
        let Some((delimiter, names)) = &self.header else { return Ok(()) };
        let (mut cells, mut names) = (cells(text, *delimiter), names.clone());
        if cells.len() < 3 || cells.iter().all(|cell| cell.is_empty()) {
            return Ok(());
        }
        // Its first releases wrote the number of nodes in every row, and not in the header.
        if let Some(ranks) = names
            .iter()
            .position(|name| name == "ranks")
            .filter(|_| cells.len() == names.len() + 1 && !names.contains(&"nodes".into()))
        {
            cells.remove(ranks);
        }
        if cells.len() != names.len() {
            builder.unusable_rows += 1;
            return Ok(());
        }
        let field = |(name, cell): (&mut String, &str)| {
            let name = name.replace("collective", "name");
            let known = FIELDS.iter().find(|field| field.eq_ignore_ascii_case(name.trim_start_matches('#')))?;
            // A spreadsheet that separates with semicolons writes decimal commas.
            Some((
                (*known).to_owned(),
                Value::from(if *delimiter == ';' { cell.replace(',', ".") } else { cell.into() }),
            ))
        };
        let record: Map<String, Value> = names.iter_mut().zip(cells).filter_map(field).collect();
        self.add(&record.into(), builder)
    }

    pub fn add(&mut self, record: &Value, builder: &mut ProfileBuilder) -> Outcome {
        let name = record["name"].as_str().unwrap_or_default();
        let is_uneven = name.eq_ignore_ascii_case("alltoallv");
        let Some(collective) = is_uneven.then_some(Collective::AllToAll).or_else(|| name.parse().ok()) else {
            if name.to_lowercase().starts_with("hypercube") || name.ends_with("Bias") {
                builder.skip(&format!("rccl-tests {name}"), "it is no collective of collscope's");
            } else {
                builder.unusable_rows += 1;
            }
            return Ok(());
        };
        match entry(record, collective) {
            Some((ranks, entry)) => {
                let aside = is_uneven.then(|| "the counts differ by peer (alltoallv)".into());
                self.tables.entry((collective, ranks)).or_default().push(Entry { aside, ..entry });
            }
            None => builder.unusable_rows += 1,
        }
        self.count += 1;
        builder.check_room(self.count)
    }

    pub fn add_to(self, builder: &mut ProfileBuilder) -> Outcome {
        self.tables.into_iter().try_for_each(|((collective, ranks), entries)| {
            builder.add(Table {
                tool: "rccl-tests".into(),
                collective,
                ranks,
                backend: "rccl".into(),
                memory: Memory::Gpu,
                timing: Timing::Pipelined,
                statistic: Statistic::MeanOverRanks,
                remark: REMARK.into(),
                entries,
            })
        })
    }
}

/// With its rank count.
fn entry(record: &Value, collective: Collective) -> Option<(usize, Entry)> {
    let field = |name: &str| number(&record[name]);
    let ranks = field("gpus")
        .or_else(|| Some(field("ranks")? * field("gpusPerRank").unwrap_or(1.0)))
        .filter(|&ranks| ranks >= 1.0)?;
    let (size, micros, algbw) = (field("size")?, field("time")?, field("algBw")?);
    // The size may be one rank's output and not the total. The bandwidth, which is of the total, tells which.
    let miss = |bytes: &f64| (bytes - algbw * micros * 1e3).abs();
    let bytes = [size, size * collective.blocks(ranks as usize) as f64]
        .into_iter()
        .min_by(|a, b| miss(a).total_cmp(&miss(b)))?;
    let is_in_place = record["inPlace"] == true || field("inPlace")? > 0.0;
    let entry = Entry {
        bytes: bytes as u64,
        micros,
        dtype: record["type"].as_str().and_then(|name| name.parse().ok()),
        op: record["redop"].as_str().and_then(|name| name.parse().ok()).filter(|_| collective.rules().reduces),
        placement: Some(if is_in_place { Placement::InPlace } else { Placement::OutOfPlace }),
        is_right: field("wrong").or_else(|| field("#wrong")).map(|wrong| wrong == 0.0),
        ..Entry::default()
    };
    // A spreadsheet may have rounded a number, or mangled it.
    (miss(&bytes) <= 0.05 * bytes + 10.0 * micros).then_some((ranks as usize, entry))
}
