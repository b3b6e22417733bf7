//! Open MPI 4 and 5: the dynamic rules of its `tuned` component.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Settings, Tunable};
use crate::collective::Collective::{self, AllGather, AllReduce, AllToAll, Barrier, Broadcast, Reduce, ReduceScatter};
use crate::model::{Backend, Job};
use crate::text::joined;
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule, by_communicator};
use crate::wire::Parameter;

/// Each collective's name in parameters, and its number in the file.
const COLLECTIVES: [(Collective, &str, u32); 7] = [
    (AllGather, "allgather", 0),
    (AllReduce, "allreduce", 2),
    (AllToAll, "alltoall", 3),
    (Barrier, "barrier", 6),
    (Broadcast, "bcast", 7),
    (Reduce, "reduce", 11),
    (ReduceScatter, "reduce_scatter_block", 13),
];
const RIVALS: [&str; 7] = ["hcoll", "ucc", "han", "adapt", "sm", "xhc", "basic"];
const SEGMENTED: [&str; 10] = [
    "chain",
    "pipeline",
    "split_binary_tree",
    "binary_tree",
    "binomial",
    "knomial",
    "segmented_ring",
    "binary",
    "in-order_binary",
    "linear_sync",
];
/// Open MPI takes a component's name from its file's. `build/open_mpi_guard.c` says what it is for.
pub const COMPONENT: &str = "mca_hook_collscope_rules.so";
pub const AGENT: &str = "open-mpi-guard.sh";
const COMPONENT_PATH: &str = "OMPI_MCA_mca_base_component_path";
/// Only a build that can load components has this parameter.
const LOADS_COMPONENTS: &str = "dl_dlopen_filename_suffixes";

/// One build, as the ranks have it.
pub struct OpenMpi {
    name: String,
    parameters: BTreeMap<String, Parameter>,
    component_path: String,
    /// The tuned job's ranks and hosts.
    layout: (usize, usize),
}

fn entry(collective: Collective) -> (&'static str, u32) {
    COLLECTIVES
        .iter()
        .find(|known| known.0 == collective)
        .map(|&(_, name, number)| (name, number))
        .expect("it can be tuned")
}

impl OpenMpi {
    pub fn open(name: &str, library: &Path, job: &Job) -> Result<Self> {
        let algorithms = COLLECTIVES.iter().map(|(_, name, _)| format!("coll_tuned_{name}_algorithm"));
        let priorities = RIVALS.iter().chain(&["tuned"]).map(|name| format!("coll_{name}_priority"));
        let parameters = crate::launch::parameters(
            library,
            algorithms.chain(priorities).chain([LOADS_COMPONENTS.into()]).collect(),
        )?;
        ensure!(
            parameters.contains_key("coll_tuned_priority"),
            "{name} has its tuned component turned off, and only that takes rules"
        );
        let component_path =
            job.software[0].variables.get(COMPONENT_PATH).map_or("SYS_DEFAULT:USER_DEFAULT", String::as_str).into();
        Ok(Self { name: name.into(), parameters, component_path, layout: (job.ranks.len(), job.hosts.len()) })
    }
}

/// The lines for one size of communicator. Each says from which size on an algorithm holds, and 0 is the default.
fn lines(rules: &[Rule]) -> Vec<String> {
    let mut starts = BTreeMap::from([(0, "0 0 0".to_owned())]);
    for Rule { collective, first, last, choice, .. } in rules {
        // An all-gather in place may count as 0 bytes, whatever its size.
        let first = first.0.max((*collective != Barrier).into());
        starts.insert(first, format!("{} 4 {} # {choice}", choice.code, choice.segment.unwrap_or_default().0));
        starts.insert(last.0 + 1, "0 0 0".into());
    }
    starts.into_iter().map(|(bytes, rest)| format!("{bytes} {rest}")).collect()
}

impl Tunable for OpenMpi {
    fn name(&self) -> &str {
        &self.name
    }

    fn chooses_by(&self, variable: &str) -> bool {
        variable.starts_with("OMPI_MCA_coll_tuned_")
            && (variable.ends_with("_algorithm") || variable.ends_with("_filename"))
    }

    fn choices(&self, curve: &Curve) -> Result<Vec<Choice>, String> {
        let listed = self
            .parameters
            .get(&format!("coll_tuned_{}_algorithm", entry(curve.collective).0))
            .ok_or("this version has no choice of algorithm for it")?;
        let mut choices = Vec::new();
        for (number, name) in
            listed.choices.iter().filter(|(number, name)| *number > 0 && (name != "two_proc" || curve.ranks == 2))
        {
            let whole = Choice::new(name, number.to_string());
            if SEGMENTED.contains(&name.as_str()) && curve.collective != AllToAll {
                choices.extend(whole.in_segments(curve.sizes[curve.sizes.len() - 1]));
            }
            // Without segments, that one is the plain ring.
            choices.extend((name != "segmented_ring").then_some(whole));
        }
        Ok(choices)
    }

    fn settings(&self, rules: &[Rule], folder: &Path, purpose: &str) -> Settings {
        let collectives = by_communicator(rules);
        let mut text = vec![
            format!("# {purpose}"),
            "# A rule is: from bytes, algorithm, fan-out, segment bytes.".into(),
            format!("{} # collectives", collectives.len()),
        ];
        for (collective, lots) in collectives {
            // A block holds up to the next, and the first also below itself, so the default must stand on both sides.
            let mut blocks: BTreeMap<usize, &[Rule]> = BTreeMap::from([(1, &[][..])]);
            for lot in &lots {
                blocks.extend([(lot[0].ranks, &lot[..]), (lot[0].ranks + 1, &[])]);
            }
            text.extend([
                format!("{} # {collective}", entry(collective).1),
                format!("{} # sizes of communicator", blocks.len()),
            ]);
            for (ranks, lines) in blocks.into_iter().map(|(ranks, rules)| (ranks, lines(rules))) {
                text.extend([format!("{ranks} # ranks"), format!("{} # rules", lines.len())].into_iter().chain(lines));
            }
        }
        let mut settings = Settings::default();
        settings.set("OMPI_MCA_coll_tuned_use_dynamic_rules", "1");
        settings.add_file(
            "OMPI_MCA_coll_tuned_dynamic_rules_filename",
            folder,
            "open-mpi.rules",
            joined(text, "\n") + "\n",
        );
        settings
    }

    fn guard(&self, rules: &[Rule], folder: &Path, settings: &mut Settings) {
        let mut layouts = BTreeSet::new();
        for (ranks, hosts) in rules.iter().map(|rule| (rule.ranks, rule.hosts)).chain([self.layout]) {
            layouts.insert(format!("{ranks}/{hosts}"));
            layouts.extend((hosts > 1).then(|| format!("{ranks}/several")));
        }
        settings.set("OMPI_MCA_hook_collscope_layouts", format!(",{},", joined(layouts, ",")));
        if self.parameters.contains_key(LOADS_COMPONENTS) {
            settings.set("OMPI_MCA_hook", "collscope_rules");
            // It stops at the first folder that is missing, as the user's own usually is.
            settings.set(COMPONENT_PATH, format!("{}:{}", folder.display(), self.component_path));
            settings.files.push((COMPONENT, include_bytes!(concat!(env!("OUT_DIR"), "/open_mpi_guard.so")).into()));
        } else {
            let agent = format!("sh {}", folder.join(AGENT).display());
            let is_version_4 = self.name.contains("v4.");
            settings
                .set(if is_version_4 { "OMPI_MCA_orte_fork_agent" } else { "PRTE_MCA_odls_base_exec_agent" }, agent);
            settings.files.push((AGENT, include_bytes!("open_mpi_guard.sh").into()));
            // Under srun there is no agent. A rank that misses this file at least says so.
            settings.set("OMPI_MCA_mca_base_param_file_prefix", folder.join("open-mpi.conf").to_string_lossy());
            settings.files.push(("open-mpi.conf", b"# A rank that cannot read this says so.\n".into()));
        }
    }

    fn parameters(&self, curve: &Curve, choice: &Choice) -> Option<Vec<(String, i32)>> {
        let name = format!("coll_tuned_{}_algorithm", entry(curve.collective).0);
        let segment = choice.segment.map(|size| (format!("{name}_segmentsize"), size.0 as i32));
        // host-transfer makes its MPI calls on a communicator of its own.
        (curve.backend != Backend::HostTransfer)
            .then_some([(name, choice.code.parse().ok()?)].into_iter().chain(segment).collect())
    }

    /// Without the first, a forced algorithm is ignored. The second ends a job that has failed two seconds sooner.
    fn search_variables(&self) -> Vec<(String, String)> {
        [("OMPI_MCA_coll_tuned_use_dynamic_rules", "1"), ("OMPI_MCA_odls_base_sigkill_timeout", "0")]
            .map(|(name, value)| (name.into(), value.into()))
            .into()
    }

    fn canary(&self, _: &Curve) -> Option<Choice> {
        Some(Choice::new("none", "99"))
    }

    fn rival(&self) -> String {
        let priority =
            |name: &str| self.parameters.get(&format!("coll_{name}_priority")).and_then(|parameter| parameter.value);
        let above: Vec<&str> = RIVALS.into_iter().filter(|name| priority(name) > priority("tuned")).collect();
        let who = if above.is_empty() {
            "another component".into()
        } else {
            format!("the component {}", joined(above, " or "))
        };
        format!("{who}, whose priority is above tuned's. To try tuned instead, set OMPI_MCA_coll_tuned_priority=100")
    }
}
