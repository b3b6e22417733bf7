//! Where output goes: stdout, and the files that the user names.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::output::{Output, Replaces};
use crate::report::Format;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn claim_profile<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Output> {
    if is_stdin(path) {
        bail!("a profile is saved to a file, not to stdout: name one, then use `collscope report FILE --format json`");
    }
    if Format::of_file(path).is_some_and(|format| format != Format::Json) {
        bail!("a profile is JSON: save it as .json, then use `collscope report FILE -o {}`", path.display());
    }
    Output::claim(path, Replaces::a_profile(), inputs)
        .with_context(|| format!("cannot save the profile to {}", path.display()))
}

pub fn claim_report<'a>(path: &Path, format: Format, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Output> {
    let test = move |path: &Path| {
        let mut head = Vec::new();
        File::open(path).and_then(|file| file.take(4096).read_to_end(&mut head)).is_ok() && format.may_replace(&head)
    };
    Output::claim(path, Replaces { what: "a collscope report", test: Box::new(test) }, inputs)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes to stdout. A reader that has had enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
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
