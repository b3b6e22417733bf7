//! What the search needs of a library.

use std::path::Path;

use crate::model::Case;
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule};

/// What turns some rules on.
#[derive(Default)]
pub struct Settings {
    /// Each file's name, which is one of `FILE_NAMES`, and its contents.
    pub files: Vec<(&'static str, Vec<u8>)>,
    pub variables: Vec<(String, String)>,
    /// What the user must know before deploying them.
    pub cautions: Vec<&'static str>,
}

/// One library at one version.
pub trait Tunable {
    /// With its version.
    fn name(&self) -> &str;

    /// Whether this variable of the user's already chooses algorithms.
    fn chooses_by(&self, variable: &str) -> bool;

    /// The error is why there are none.
    fn choices(&self, curve: &Curve) -> Result<Vec<Choice>, String>;

    /// The files are to be in `folder`. `purpose` is one line for their heads. There must be some rules.
    fn settings(&self, rules: &[Rule], folder: &Path, purpose: &str) -> Settings;

    /// The control variables with which a new communicator takes this choice, where a running job can set them. All
    /// choices are then measured in one launch.
    fn parameters(&self, _: &Curve, _: &Choice) -> Option<Vec<(String, i32)>> {
        None
    }

    /// For the jobs of the search.
    fn search_variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// A choice that makes the call fail. If a job survives a rule with it, the rules have no effect.
    fn canary(&self, _: &Curve) -> Option<Choice> {
        None
    }

    /// What is likely to have taken the call before the rules could.
    fn rival(&self) -> String {
        "another component".into()
    }

    /// Whether the library ran the case with this choice, as far as it tells.
    fn took_effect(&self, _: &Choice, _: &Case) -> bool {
        true
    }

    /// Whether a rule can be for communicators of only one size.
    fn has_rules_by_ranks(&self) -> bool {
        true
    }

    /// What the final rules need besides, so that no job runs with them on some hosts only.
    fn guard(&self, _rules: &[Rule], _folder: &Path, _settings: &mut Settings) {}
}

impl Settings {
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Adds a file, and the variable that names it.
    pub fn add_file(&mut self, variable: &str, folder: &Path, name: &'static str, contents: impl Into<Vec<u8>>) {
        self.set(variable, folder.join(name).to_string_lossy());
        self.files.push((name, contents.into()));
    }
}
