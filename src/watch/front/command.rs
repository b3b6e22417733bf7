//! The command line that starts a watched job: the launcher's, with a starter in the place of each program.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};

use crate::watch::host::WriterConfig;
use crate::watch::starter::{StarterConfig, executable};

/// Launchers' options whose values could be taken for a program, without their dashes, and how many values each has.
const VALUES: [(&[&str], usize); 2] = [
    (
        &["n", "np", "N", "H", "host", "hosts", "hostfile", "x", "w", "p", "J", "wdir", "map-by", "bind-to", "envlist"],
        1,
    ),
    (&["env", "mca"], 2),
];

/// With a launcher, a lone `:` begins another program and the launcher's options for it.
pub fn of_job(
    launcher: &[String],
    words: &[OsString],
    environment: &[(String, String)],
    writer: &WriterConfig,
) -> Result<Command> {
    let mut line: Vec<OsString> = launcher.iter().map(Into::into).collect();
    for (index, part) in words.split(|word| word == ":" && !launcher.is_empty()).enumerate() {
        let start = if index == 0 { Some(0).filter(|_| !part.is_empty()) } else { program_in(part) };
        let (options, program) = part.split_at(start.with_context(|| {
            format!("a lone ':' begins another program, and there is none in '{}'", part.join(" ".as_ref()).display())
        })?);
        line.extend((index > 0).then(|| ":".into()).into_iter().chain(options.iter().cloned()));
        line.extend([std::env::current_exe()?.into(), "starter".into()]);
        let config = StarterConfig { program: program.into(), environment: environment.into(), writer: writer.clone() };
        line.extend(config.to_arguments().into_iter().map(Into::into));
    }
    let mut command = Command::new(&line[0]);
    command.args(&line[1..]).envs(environment.to_vec());
    for name in crate::launch::stale_variables().into_iter().filter(|_| !launcher.is_empty()) {
        command.env_remove(name);
    }
    Ok(command)
}

/// The place of the first word that is neither an option nor an option's value.
fn program_in(words: &[OsString]) -> Option<usize> {
    let mut place = 0;
    loop {
        let word = words.get(place)?.to_string_lossy();
        if !word.starts_with('-') {
            return Some(place);
        }
        let known =
            VALUES.iter().find(|(names, _)| names.contains(&word.trim_start_matches('-'))).map(|&(_, values)| values);
        let is_value = |next: &OsString| !next.as_encoded_bytes().starts_with(b"-") && executable(next).is_none();
        place +=
            1 + known.unwrap_or_else(|| (!word.contains('=') && words.get(place + 1).is_some_and(is_value)).into());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_program_is_told_from_the_launchers_options() {
        for (line, place) in [
            ("-n 1 ./b -n 2", Some(2)),
            ("--host true -env A sh ./b", Some(5)),
            ("--oversubscribe sh x", Some(1)),
            ("--rank-by core --ntasks=2 ./b", Some(3)),
            ("-n 1", None),
        ] {
            assert_eq!(super::program_in(&line.split(' ').map(Into::into).collect::<Vec<_>>()), place, "{line}");
        }
    }
}
