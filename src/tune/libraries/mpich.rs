//! MPICH: its selection files. One replaces the library's whole tree, so each is that tree with branches added.

use std::path::Path;

use anyhow::{Context, Result};
use regex::bytes::Regex;
use serde_json::{Map, Value, json};

use super::{Settings, Tunable};
use crate::collective::Collective::{self, AllGather, AllReduce, AllToAll, Barrier, Broadcast, Reduce};
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule, by_communicator};

/// These need a kind of communicator, buffer or call that a rule cannot ask for.
const UNSAFE: [&str; 4] = ["smp", "ccl", "pairwise_sendrecv_replace", "noncommutative"];

/// Makes the end of a branch, from its rule and what the tree had there before.
type Leaf = fn(&Rule, &Value) -> Value;

/// The trees and algorithms that are compiled into one library.
pub struct Mpich {
    name: String,
    algorithms: Value,
    /// The ch4 device's tree comes first, and may never reach the other.
    compositions: Option<Value>,
    /// All that its files may name, such as `MPIR_Bcast_intra_binomial`.
    known: std::collections::BTreeSet<String>,
}

fn function(collective: Collective) -> &'static str {
    match collective {
        AllGather => "Allgather",
        AllReduce => "Allreduce",
        AllToAll => "Alltoall",
        Barrier => "Barrier",
        Broadcast => "Bcast",
        Reduce => "Reduce",
        _ => "Reduce_scatter_block",
    }
}

impl Mpich {
    pub fn open(name: &str, library: &Path) -> Result<Self> {
        let bytes = std::fs::read(library)?;
        let find = |pattern: &str| -> Vec<String> {
            let matches = Regex::new(pattern).expect("it is valid");
            matches.captures_iter(&bytes).map(|found| String::from_utf8_lossy(&found[1]).into_owned()).collect()
        };
        let trees = find(r#"(?-u)(\{\s*"collective=[^\x00]*)"#);
        let tree = |sign: &str| serde_json::from_str(trees.iter().find(|tree| tree.contains(sign))?).ok();
        Ok(Self {
            name: name.into(),
            algorithms: tree("algorithm=MPIR_Bcast")
                .with_context(|| format!("{name} has no selection tree. tune needs MPICH 4 or later"))?,
            compositions: tree("composition="),
            known: find(r"(?-u)algorithm=(MPIR_\w+)\x00").into_iter().collect(),
        })
    }
}

/// MPICH leaves an algorithm's parameters unset unless the file gives them, and ignores those of others.
fn algorithm(rule: &Rule, _usual: &Value) -> Value {
    let (tree, radix) = if rule.choice.segment.is_some() { ("kary", 2) } else { ("knomial_1", 4) };
    let own = [
        format!("tree_type={tree}"),
        format!("k={radix}"),
        format!("chunk_size={}", rule.choice.segment.unwrap_or_default().0),
    ];
    let fixed =
        ["is_non_blocking=1", "recv_pre_posted=0", "buffer_per_child=0", "single_phase_recv=0"].map(String::from);
    let parameters: Map<String, Value> = own.into_iter().chain(fixed).map(|key| (key, json!({}))).collect();
    json!({format!("algorithm={}", rule.choice.code): parameters})
}

/// The device's last resort is the composition that hands the whole call to the other tree.
#[expect(clippy::only_used_in_recursion, reason = "it is a `Leaf`")]
fn plain_composition(rule: &Rule, usual: &Value) -> Value {
    let last = usual.as_object().and_then(|node| node.values().next_back()).filter(|child| **child != json!({}));
    last.map_or_else(|| usual.clone(), |child| plain_composition(rule, child))
}

/// One communicator size's branch. MPICH does not check that an algorithm in a file suits the call, so this does.
fn branch(rules: &[Rule], usual: &Value, leaf: Leaf) -> Value {
    let collective = rules[0].collective;
    let key =
        if matches!(collective, Broadcast | AllReduce | Reduce | AllToAll) { "avg_msg_size" } else { "total_msg_size" };
    let (mut sizes, mut next) = (Map::new(), 0);
    for rule in rules {
        let (first, last) = if collective == AllToAll { rule.block_sizes() } else { (rule.first.0, rule.last.0) };
        if first > next {
            sizes.insert(format!("{key}<{first}"), usual.clone());
        }
        sizes.insert(format!("{key}<={last}"), leaf(rule, usual));
        next = last + 1;
    }
    sizes.insert(format!("{key}=any"), usual.clone());
    match collective {
        Barrier => leaf(&rules[0], usual),
        AllReduce | Reduce => {
            json!({"is_op_built_in=no": usual, "is_op_built_in=yes": {"count<pow2": usual, "count=any": sizes}})
        }
        AllToAll => json!({"is_sendbuf_inplace=yes": usual, "is_sendbuf_inplace=no": sizes}),
        Collective::ReduceScatter => json!({"is_commutative=no": usual, "is_commutative=yes": sizes}),
        _ => sizes.into(),
    }
}

fn patched(tree: &Value, rules: &[Rule], leaf: Leaf) -> String {
    let mut tree = tree.clone();
    for (collective, lots) in by_communicator(rules) {
        let node = &mut tree[format!("collective={}", function(collective).to_lowercase())]["comm_type=intra"];
        let usual = std::mem::replace(node, json!({}));
        for lot in lots {
            node[format!("comm_size<{}", lot[0].ranks)] = usual.clone();
            // A rule that was measured across hosts can be slow within one, and the reverse.
            let mut sides = [branch(&lot, &usual, leaf), usual.clone()];
            if lot[0].hosts > 1 {
                sides.reverse();
            }
            node[format!("comm_size<={}", lot[0].ranks)] =
                json!({"comm_size=node_comm_size": sides[0], "comm_size=any": sides[1]});
        }
        node["comm_size=any"] = usual;
    }
    format!("{tree:#}\n")
}

impl Tunable for Mpich {
    fn name(&self) -> &str {
        &self.name
    }

    fn chooses_by(&self, variable: &str) -> bool {
        variable.starts_with("MPIR_CVAR_")
            && (variable.ends_with("_INTRA_ALGORITHM") || variable.ends_with("_TUNING_JSON_FILE"))
    }

    fn choices(&self, curve: &Curve) -> Result<Vec<Choice>, String> {
        let (prefix, mut choices) = (format!("MPIR_{}_intra_", function(curve.collective)), Vec::new());
        for (name, code) in self.known.iter().filter_map(|code| Some((code.strip_prefix(&prefix)?, code))) {
            let needs_power_of_two = (curve.collective, name) == (AllGather, "recursive_doubling");
            let whole = Choice::new(name, code);
            match name {
                _ if UNSAFE.contains(&name) || (needs_power_of_two && !curve.ranks.is_power_of_two()) => {}
                "pipelined_tree" => choices.extend(whole.in_segments(curve.sizes[curve.sizes.len() - 1])),
                _ => choices.push(whole),
            }
        }
        Ok(choices)
    }

    /// JSON has no comments, so only `env.sh` says what the files are for.
    fn settings(&self, rules: &[Rule], folder: &Path, _purpose: &str) -> Settings {
        let mut settings = Settings::default();
        settings.add_file(
            "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE",
            folder,
            "mpich.json",
            patched(&self.algorithms, rules, algorithm),
        );
        if let Some(tree) = &self.compositions {
            settings.add_file(
                "MPIR_CVAR_CH4_COLL_SELECTION_TUNING_JSON_FILE",
                folder,
                "mpich-ch4.json",
                patched(tree, rules, plain_composition),
            );
        }
        settings.cautions.push("MPICH aborts if it cannot read its files, or if they were made for another version.");
        settings
    }

    /// Another collective's algorithm.
    fn canary(&self, _: &Curve) -> Option<Choice> {
        Some(Choice::new("none", "MPIR_Scatter_intra_binomial"))
    }

    fn rival(&self) -> String {
        "MPICH's device layer, or a library under it such as hcoll or UCC. To try without it, set MPIR_CVAR_DEVICE_COLLECTIVES=none".into()
    }
}
