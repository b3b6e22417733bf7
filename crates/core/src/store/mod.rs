//! Profile files: written, and read back with clear errors.

mod migrate;
mod size_limits;

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::Profile;
use crate::units::{Bytes, GIB};

const FORMAT_VERSION: u32 = 3;
/// After decompression. A profile of 100,000 ranks and 240 cases takes most of it.
pub const LARGEST_FILE: Bytes = Bytes(GIB);

/// A collscope profile. Bytes and nanoseconds are integers, and a missing reading is null.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Profile")]
struct ProfileFile<'a> {
    format_version: u32,
    #[serde(flatten)]
    profile: &'a Profile,
}

impl<'a> From<&'a Profile> for ProfileFile<'a> {
    fn from(profile: &'a Profile) -> Self {
        Self { format_version: FORMAT_VERSION, profile }
    }
}

/// Why a file could not be read as a profile.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {LARGEST_FILE}")]
    TooLarge,
    #[error("it holds more than a profile may: {0}")]
    TooMuch(String),
    #[error("it has format version {0}, and this collscope reads up to {FORMAT_VERSION}: upgrade collscope")]
    Newer(u64),
    #[error("it is JSON but no collscope profile: it has no format_version")]
    Foreign,
    #[error("the profile is damaged: {0}")]
    Damaged(String),
}

/// A file's text, decompressed, as UTF-8 without a byte-order mark.
pub fn text_of(mut input: impl BufRead + Send + 'static) -> io::Result<impl BufRead + Send> {
    let is_gzip = input.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read + Send> = if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(1 << 16, text))
}

/// `known_length` is that of the file, where there is one.
pub fn read_whole(text: impl Read, known_length: u64) -> Result<Vec<u8>, ReadError> {
    let mut json = Vec::new();
    if known_length > LARGEST_FILE.0 || text.take(LARGEST_FILE.0 + 1).read_to_end(&mut json)? as u64 > LARGEST_FILE.0 {
        return Err(ReadError::TooLarge);
    }
    Ok(json)
}

pub fn parse(json: &[u8]) -> Result<Profile, ReadError> {
    let parsed = match size_limits::check(json)? {
        None => return Err(ReadError::Foreign),
        Some(0) => return Err(ReadError::Damaged("format versions start at 1".into())),
        Some(1) => migrate::from_version_1(json),
        Some(2) => migrate::from_version_2(json),
        Some(version) if version > FORMAT_VERSION.into() => return Err(ReadError::Newer(version)),
        Some(_) => serde_json::from_slice(json),
    };
    let profile: Profile = parsed.map_err(|error| ReadError::Damaged(error.to_string()))?;
    if !profile.is_consistent() {
        return Err(ReadError::Damaged("its ranks, hosts and per-rank arrays do not agree".into()));
    }
    Ok(profile)
}

pub fn write(profile: &Profile, is_gzip: bool, out: &mut dyn Write) -> io::Result<()> {
    let profile = &ProfileFile::from(profile);
    if is_gzip {
        let mut gzip = BufWriter::new(GzEncoder::new(out, Compression::fast()));
        serde_json::to_writer(&mut gzip, profile)?;
        gzip.into_inner().map_err(io::IntoInnerError::into_error)?.try_finish()
    } else {
        serde_json::to_writer(&mut *out, profile)?;
        writeln!(out)
    }
}

/// What `parse` reads, on one line.
pub fn to_json(profile: &Profile) -> Vec<u8> {
    serde_json::to_vec(&ProfileFile::from(profile)).expect("profiles are plain data")
}

pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(ProfileFile).as_value())
}
