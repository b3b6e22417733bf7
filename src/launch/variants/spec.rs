//! What `--variant` and `--scan` say.

use std::collections::BTreeSet;

use crate::launch::launcher::harmless_command;
use crate::model::{Variant, is_tuning_variable, without_secrets};
use crate::text::printable;

const MAX_VARIANTS: usize = 64;

/// One variant as the user gave it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VariantSpec {
    pub name: String,
    pub environment: Vec<(String, String)>,
    /// Empty leaves the run's own launcher.
    pub launcher: Vec<String>,
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl VariantSpec {
    /// `NAME=[VAR=VALUE ...] [LAUNCHER ...]`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let form = "write NAME= and then any variables and a launcher, such as tree=NCCL_ALGO=Tree";
        let (name, rest) = text.trim().split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or(form)?;
        if is_tuning_variable(name) {
            return Err(format!(
                "the variant needs a name before its variables, such as mine={}",
                without_secrets(text)
            ));
        }
        if name.contains(',') {
            return Err(
                "a variant's name cannot have a comma, since compare --variants separates names with one".into()
            );
        }
        let words = shlex::split(rest).ok_or("it has an unclosed quote")?;
        let assignments = words.iter().map_while(|word| word.split_once('=').filter(|(name, _)| is_variable(name)));
        let environment: Vec<(String, String)> = assignments.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { name: printable(name.trim()), launcher: words[environment.len()..].to_vec(), environment })
    }

    /// The named variants, and then for `VAR=A,B` the variant `default` and one named after each value.
    pub fn all(named: &[Self], scan: Option<&str>) -> Result<Vec<Self>, String> {
        let mut all = named.to_vec();
        if let Some(scan) = scan {
            let form = "--scan takes a variable and its values, such as NCCL_ALGO=Ring,Tree";
            let (variable, values) = scan.trim().split_once('=').filter(|(name, _)| is_variable(name)).ok_or(form)?;
            let values: Vec<&str> = values.split(',').map(str::trim).filter(|value| !value.is_empty()).collect();
            if values.is_empty() {
                return Err(form.into());
            }
            if all.iter().all(|variant| variant.name != "default") {
                all.push(Self { name: "default".into(), ..Self::default() });
            }
            for value in values {
                let environment = vec![(variable.to_owned(), value.to_owned())];
                if without_secrets(&format!("{variable}={value}")) != format!("{variable}={value}") {
                    return Err(
                        "--scan would name a variant after a secret: use --variant, with names of your own".into()
                    );
                }
                all.push(Self { name: printable(value), environment, launcher: Vec::new() });
            }
        }
        let mut names = BTreeSet::new();
        match all.iter().find(|variant| !names.insert(&variant.name)) {
            Some(twin) => Err(format!("two variants are named '{}'", twin.name)),
            None if all.len() > MAX_VARIANTS => Err(format!("that is more than {MAX_VARIANTS} variants")),
            None => Ok(all),
        }
    }

    pub fn record(&self) -> Variant {
        let variables = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let words: Vec<String> = variables.chain(self.launcher.iter().cloned()).collect();
        Variant { name: self.name.clone(), settings: harmless_command(&words) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_reads_like_a_shell_commands_prefix() {
        let spec = VariantSpec::parse("new=A=1 MY_TOKEN='x y' mpirun -x B=2").unwrap();
        assert_eq!(spec.environment, [("A".into(), "1".into()), ("MY_TOKEN".into(), "x y".into())]);
        assert_eq!(spec.launcher, ["mpirun", "-x", "B=2"]);
        assert!(spec.record().settings.starts_with("A=1 MY_TOKEN=(hidden) mpirun"));
        assert!(VariantSpec::parse("NCCL_ALGO=Ring").unwrap_err().contains("needs a name"));
    }

    #[test]
    fn a_scan_starts_with_the_default() {
        let all = VariantSpec::all(&[], Some("NCCL_ALGO=Ring, Tree")).unwrap();
        assert_eq!(
            all.iter().map(|spec| (&*spec.name, spec.environment.len())).collect::<Vec<_>>(),
            [("default", 0), ("Ring", 1), ("Tree", 1)]
        );
        assert_eq!(VariantSpec::all(&[], Some("A=1,1")).unwrap_err(), "two variants are named '1'");
    }
}
