//! Folds each rank's stack to what a person wants to see, and puts alike ones together.

use std::collections::BTreeMap;

use crate::frames::{self, Frame};
use crate::model::{FoldedStack, StackGroup, ThreadState};
use crate::units::Rank;

/// `state` is the kernel's. `gil_holder` is the stack of another thread that has Python's GIL, and mostly empty.
pub fn fold(state: ThreadState, stack: &[&Frame], gil_holder: &[&Frame]) -> FoldedStack {
    let own = frames::own_frame(stack);
    let inner = &stack[..own.unwrap_or(stack.len())];
    let awaited = inner.iter().rev().find_map(|frame| frame.as_communication());
    let state = if awaited.is_some() && state != ThreadState::Stopped { ThreadState::Waiting } else { state };
    let site = if awaited.is_some() { frames::call_site(stack) } else { own };
    // Python's own locks wait on semaphores. Only the GIL has a condition.
    let mut native = inner.iter().filter(|frame| !frame.is_python()).filter_map(|frame| frame.function.as_deref());
    let wants_gil = native.next_back().is_some_and(|name| name.contains("pthread_cond_")) && awaited.is_none();
    let holder = frames::own_frame(gil_holder).or((!gil_holder.is_empty()).then_some(0)).filter(|_| wants_gil);
    let callee = awaited.or_else(|| frames::callee(stack, own.or(stack.len().checked_sub(1))?));
    FoldedStack {
        state,
        callee: callee.map(String::from),
        site: site.map(|index| stack[index].to_string()),
        gil_holder: holder.map(|index| gil_holder[index].to_string()),
        frames: shown_frames(stack, awaited),
    }
}

fn shown_frames(stack: &[&Frame], awaited: Option<&str>) -> Vec<String> {
    // What lies above the program's outermost frame only started it.
    let end = stack.iter().rposition(|frame| !frame.is_library).map_or(stack.len(), |last| last + 1);
    let runs = stack[..end].chunk_by(|a, b| a.is_library && b.is_library && a.is_python() == b.is_python());
    let shown = |run: &[&Frame]| {
        let called = run.iter().rfind(|frame| awaited.is_some() && frame.as_communication() == awaited);
        let frame = called.or_else(|| run.iter().rfind(|frame| frame.is_telling())).unwrap_or(&run[run.len() - 1]);
        match frame.plain_name() {
            _ if !frame.is_library || frame.is_python() => frame.to_string(),
            Some(name) => name.into(),
            None => frame.module.clone(),
        }
    };
    runs.map(shown).collect()
}

/// The odd ranks come first: those that wait for nobody, and then the fewest.
pub fn merge(stacks: impl IntoIterator<Item = (Rank, FoldedStack)>) -> Vec<StackGroup> {
    let mut alike: BTreeMap<FoldedStack, Vec<Rank>> = BTreeMap::new();
    stacks.into_iter().for_each(|(rank, stack)| alike.entry(stack).or_default().push(rank));
    let mut groups: Vec<StackGroup> = Vec::new();
    for (stack, mut ranks) in alike {
        // A deep stack may have been read only in part. It then sorts just before the whole one.
        let is_cut = |last: &mut StackGroup| {
            stack.frames.starts_with(&last.stack.frames)
                && FoldedStack { frames: last.stack.frames.clone(), ..stack.clone() } == last.stack
        };
        ranks.extend(groups.pop_if(is_cut).into_iter().flat_map(|cut| cut.ranks));
        ranks.sort_unstable();
        groups.push(StackGroup { ranks, stack });
    }
    groups.sort_by_key(|group| {
        (group.stack.state == ThreadState::Waiting, group.ranks.len(), group.stack.state, group.ranks[0])
    });
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn native(module: &str, function: &str, line: Option<u32>) -> Frame {
        Frame::native(module, 1, Some(function), line.map(|line| ("solve.c", line)))
    }

    fn folded(state: ThreadState, frames: &[Frame]) -> FoldedStack {
        fold(state, &Vec::from_iter(frames), &[])
    }

    #[test]
    fn ranks_that_spin_at_different_places_of_one_call_are_one_group_and_the_odd_rank_leads() {
        let outer = [
            native("a.out", "solve", Some(41)),
            native("a.out", "main", Some(9)),
            native("libc.so.6", "__libc_start_main", None),
        ];
        let spinning = |inner, depth: usize| {
            let mut frames =
                vec![native("libopen-pal.so", inner, None), native("libmpi.so.40", "PMPI_Allreduce", None)];
            frames.extend_from_slice(&outer[..depth]);
            folded(ThreadState::Running, &frames)
        };
        let reading = folded(
            ThreadState::Sleeping,
            &[native("libc.so.6", "__read", None), Frame::python("load", "loader.py", 88)],
        );
        let groups = merge([
            (0, spinning("opal_progress", 3)),
            (1, spinning("poll", 1)),
            (2, reading),
            (3, spinning("yield", 3)),
        ]);
        let said: Vec<_> =
            groups.iter().map(|group| (group.ranks.clone(), group.stack.words(group.ranks.len() > 1))).collect();
        assert_eq!(
            said,
            [
                (vec![2], "sleeps in read, at load (loader.py:88)".into()),
                (vec![0, 1, 3], "wait in MPI_Allreduce at solve (solve.c:41)".into())
            ]
        );
        assert_eq!(groups[1].stack.frames, ["MPI_Allreduce", "solve (solve.c:41)", "main (solve.c:9)"]);
    }

    #[test]
    fn a_thread_that_has_the_gil_is_named_only_if_the_main_thread_wants_it() {
        let holder = Frame::python("compress", "log.py", 5);
        let sites = |function| {
            let stack = [native("libc.so.6", function, None), Frame::python("step", "train.py", 20)];
            fold(ThreadState::Sleeping, &Vec::from_iter(&stack), &[&holder]).sites()
        };
        assert_eq!(sites("pthread_cond_timedwait"), ["compress (log.py:5)", "step (train.py:20)"]);
        assert_eq!(sites("sem_wait"), ["step (train.py:20)"]);
    }
}
