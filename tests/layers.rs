//! Rules for the shape of the source: which way imports go, where unsafe code may be, and what must be documented.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the bottom up. A module imports only from rows before its own.
const FOUNDATION: [&[&str]; 6] = [
    &["text", "palette", "signals"],
    &["units"],
    &["collective", "stats"],
    &["model", "frames"],
    &["store", "wire", "error", "hangs"],
    &["output", "causes"],
];
const MEASURING: [&[&str]; 8] = [
    &["probe", "world", "ffi"],
    &["gpu"],
    &["backend"],
    &["engine"],
    &["mpi"],
    &["entry"],
    &["launch", "stacks"],
    &["watch"],
];
const PRESENTING: [&[&str]; 5] = [&["analysis"], &["import"], &["views"], &["report"], &["tui"]];
/// The library that goes into a user's job, which has no other crate of collscope's under it.
const PRELOADED: [&[&str]; 4] = [&["calls", "events"], &["segment"], &["writer"], &["preload"]];
const MAY_BE_UNSAFE: [&str; 11] =
    ["control", "sockets", "mpi_loader", "mpi", "gpu", "backend", "ffi", "rank_program", "segment", "preload", "raw"];

struct SourceFile {
    path: PathBuf,
    /// The module's path within its crate, such as `["tui", "tabs", "log"]`.
    module: Vec<String>,
    /// Without its unit tests.
    code: String,
}

fn read_folder(folder: &Path, module: &[String], files: &mut Vec<SourceFile>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let inner = [module, std::slice::from_ref(&name)].concat();
        if path.is_dir() && name != "tests" {
            read_folder(&path, &inner, files);
        } else if name != "tests" {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().into();
            files.push(SourceFile { path, module: if name == "mod" { module.to_vec() } else { inner }, code });
        }
    }
}

fn source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = Vec::new();
    read_folder(&root.join("src"), &[], &mut files);
    for member in root.join("crates").read_dir().unwrap() {
        read_folder(&member.unwrap().path().join("src"), &[], &mut files);
    }
    assert!(files.len() > 150);
    files
}

/// The first name of each path that follows `prefix`: for `crate::{a, b::C}`, a and b.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let paths = Regex::new(&format!(r"[^:\w]{prefix}(?:\{{([^}}]*)|(\w+))")).unwrap();
    let lists = paths.captures_iter(code).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
    lists.flat_map(|list| list.split(',')).map(|path| path.trim().split("::").next().unwrap().to_owned()).collect()
}

fn may_import(module: &str) -> Vec<&'static str> {
    let below = |column: &[&'static [&'static str]]| {
        let rows = [&FOUNDATION[..], column].concat();
        rows.iter().position(|row| row.contains(&module)).map(|row| rows[..row].concat())
    };
    match module {
        "cli" | "lib" | "main" => [&FOUNDATION[..], &MEASURING, &PRESENTING, &[&["tune", "cli"]]].concat().concat(),
        "tune" => [&FOUNDATION[..], &MEASURING, &PRESENTING[..4]].concat().concat(),
        _ => below(&MEASURING)
            .or_else(|| below(&PRESENTING))
            .or_else(|| below(&PRELOADED))
            .unwrap_or_else(|| panic!("{module} has no row")),
    }
}

#[test]
fn imports_go_only_downwards() {
    for SourceFile { path, module, code } in source_files() {
        let allowed = may_import(&module[0]);
        for name in names_after("crate::", &code) {
            assert!(name == module[0] || allowed.contains(&name.as_str()), "{} imports {name}", path.display());
        }
    }
}

#[test]
fn unsafe_code_stays_in_the_wrappers() {
    for SourceFile { path, module, code } in source_files() {
        let is_allowed = module.iter().any(|name| MAY_BE_UNSAFE.contains(&name.as_str()));
        assert!(is_allowed || !code.contains("allow(unsafe_code)"), "{} allows unsafe code", path.display());
    }
}

/// For each module, the sibling modules that it uses, directly or through their parent's `use` lines.
fn uses_between_siblings(files: &[SourceFile]) -> BTreeMap<Vec<String>, BTreeSet<Vec<String>>> {
    let (export, word) = (Regex::new(r"use (\w+)::([^;]*);").unwrap(), Regex::new(r"\w+").unwrap());
    let modules: BTreeSet<&[String]> = files.iter().map(|file| &file.module[..]).collect();
    let mut uses: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for parent in files {
        let mut homes = BTreeMap::new();
        for found in export.captures_iter(&parent.code) {
            homes.extend(word.find_iter(&found[2]).map(|name| (name.as_str().to_owned(), found[1].to_owned())));
        }
        let depth = parent.module.len();
        for file in files.iter().filter(|file| file.module.len() > depth && file.module.starts_with(&parent.module)) {
            let mut names = names_after(&format!("crate::{}::", parent.module.join("::")), &file.code);
            names.extend(names_after(&"super::".repeat(file.module.len() - depth), &file.code));
            for name in names {
                let sibling = [&parent.module[..], &[homes.get(&name).unwrap_or(&name).clone()]].concat();
                if modules.contains(&sibling[..]) && !file.module.starts_with(&sibling) {
                    uses.entry(file.module[..=depth].to_vec()).or_default().insert(sibling);
                }
            }
        }
    }
    uses
}

#[test]
fn sibling_modules_import_in_no_circle() {
    let mut uses = uses_between_siblings(&source_files());
    assert!(uses.len() > 80);
    // What uses nothing that is left cannot be on a circle.
    while let Some(leaf) = uses.keys().find(|module| uses[*module].iter().all(|used| !uses.contains_key(used))).cloned()
    {
        uses.remove(&leaf);
    }
    assert!(uses.is_empty(), "these are on a circle, or lead to one: {:?}", uses.keys());
}

#[test]
fn every_public_type_has_a_doc_comment() {
    let definition =
        r"(?m)(^///.*\n)?(?:^#\[(?:.*\]|\w+\(\n(?: .*\n)+\)\])\n)*^pub\S* (?:unsafe )?(?:struct|enum|trait|type) (\w+)";
    let definition = Regex::new(definition).unwrap();
    for SourceFile { path, code, .. } in source_files() {
        for found in definition.captures_iter(&code) {
            assert!(found.get(1).is_some(), "{} in {} has none", &found[2], path.display());
        }
    }
}
