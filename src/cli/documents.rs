//! The commands that turn files into other files: `report`, `compare` and `import`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::args::{CompareArgs, ImportArgs, ReportArgs};
use super::input_set::Input;
use super::{Exit, files, input_set, inputs, say};
use crate::analysis::{Analysis, ComparisonSet, Gate, HostStatus, Sides, SlowdownGate, Source};
use crate::import::Hints;
use crate::model::{KnownGood, Window};
use crate::output::{Output, is_same_file};
use crate::report;
use crate::text::{abridged, counted};
use crate::views::{self, Detail};

fn known_good(path: &Path) -> Result<Arc<KnownGood>> {
    let known = crate::analysis::known_good(&inputs::short_name(path), &inputs::load(path, &Hints::default())?);
    Ok(Arc::new(known.with_context(|| {
        format!("{} has no links to compare the hosts with: use compare for its other results", path.display())
    })?))
}

/// `None` for stdout. An earlier report in a folder that is being read is no input, and is taken out of them.
fn claim_output(arguments: &ReportArgs, format: report::Format, inputs: &mut Vec<Input>) -> Result<Option<Output>> {
    let Some(path) = arguments.output.as_deref().filter(|path| !files::is_stdin(path)) else { return Ok(None) };
    let named = arguments.inputs.files.iter().chain(&arguments.baseline).map(PathBuf::as_path);
    let output = files::claim_report(path, format, named)?;
    inputs.retain(|input| !is_same_file(&input.path, path));
    if inputs.is_empty() {
        bail!("cannot write {}: it is also an input: name another file", path.display());
    }
    Ok(Some(output))
}

pub fn report(arguments: &ReportArgs) -> Result<Exit> {
    let by_name = || report::Format::of_file(arguments.output.as_deref()?);
    let format = arguments.format.or_else(by_name).unwrap_or(report::Format::Text);
    let mut all = input_set::expand(&arguments.inputs.files)?;
    let output = claim_output(arguments, format, &mut all)?;
    let mut sources = input_set::load(&all, &arguments.inputs.hints(), true)?;
    let is_watched = sources[0].profile.watched().is_some();
    let known_good = arguments.baseline.as_deref().filter(|_| !is_watched).map(known_good).transpose()?;
    for profile in sources.iter_mut().map(|source| Arc::make_mut(&mut source.profile)) {
        profile.known_good = known_good.clone().or(profile.known_good.take());
        if !arguments.expect.is_empty() {
            profile.expectations.clone_from(&arguments.expect);
        }
    }
    if arguments.from.is_some() || arguments.to.is_some() {
        let window = Window {
            from_ns: arguments.from.unwrap_or_default().into(),
            to_ns: arguments.to.unwrap_or(Duration::MAX).into(),
        };
        for source in &mut sources {
            let part = source.profile.during(window);
            source.profile =
                part.map_err(|reason| anyhow!("--from and --to do not apply to {}: {reason}", source.name))?.into();
        }
    }
    sources.extend(arguments.baseline.as_deref().filter(|_| is_watched).map(inputs::load_baseline).transpose()?);
    let analysis = Analysis::of(sources);
    let detail = if arguments.all { Detail::All } else { Detail::Usual };
    let write = |out: &mut dyn Write| report::write(format, &analysis, detail, out);
    match output {
        Some(output) => output.write(write).with_context(|| format!("cannot write {}", output.path.display()))?,
        None => files::print(write)?,
    }
    // These formats have no place for findings, and a script should not be the only one to miss them.
    if !format.has_findings() {
        say_troubles(&analysis);
    }
    if format == report::Format::Drain {
        views::hosts::spared(&analysis).iter().for_each(|reason| say(&format!("collscope: {reason}")));
    }
    if matches!(format, report::Format::Drain | report::Format::Hosts) {
        let untested: Vec<&str> = analysis.hosts_with(HostStatus::Untested).collect();
        if is_watched {
            say("collscope: a watched job gives no host a verdict, since the program may be at fault: use run links");
        } else if analysis.verdicts.is_empty() {
            say("collscope: the input names no host");
        } else if !untested.is_empty() {
            say(&format!("collscope: neither passed nor failed: {}", abridged(&untested)));
        }
    }
    if !input_set::has_a_result(&analysis.sources) {
        return Ok(Exit::BadInput);
    }
    let gate = Gate {
        judges_hosts: false,
        judges_expectations: !arguments.expect.is_empty(),
        fail_on: arguments.fail_on.map(Into::into),
    };
    Ok(gate.exit(&analysis))
}

fn say_troubles(analysis: &Analysis) {
    for finding in analysis.findings.iter().filter(|finding| finding.severity > crate::model::Severity::Info) {
        say(&format!("{} [{}] {}", finding.severity, finding.kind, finding.message));
    }
}

pub fn compare(arguments: &CompareArgs) -> Result<Exit> {
    let sides = match (arguments.backends.clone(), arguments.variants.clone()) {
        (Some((base, candidate)), _) => Sides::Backends(base, candidate),
        (_, Some((base, candidate))) => Sides::Variants(base, candidate),
        _ => Sides::Usual,
    };
    let analysis = Analysis::of(input_set::load_sides(&arguments.inputs.files, &arguments.inputs.hints())?);
    // A candidate that failed before its first result fails a gate. Anything else without results is no comparison.
    if !input_set::has_a_result(&analysis.sources[..1]) {
        let cause = analysis.subject().findings.first().map_or("", |finding| &finding.message);
        bail!("cannot compare with {}: it holds no usable result. {cause}", analysis.sources[0].name);
    }
    let has_sides =
        analysis.sources.len() > 1 || analysis.subject().variants.len() > 1 || !matches!(sides, Sides::Usual);
    if arguments.fail_over.is_some() && !has_sides {
        bail!("--fail-over needs a base and a candidate: name a second file, or two backends with --backends");
    }
    let compared = ComparisonSet::of(&analysis, &sides).map_err(|reason| anyhow!(reason))?;
    if arguments.fail_over.is_none() && compared.is_empty() && compared.scaling.is_empty() {
        say_troubles(&analysis);
        bail!(
            "the two sides have no case in common: the candidate {}",
            compared.failure.unwrap_or("has none of the base's")
        );
    }
    let limit =
        arguments.fail_over.map(|percent| SlowdownGate { percent, fails_inconclusive: arguments.fail_inconclusive });
    if arguments.fail_over.is_some() && compared.is_empty() && compared.failure.is_none() {
        bail!("--fail-over has nothing to gate on: no case is on both sides");
    }
    files::print(|out| report::write_comparison(arguments.format, &compared, limit, out))?;
    if compared.failure.is_some() || !analysis.pairs.is_empty() {
        say_troubles(&analysis);
    }
    Ok(limit.map_or(Exit::Done, |limit| limit.exit(&compared)))
}

pub fn import(arguments: &ImportArgs) -> Result<Exit> {
    let all = input_set::expand(&arguments.inputs.files)?;
    let output = files::claim_profile(&arguments.output, all.iter().map(|input| input.path.as_path()))?;
    let profile = input_set::joined(input_set::load(&all, &arguments.inputs.hints(), false)?);
    let path = output.path.display();
    output.save(&profile).with_context(|| format!("cannot save the profile to {path}"))?;
    let summary = format!("Saved {} from {} to {path}", counted(profile.cases.len(), "result"), profile.tool);
    let analysis = Analysis::of(vec![Source::saved(String::new(), profile.into())]);
    say_troubles(&analysis);
    files::print(|out| writeln!(out, "{}", crate::text::printable(&summary)))?;
    Ok(if input_set::has_a_result(&analysis.sources) { Exit::Done } else { Exit::BadInput })
}
