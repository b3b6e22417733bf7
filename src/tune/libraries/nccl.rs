//! NCCL: `NCCL_ALGO` and `NCCL_PROTO` for all sizes, and a file for its example tuner plugin for some.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Settings, Tunable};
use crate::collective::Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
use crate::model::{Case, Software};
use crate::text::joined;
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule};

/// One release, and how the job is started.
pub struct Nccl {
    name: String,
    has_plugin: bool,
    has_collnet: bool,
    is_under_open_mpi: bool,
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// A choice's code is its algorithm and protocol, as the plugin's file has them.
fn parts(choice: &Choice) -> (&str, &str) {
    choice.code.split_once(',').expect("it has both")
}

impl Nccl {
    pub fn open(software: &Software) -> Result<Self> {
        let version = software.collectives_version().unwrap_or_default();
        let library = if software.rccl.is_some() { "RCCL" } else { "NCCL" };
        let numbers: Vec<u32> = version.split('.').filter_map(|number| number.parse().ok()).collect();
        ensure!(
            numbers >= vec![2, 24],
            "{library} takes an algorithm for a single collective only from 2.24 on, and this is {version}"
        );
        let variable = |name: &str| software.variables.get(name).map_or("", String::as_str);
        Ok(Self {
            name: format!("{library} {version}"),
            has_plugin: variable("NCCL_TUNER_PLUGIN").contains("example"),
            has_collnet: variable("NCCL_COLLNET_ENABLE") == "1",
            is_under_open_mpi: software.mpi.as_ref().is_some_and(|name| name.starts_with("Open MPI")),
        })
    }
}

impl Tunable for Nccl {
    fn name(&self) -> &str {
        &self.name
    }

    fn chooses_by(&self, variable: &str) -> bool {
        ["NCCL_ALGO", "NCCL_PROTO", "NCCL_TUNER_CONFIG_FILE"].contains(&variable)
    }

    /// NCCL has no list to ask for. It refuses what the hardware lacks, and the search then leaves that out.
    fn choices(&self, curve: &Curve, usual: &[String]) -> Result<Vec<Choice>, String> {
        let (any_protocol, simple_only): (&[&str], &[&str]) = match curve.collective {
            AllReduce => (&["ring", "tree"], &["nvls", "nvls_tree", "collnet_direct", "collnet_chain"]),
            AllGather | ReduceScatter => (&["ring"], &["nvls", "pat", "collnet_direct"]),
            Broadcast | Reduce => (&["ring"], &[]),
            _ => return Err("NCCL has no choice of algorithm for it".into()),
        };
        // Forcing LL128 on hardware where NCCL would not use it can corrupt data, rarely enough to pass a check.
        let protocols =
            ["simple", "ll"].into_iter().chain(usual.iter().any(|said| said.contains("LL128")).then_some("ll128"));
        let pairs = protocols.flat_map(|protocol| any_protocol.iter().map(move |algorithm| (algorithm, protocol)));
        let others = simple_only
            .iter()
            .filter(|name| self.has_collnet || !name.starts_with("collnet"))
            .map(|algorithm| (algorithm, "simple"));
        Ok(pairs
            .chain(others)
            .map(|(algorithm, protocol)| {
                Choice::new(format!("{algorithm} {protocol}"), format!("{algorithm},{protocol}"))
            })
            .collect())
    }

    fn settings(&self, rules: &[Rule], folder: &Path, purpose: &str) -> Settings {
        let (mut settings, function) = (Settings::default(), |rule: &Rule| plain(&rule.collective.to_string()));
        let (for_all, by_size): (Vec<&Rule>, Vec<&Rule>) = rules.iter().partition(|rule| rule.is_for_all_sizes());
        if !for_all.is_empty() {
            settings.set(
                "NCCL_ALGO",
                joined(for_all.iter().map(|rule| format!("{}:{}", function(rule), plain(parts(&rule.choice).0))), ";"),
            );
            settings.set(
                "NCCL_PROTO",
                joined(for_all.iter().map(|rule| format!("{}:{}", function(rule), parts(&rule.choice).1)), ";"),
            );
            settings.cautions.push(
                "NCCL_ALGO and NCCL_PROTO hold for every size and communicator, also those that were not measured.",
            );
        }
        if !by_size.is_empty() {
            // 0 channels leaves their number to NCCL, and -1 is any count of nodes.
            let line = |rule: &&Rule| {
                format!(
                    "{},{},{},{},0,-1,{}\n",
                    function(rule),
                    rule.first.0,
                    rule.last.0,
                    rule.choice.code,
                    rule.ranks
                )
            };
            let text = format!(
                "# {purpose}\n# collective,min bytes,max bytes,algorithm,protocol,channels,nodes,ranks\n{}",
                joined(by_size.iter().map(line), "")
            );
            if self.has_plugin {
                settings.add_file("NCCL_TUNER_CONFIG_FILE", folder, "nccl-tuner.conf", text);
            } else {
                settings.files.push(("nccl-tuner.conf", text.into()));
                settings.cautions.push(
                    "nccl-tuner.conf has the race's winners by size, and is neither proved nor turned on. For that, \
                    set NCCL_TUNER_PLUGIN to NCCL's example tuner and tune again.",
                );
            }
        }
        // Open MPI passes on only its own variables. This way, unlike mca_base_env_list, leaves the user's -x working.
        if self.is_under_open_mpi && !settings.variables.is_empty() {
            let text = joined(settings.variables.iter().map(|(name, _)| format!("-x {name}\n")), "");
            settings.add_file("OMPI_MCA_mca_base_envar_file_prefix", folder, "open-mpi-forward.conf", text);
        }
        settings
    }

    fn took_effect(&self, choice: &Choice, case: &Case) -> bool {
        case.algorithm.as_ref().is_none_or(|said| plain(said) == plain(&choice.name))
    }

    fn has_rules_by_size(&self) -> bool {
        self.has_plugin
    }

    fn has_rules_by_ranks(&self) -> bool {
        self.has_plugin
    }

    /// The others refuse some types, reductions or communicators.
    fn suits_all_calls(&self, choice: &Choice) -> bool {
        ["ring", "tree"].contains(&parts(choice).0)
    }
}
