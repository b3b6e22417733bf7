//! Profiles and logs alike, told apart by what is in them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;

use super::files::is_stdin;

use crate::analysis::Source;
use crate::import::flight_recorder::Dump;
use crate::import::traces::{self, RankTrace};
use crate::import::{Hints, ImportError, Importer, JSON_KEYS, LARGEST_LOG, is_record};
use crate::model::Profile;
use crate::store::{self, ReadError};

const HEAD: u64 = 64 << 10;

/// An opened input, before it is parsed.
pub enum Contents {
    Json(Vec<u8>),
    Log(Box<dyn BufRead + Send>),
    /// One rank's, from PyTorch's flight recorder.
    Dump(Dump),
    /// One rank's, from PyTorch's profiler.
    Trace(Box<dyn BufRead + Send>),
}

pub fn open(path: &Path) -> Result<Contents> {
    let (bytes, length): (Box<dyn BufRead + Send>, u64) = if is_stdin(path) {
        (Box::new(BufReader::new(io::stdin())), 0)
    } else {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        (Box::new(BufReader::new(file)), length)
    };
    contents_of(bytes, length)
}

pub fn is_trace(path: &Path) -> bool {
    let head = || Ok::<_, anyhow::Error>(head_of(&mut store::text_of(BufReader::new(File::open(path)?))?)?);
    head().is_ok_and(|head| opens_a_trace(&head))
}

fn opens_a_trace(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"{") && traces::is_trace(head)
}

fn head_of(text: &mut impl BufRead) -> Result<Vec<u8>, ImportError> {
    // Only a text that opens with a brace is read ahead, so that a live log is drawn from its first line.
    let mut head = Vec::new();
    while head.iter().all(u8::is_ascii_whitespace)
        && (head.len() as u64) < HEAD
        && text.by_ref().take(1).read_to_end(&mut head)? > 0
    {}
    if head.trim_ascii().is_empty() && (head.len() as u64) < HEAD {
        return Err(ImportError::Blank);
    }
    if head.ends_with(b"{") || head == [0x80] {
        text.by_ref().take(HEAD).read_to_end(&mut head)?;
    }
    Ok(head)
}

/// `length` is that of the file, or 0.
pub fn contents_of(bytes: Box<dyn BufRead + Send>, length: u64) -> Result<Contents> {
    if length > LARGEST_LOG.0 {
        return Err(ImportError::TooLarge.into());
    }
    let mut text = store::text_of(bytes)?;
    let head = head_of(&mut text)?;
    let (is_json, is_trace) = (is_one_json_document(&head), opens_a_trace(&head));
    let is_pickle = Dump::is_pickle(&head);
    let is_dump =
        ["\"pg_config\":", "\"process_group\":"].iter().any(|key| String::from_utf8_lossy(&head).contains(key));
    let whole = Cursor::new(head).chain(text);
    Ok(if is_pickle {
        Contents::Dump(Dump::from_pickle(whole)?)
    } else if is_trace {
        Contents::Trace(Box::new(whole))
    } else if is_json && is_dump {
        Contents::Dump(Dump::from_json(&store::read_whole(whole, length)?)?)
    } else if is_json {
        Contents::Json(store::read_whole(whole, length)?)
    } else {
        Contents::Log(Box::new(whole))
    })
}

/// Schedulers print lines of JSON into logs, so a brace alone does not settle it.
fn is_one_json_document(head: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    head.trim_ascii_start().starts_with(b"{")
        && (JSON_KEYS.iter().any(|key| String::from_utf8_lossy(head).contains(key))
            || match values.next() {
                Some(Ok(_)) => head[values.byte_offset()..].trim_ascii().is_empty(),
                Some(Err(error)) => error.is_eof(),
                None => false,
            })
}

impl Contents {
    /// Returns a profile as it is, and gives anything else to the importer.
    fn read_into(self, importer: &mut Importer) -> Result<Option<Profile>> {
        match self {
            Self::Dump(_) => {
                anyhow::bail!("a flight-recorder dump is read by its file's name, with report, view or import")
            }
            Self::Trace(text) => return Ok(traces::profiles(vec![(String::new(), traces::read(text)?)], None).pop()),
            Self::Log(text) => importer.read_log(text)?,
            Self::Json(json) => {
                let is_nccl_tests = || {
                    ["\"args\"", "\"config\""]
                        .iter()
                        .all(|key| json.windows(key.len()).any(|window| window == key.as_bytes()))
                };
                match store::parse(&json) {
                    Err(ReadError::Foreign | ReadError::Damaged(_)) if is_nccl_tests() => importer.read_json(&json)?,
                    Err(ReadError::Foreign | ReadError::Damaged(_))
                        if is_record(&String::from_utf8_lossy(&json[..json.len().min(HEAD as usize)])) =>
                    {
                        importer.read_log(&json[..])?
                    }
                    profile => return Ok(Some(profile?)),
                }
            }
        }
        Ok(None)
    }

    /// Or, for NCCL Inspector's records, the ranks that are to be joined with other files'.
    pub fn into_profile_or_ranks(self, hints: &Hints) -> Result<Result<Profile, Vec<RankTrace>>> {
        let mut importer = Importer::new(hints.clone());
        if let Some(profile) = self.read_into(&mut importer)? {
            return Ok(Ok(profile));
        }
        let ranks = importer.take_traces()?;
        Ok(if ranks.is_empty() { Ok(importer.finish()?) } else { Err(ranks) })
    }

    pub fn into_profile(self, hints: &Hints) -> Result<Profile> {
        let mut importer = Importer::new(hints.clone());
        self.read_into(&mut importer)?.map_or_else(|| Ok(importer.finish()?), Ok)
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", if is_stdin(path) { Path::new("stdin") } else { path }.display())
}

pub fn load(path: &Path, hints: &Hints) -> Result<Profile> {
    open(path).and_then(|contents| contents.into_profile(hints)).with_context(|| cannot_read(path))
}

pub fn load_baseline(path: &Path) -> Result<Source> {
    Ok(Source { is_baseline: true, ..Source::saved(short_name(path), load(path, &Hints::default())?.into()) })
}

/// The file's own name.
pub fn short_name(path: &Path) -> String {
    match path.file_name() {
        _ if is_stdin(path) => "stdin".into(),
        Some(name) => name.to_string_lossy().into_owned(),
        None => path.display().to_string(),
    }
}
