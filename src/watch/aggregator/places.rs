//! The places in the job's code, each kept and named once however many ranks report it.

use std::collections::HashMap;

use crate::frames::{self, Frame};
use crate::stacks::Code;

/// A call path in words.
#[derive(Default)]
pub struct NamedPath {
    pub site: Option<String>,
    /// Both are innermost first.
    pub wrappers: Vec<String>,
    pub callers: Vec<String>,
}

/// Each list has an index beside it.
#[derive(Default)]
pub struct Places {
    code: Vec<Code>,
    code_indices: HashMap<Code, usize>,
    /// An index into `code`, and an address.
    locations: Vec<(usize, u64)>,
    location_indices: HashMap<(usize, u64), usize>,
    paths: Vec<Vec<usize>>,
    path_indices: HashMap<Vec<usize>, usize>,
    /// Indexed like the locations and the paths, and shorter until the newest are named.
    frames: Vec<Vec<Frame>>,
    named_paths: Vec<NamedPath>,
}

fn intern<T: Clone + Eq + std::hash::Hash>(list: &mut Vec<T>, indices: &mut HashMap<T, usize>, item: T) -> usize {
    *indices.entry(item).or_insert_with_key(|item| {
        list.push(item.clone());
        list.len() - 1
    })
}

impl Places {
    pub fn add_code(&mut self, code: Code) -> usize {
        intern(&mut self.code, &mut self.code_indices, code)
    }

    pub fn add_location(&mut self, code: usize, address: u64) -> usize {
        intern(&mut self.locations, &mut self.location_indices, (code, address))
    }

    pub fn add_path(&mut self, locations: Vec<usize>) -> usize {
        intern(&mut self.paths, &mut self.path_indices, locations)
    }

    /// Names what has been added since the last call.
    pub fn name(&mut self, mut frames_at: impl FnMut(&Code, u64) -> Vec<Frame>) {
        let fresh = self.locations[self.frames.len()..].iter();
        self.frames.extend(fresh.map(|&(code, address)| frames_at(&self.code[code], address)));
        let fresh = self.paths[self.named_paths.len()..].iter().map(|path| name_path(&self.stack(path)));
        self.named_paths.extend(fresh.collect::<Vec<_>>());
    }

    pub fn stack(&self, locations: &[usize]) -> Vec<&Frame> {
        locations.iter().filter_map(|&location| self.frames.get(location)).flatten().collect()
    }

    pub fn stack_of_path(&self, path: Option<usize>) -> Vec<&Frame> {
        path.map(|path| self.stack(&self.paths[path])).unwrap_or_default()
    }

    pub fn path(&self, path: Option<usize>) -> Option<&NamedPath> {
        self.named_paths.get(path?)
    }

    pub fn site(&self, path: Option<usize>) -> Option<&str> {
        self.path(path)?.site.as_deref()
    }
}

fn name_path(stack: &[&Frame]) -> NamedPath {
    // On a thread of PyTorch's own, such as the one that reduces gradients, all frames are the library's.
    let of_library =
        || stack.iter().position(|frame| frame.function.as_ref().is_some_and(|name| name.contains("Reducer")));
    let Some(index) = frames::call_site(stack).or_else(of_library).or((!stack.is_empty()).then_some(0)) else {
        return NamedPath::default();
    };
    let own = |frames: &[&Frame]| frames.iter().filter(|frame| !frame.is_library).map(ToString::to_string).collect();
    NamedPath {
        site: Some(stack[index].to_string()),
        wrappers: own(&stack[..index]),
        callers: own(&stack[index + 1..]),
    }
}
