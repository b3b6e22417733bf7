//! Leaves the proved rules in the folder, with `env.sh`, the proof and a summary.

use super::folder::{self, Folder, PROOF, PROOF_ON_PROGRAM, SCRIPT, SUMMARY};
use super::libraries::Settings;
use super::program::Proof;
use super::prove::{self, Tuned};
use super::summary;
use super::trials::Request;
use crate::model::{Profile, Skipped};
use crate::report;
use crate::text::{abridged, counted, joined, printable};
use crate::views::{Block, section};

/// What was left out at each stage, and why.
#[derive(Default)]
pub struct Notes {
    pub untuned: Vec<Skipped>,
    pub excluded: Vec<Skipped>,
    pub removed: Vec<Skipped>,
    pub on_program: Option<Proof>,
}

/// For a job that has nothing to gain. A script that sources `env.sh` still works. Returns the summary.
pub fn deploy_nothing(folder: &Folder, reason: &str) -> anyhow::Result<Vec<u8>> {
    let script = folder::script(&Settings::default(), &[format!("This changes nothing. {reason}")])?;
    let summary =
        format!("{reason}\n{} changes nothing.\n", printable(&folder.path.join(SCRIPT).to_string_lossy())).into_bytes();
    folder.deploy(&[(SCRIPT, script.into()), (SUMMARY, summary.clone())]).map(|()| summary)
}

/// Returns the summary.
pub fn deploy(
    request: &Request,
    survey: &Profile,
    proof: Option<&Profile>,
    all: &[Tuned],
    notes: &Notes,
) -> anyhow::Result<Vec<u8>> {
    let (folder, job) = (&request.folder, &survey.latest().job);
    let place = format!(
        "{} on {} ({})",
        counted(job.ranks.len(), "rank"),
        counted(job.hosts.len(), "host"),
        abridged(&survey.host_names())
    );
    let purpose = |library: &str| {
        printable(&format!("Made for {library}, with {place}, on {}.", jiff::Timestamp::now().strftime("%Y-%m-%d")))
    };
    let mut settings = prove::settings(all, &folder.path, &purpose);
    if request.assumes_predefined && !settings.variables.is_empty() {
        settings.cautions.push(
            "Made with --assume-predefined. A program that gives collectives derived types or reductions of its own may get wrong results.",
        );
    }
    let names: std::collections::BTreeSet<&str> = all.iter().map(|tuned| tuned.library.name()).collect();
    let mut comments = vec![purpose(&joined(names, " and "))];
    comments.extend(job.software[0].variables.iter().map(|(name, value)| format!("Measured with {name}={value}")));
    for tuned in all {
        comments.extend(
            tuned.rules.iter().map(|rule| format!("{}, {}: {}", tuned.curve.name(), rule.sizes_text(), rule.choice)),
        );
    }
    let script = shlex::try_quote(&folder.path.join(SCRIPT).to_string_lossy()).unwrap_or_default().into_owned();
    let answer = if settings.variables.is_empty() && notes.on_program.is_some() {
        comments.push("The program was not shown to be faster with the rules, so this changes nothing.".into());
        format!("The rules are not kept. {script} changes nothing.")
    } else if settings.variables.is_empty() {
        comments.push("No safe algorithm beat the defaults, so this changes nothing.".into());
        format!("The defaults are already the best of the safe algorithms. {script} changes nothing.")
    } else {
        format!("To use the rules: source {script}")
    };
    let mut files = settings.files.clone();
    files.push((SCRIPT, folder::script(&settings, &comments)?.into()));
    files.extend(proof.map(|proof| (PROOF, crate::store::to_json(proof))));
    files.extend(notes.on_program.iter().map(|proof| (PROOF_ON_PROGRAM, crate::store::to_json(&proof.profile))));
    let mut blocks = vec![Block::Paragraph(comments.remove(0))];
    blocks.extend(summary::list("Not tuned", &notes.untuned));
    blocks.extend(summary::list("Algorithms that were excluded", &notes.excluded));
    blocks.extend(summary::list("Rules that were removed", &notes.removed));
    blocks.extend(all.iter().flat_map(summary::gains));
    blocks.extend(summary::forgone(all));
    blocks.extend(section(
        "Before you deploy",
        [Block::List(settings.cautions.iter().map(|&caution| caution.into()).collect())],
    ));
    let measured = notes.on_program.as_ref().map(|proof| Block::Paragraph(proof.sentence.clone()));
    blocks.extend(measured.or_else(|| request.job.as_ref().map(|job| summary::saving(job, all))));
    blocks.extend(request.job.iter().filter_map(|job| job.watched()).map(summary::promise));
    blocks.push(Block::Paragraph(answer));
    let mut text = Vec::new();
    report::write_text(&blocks, &mut text)?;
    files.push((SUMMARY, text.clone()));
    folder.deploy(&files).map(|()| text)
}
