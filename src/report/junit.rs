//! JUnit XML for a CI system: a test case for each host, each expectation, and the job as a whole.

use std::io::{self, Write};

use super::pictures::escaped;
use crate::analysis::{Analysis, HostStatus};
use crate::model::{Finding, Severity};
use crate::text::joined;

struct TestCase {
    name: String,
    status: HostStatus,
    reasons: Vec<String>,
}

impl TestCase {
    fn failing_on<'a>(name: String, findings: impl Iterator<Item = &'a Finding>) -> Self {
        let reasons: Vec<String> = findings.map(|finding| format!("{}: {}", finding.kind, finding.message)).collect();
        Self { name, status: if reasons.is_empty() { HostStatus::Pass } else { HostStatus::Fail }, reasons }
    }
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let hosts = analysis.verdicts.iter().map(|host| TestCase {
        name: host.name.clone(),
        status: host.verdict,
        reasons: host.reasons.clone(),
    });
    let expectations = analysis.expectations.iter().map(|outcome| {
        let file = if analysis.sources.len() > 1 {
            format!(" in {}", analysis.sources[outcome.source].name)
        } else {
            String::new()
        };
        TestCase::failing_on(format!("{}{file}", outcome.expectation), outcome.misses.iter())
    });
    // CI systems show a skipped test as green, so a fault that fails no single host must fail something.
    let is_of_no_host = |finding: &&Finding| {
        let fails_a_host =
            |name: &String| analysis.verdicts.iter().any(|host| host.verdict == HostStatus::Fail && host.name == *name);
        let is_fault = finding.severity == Severity::Error
            || (finding.severity == Severity::Warning && finding.kind.is_fault_of_cluster());
        is_fault && finding.kind != crate::model::Kind::BelowExpected && !finding.hosts.iter().any(fails_a_host)
    };
    let job = Some(TestCase::failing_on("the job as a whole".into(), analysis.findings.iter().filter(is_of_no_host)))
        .filter(|case| case.status == HostStatus::Fail);
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"collscope\">")?;
    for (suite, cases) in
        [("hosts", hosts.collect()), ("expectations", expectations.collect()), ("job", Vec::from_iter(job))]
    {
        if !cases.is_empty() {
            write_suite(suite, &cases, out)?;
        }
    }
    writeln!(out, "</testsuites>")
}

fn write_suite(suite: &str, cases: &[TestCase], out: &mut dyn Write) -> io::Result<()> {
    let count = |status| cases.iter().filter(|case| case.status == status).count();
    let (tests, failures, skipped) = (cases.len(), count(HostStatus::Fail), count(HostStatus::Untested));
    writeln!(
        out,
        r#"  <testsuite name="{suite}" tests="{tests}" failures="{failures}" errors="0" skipped="{skipped}">"#
    )?;
    for TestCase { name, status, reasons } in cases {
        let (message, text) = (
            escaped(reasons.first().map_or("", String::as_str)),
            joined(reasons.iter().map(|reason| escaped(reason)), "\n"),
        );
        let body = match status {
            HostStatus::Fail => format!(r#"<failure message="{message}">{text}</failure>"#),
            HostStatus::Untested => format!(r#"<skipped message="{message}"/>"#),
            HostStatus::Pass => String::new(),
        };
        writeln!(out, r#"    <testcase classname="collscope.{suite}" name="{}">{body}</testcase>"#, escaped(name))?;
    }
    writeln!(out, "  </testsuite>")
}
