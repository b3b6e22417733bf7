//! The files named on the command line, and the names of new ones.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::args::Inputs;
use crate::analysis::Source;
use crate::model::Profile;
use crate::store;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn load(path: &Path) -> Result<Profile> {
    let read = || -> Result<Profile> {
        let input: Box<dyn BufRead> =
            if is_stdin(path) { Box::new(io::stdin().lock()) } else { Box::new(BufReader::new(File::open(path)?)) };
        Ok(store::read(store::text_of(input)?)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The file's own name, or its path where another input has the same name.
pub fn short_name(path: &Path, among: &[PathBuf]) -> String {
    let is_unique = among.iter().filter(|other| other.file_name() == path.file_name()).count() <= 1;
    match path.file_name() {
        _ if is_stdin(path) => "stdin".into(),
        Some(name) if is_unique => name.to_string_lossy().into_owned(),
        _ => path.display().to_string(),
    }
}

pub fn load_all(inputs: &Inputs) -> Result<Vec<Source>> {
    let source = |path: &PathBuf| {
        Ok(Source { name: short_name(path, &inputs.files), profile: Arc::new(load(path)?), live: false })
    };
    inputs.files.iter().map(source).collect()
}

/// Writes to stdout. A reader that has had enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write to stdout"),
        _ => Ok(()),
    }
}

/// Like `print`, in ASCII where the user asked for it.
pub fn print_text(ascii: bool, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut text = Vec::new();
    write(&mut text)?;
    let text = String::from_utf8_lossy(&text);
    let text = if ascii { text.chars().map(crate::text::ascii_twin).collect() } else { text };
    print(|out| out.write_all(text.as_bytes()))
}

pub fn refuse_to_overwrite(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let real = fs::canonicalize(output).ok();
    if real.is_some() && inputs.iter().any(|input| fs::canonicalize(input).ok() == real) {
        bail!("the output, {}, is also an input: name another file", output.display());
    }
    Ok(())
}

/// Writes to `output`, or to stdout where there is none.
pub fn emit(
    output: Option<&Path>,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = output.filter(|path| !is_stdin(path)) else { return print(write) };
    refuse_to_overwrite(path, inputs)?;
    store::write_atomically(path, |out| write(out)).with_context(|| format!("cannot write {}", path.display()))
}

/// A time-stamped name in the current folder that no file has yet.
pub fn fresh_name(extension: &str) -> PathBuf {
    let stamp = jiff::ZonedDateTime::now().strftime("collscope-%Y%m%d-%H%M%S").to_string();
    let mut path = PathBuf::from(format!("{stamp}.{extension}"));
    for copy in 2.. {
        if !path.exists() {
            break;
        }
        path = format!("{stamp}-{copy}.{extension}").into();
    }
    path
}
