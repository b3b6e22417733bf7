//! NCCL and RCCL: collscope's own tuner plugin, `build/nccl_tuner.c`, and its file of rules.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{Settings, Tunable};
use crate::collective::Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
use crate::model::{Case, Launch, Transport, Vendor};
use crate::text::joined;
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule};

pub const PLUGIN: &str = "libnccl-tuner-collscope.so";
pub const RULES: &str = "nccl-tuner.conf";
pub const NO_GRAPHS: &str = "nccl-no-graphs.xml";
pub const FORWARDING: &str = "open-mpi-forward.conf";
const PLUGIN_VARIABLE: &str = "NCCL_TUNER_PLUGIN";
const GRAPH_VARIABLE: &str = "NCCL_GRAPH_FILE";

/// One release, and how the job is started.
pub struct Nccl {
    name: String,
    vendor: Vendor,
    has_collnet: bool,
    has_graph_file: bool,
    is_under_open_mpi: bool,
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

impl Nccl {
    pub fn open(survey: &Launch) -> Result<Self> {
        let (software, vendor) = (&survey.job.software[0], survey.job.vendor());
        let (library, version) = (vendor.library(), software.collectives_version().unwrap_or_default());
        let numbers: Vec<u32> = version.split('.').filter_map(|number| number.parse().ok()).collect();
        ensure!(
            numbers >= vec![2, 24],
            "{library} says which algorithm it ran only from 2.24 on, and this is {version}"
        );
        if let Some(tuner) = survey.transports.iter().find_map(Transport::tuner) {
            bail!(
                "{library} already has a tuner, {tuner}, and takes only one. Rules would take its place in every call"
            );
        }
        let variable = |name: &str| software.variables.get(name).map_or("", String::as_str);
        Ok(Self {
            name: format!("{library} {version}"),
            vendor,
            has_collnet: variable("NCCL_COLLNET_ENABLE") == "1",
            has_graph_file: !variable(GRAPH_VARIABLE).is_empty(),
            is_under_open_mpi: software.mpi.as_ref().is_some_and(|name| name.starts_with("Open MPI")),
        })
    }

    /// Open MPI passes on only its own variables. This way, unlike `mca_base_env_list`, leaves the user's `-x` working.
    fn forward(&self, folder: &Path, settings: &mut Settings) {
        if self.is_under_open_mpi {
            let text = joined(settings.variables.iter().map(|(name, _)| format!("-x {name}\n")), "");
            settings.add_file("OMPI_MCA_mca_base_envar_file_prefix", folder, FORWARDING, text);
        }
    }
}

impl Tunable for Nccl {
    fn name(&self) -> &str {
        &self.name
    }

    /// `NCCL_ALGO` and `NCCL_PROTO` only narrow the choices, and the plugin keeps within them.
    fn chooses_by(&self, variable: &str) -> bool {
        variable == PLUGIN_VARIABLE
    }

    /// NCCL has no list to ask for. It ignores a rule for what the hardware or the site rules out, such as LL128 where that
    /// could corrupt data, and the search then leaves that out.
    fn choices(&self, curve: &Curve) -> Result<Vec<Choice>, String> {
        let (any_protocol, simple_only): (&[&str], &[&str]) = match curve.collective {
            AllReduce => (&["ring", "tree"], &["nvls", "nvls_tree", "collnet_direct", "collnet_chain"]),
            AllGather | ReduceScatter => (&["ring"], &["nvls", "pat", "collnet_direct"]),
            Broadcast | Reduce => (&["ring"], &[]),
            _ => return Err("NCCL has no choice of algorithm for it".into()),
        };
        let pairs = ["simple", "ll", "ll128"]
            .into_iter()
            .flat_map(|protocol| any_protocol.iter().map(move |algorithm| format!("{algorithm} {protocol}")));
        let others = simple_only.iter().filter(|name| self.has_collnet || !name.starts_with("collnet"));
        let all = pairs.chain(others.map(|algorithm| format!("{algorithm} simple")));
        Ok(all.map(|name| Choice::new(name.clone(), name)).collect())
    }

    fn settings(&self, rules: &[Rule], folder: &Path, purpose: &str) -> Settings {
        let line = |Rule { collective, ranks, hosts, first, last, choice }: &Rule| {
            format!("{} {ranks} {hosts} {} {} {}\n", plain(&collective.to_string()), first.0, last.0, choice.code)
        };
        let header = "# collective, ranks, nodes, first and last size in bytes, algorithm, protocol";
        let mut settings = Settings::default();
        settings.files.push((RULES, format!("# {purpose}\n{header}\n{}", joined(rules.iter().map(line), "")).into()));
        settings.add_file(PLUGIN_VARIABLE, folder, PLUGIN, include_bytes!(concat!(env!("OUT_DIR"), "/nccl_tuner.so")));
        settings
    }

    /// NCCL goes on without a plugin that it cannot find. That host's ranks would then choose other algorithms than the rest,
    /// and hang. It does refuse to start without a graph file that it was given, and an empty one changes nothing. In RCCL
    /// any graph file turns its own models of known machines off.
    fn guard(&self, _: &[Rule], folder: &Path, settings: &mut Settings) {
        if self.vendor == Vendor::Nvidia && !self.has_graph_file {
            settings.add_file(GRAPH_VARIABLE, folder, NO_GRAPHS, "<graphs version=\"1\"></graphs>\n");
        } else {
            settings.cautions.push("Every host must see this folder. The ranks of one that does not would choose other algorithms, and hang.");
        }
        self.forward(folder, settings);
    }

    fn canary(&self, _: &Curve) -> Option<Choice> {
        Some(Choice::new("none", "none none"))
    }

    fn rival(&self) -> String {
        format!("{}'s own choices: it did not load the tuner plugin", self.vendor.library())
    }

    fn took_effect(&self, choice: &Choice, case: &Case) -> bool {
        case.algorithm.as_ref().is_none_or(|said| plain(said) == plain(&choice.name))
    }
}
