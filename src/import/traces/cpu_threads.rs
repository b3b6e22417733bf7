//! What a trace's CPU threads were in: around each launch of a kernel, and on the main thread all the time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::events::{Category, Event, Events};
use super::intervals::Span;
use crate::frames::Frame;

/// Where a thread is. The numbers are indices into the trace's names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// The innermost Python function of the program's own, and what that has called.
    pub function: Option<u32>,
    pub callee: Option<u32>,
    pub outermost_operator: Option<u32>,
    pub is_in_loader: bool,
}

/// The events around a launch that describe its call.
#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub at: i64,
    pub context: Context,
    /// Indices into the trace's details: of `record_param_comms`, and of the annotation such as `nccl:all_reduce`.
    pub details: [Option<u32>; 2],
}

/// All threads of one trace.
pub struct CpuThreads {
    /// By correlation.
    pub launches: HashMap<u32, Launch>,
    /// The main thread's context from each of these times on.
    changes: Vec<(i64, Context)>,
    /// Indexed like the names: `function (file:line)` for the program's own Python functions.
    sites: Vec<Option<Arc<str>>>,
}

/// The events that a thread is in, each with its end. An annotation begins and ends within Python's calls, so the two do not nest.
#[derive(Default)]
struct Open {
    functions: Vec<(i64, Launch)>,
    operators: Vec<(i64, Launch)>,
}

impl Open {
    fn innermost(&self) -> Launch {
        let [function, mut operator] =
            [&self.functions, &self.operators].map(|stack| stack.last().map(|&(_, inner)| inner).unwrap_or_default());
        (operator.context.function, operator.context.callee) = (function.context.function, function.context.callee);
        operator
    }

    /// Returns its end.
    fn close_one_until(&mut self, time: i64) -> Option<i64> {
        let stacks = [&mut self.functions, &mut self.operators].into_iter().filter(|stack| !stack.is_empty());
        Some(stacks.min_by_key(|stack| stack.last().map(|&(end, _)| end))?.pop_if(|(end, _)| *end <= time)?.0)
    }
}

/// From `model.py(15): forward`.
fn python_frame(name: &str) -> Option<Frame> {
    let (place, function) = name.split_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    // The profiler cuts off the folders of Python's search path, which leaves its own modules bare.
    let is_standard = [
        "threading.py",
        "queue.py",
        "contextlib.py",
        "functools.py",
        "selectors.py",
        "runpy.py",
        "typing.py",
        "enum.py",
        "copy.py",
        "random.py",
    ]
    .contains(&file)
        || ["multiprocessing/", "logging/", "collections/", "concurrent/"]
            .iter()
            .any(|package| file.starts_with(package));
    let frame = Frame::python(function, file, line.parse().ok()?);
    Some(Frame { is_library: frame.is_library || is_standard, ..frame })
}

impl CpuThreads {
    /// The events must be in the order of their threads and starts, the outer ones first. `wanted` are correlations.
    pub fn of(all: &Events, main_thread: Option<u32>, wanted: &HashSet<u32>) -> Self {
        let own = |name: &Arc<str>| {
            python_frame(name).filter(|frame| !frame.is_library).map(|frame| frame.to_string().into())
        };
        let is_loader: Vec<bool> = all.names.iter().map(|name| name.starts_with("enumerate(DataLoader)")).collect();
        let mut threads =
            Self { launches: HashMap::new(), changes: Vec::new(), sites: all.names.iter().map(own).collect() };
        for events in all.kept.chunk_by(|a, b| a.thread == b.thread) {
            let (is_main, mut open) = (main_thread == Some(events[0].thread), Open::default());
            for event in events.iter().filter(|event| event.category != Category::Kernel).map(Some).chain([None]) {
                while let Some(end) = open.close_one_until(event.map_or(i64::MAX, |event| event.span.0)) {
                    threads.note(is_main, end, open.innermost().context);
                }
                // A step says nothing of where the time goes.
                let Some(event) = event.filter(|event| !all.name_of(event).starts_with("ProfilerStep#")) else {
                    continue;
                };
                let stack = if event.category == Category::Python { &mut open.functions } else { &mut open.operators };
                let (outer_end, mut inner) = stack.last().copied().unwrap_or((i64::MAX, Launch::default()));
                inner.context.is_in_loader |= is_loader[event.name as usize];
                threads.enter(&mut inner, event, all.name_of(event));
                stack.push((event.span.1.min(outer_end), inner));
                if event.category == Category::Launch && wanted.contains(&event.correlation) {
                    threads.launches.insert(event.correlation, Launch { at: event.span.0, ..open.innermost() });
                }
                threads.note(is_main, event.span.0, open.innermost().context);
            }
        }
        threads
    }

    fn enter(&self, inner: &mut Launch, event: &Event, name: &str) {
        let context = &mut inner.context;
        match event.category {
            Category::Python if self.sites[event.name as usize].is_some() => {
                (context.function, context.callee) = (Some(event.name), None)
            }
            Category::Python => _ = context.callee.get_or_insert(event.name),
            Category::Operator | Category::Annotation => {
                context.outermost_operator.get_or_insert(event.name);
            }
            _ => {}
        }
        if event.details.is_some() {
            inner.details[usize::from(name != "record_param_comms")] = event.details;
        }
    }

    fn note(&mut self, is_main: bool, time: i64, mut context: Context) {
        if context.function.is_some() {
            context.outermost_operator = None;
        } else {
            context.callee = None;
        }
        if is_main && self.changes.last().is_none_or(|&(_, last)| last != context) {
            self.changes.push((time.max(self.changes.last().map_or(time, |&(last, _)| last)), context));
        }
    }

    pub fn site(&self, context: Context) -> Option<Arc<str>> {
        self.sites[context.function? as usize].clone()
    }

    /// The main thread's contexts during the span, each with its time.
    pub fn during(&self, (from, to): Span) -> impl Iterator<Item = (Context, i64)> {
        let next = self.changes.partition_point(|&(time, _)| time <= from);
        let first = next.checked_sub(1).map(|index| self.changes[index].1).unwrap_or_default();
        let later = self.changes[next..].iter().copied().take_while(move |&(time, _)| time < to).chain([(to, first)]);
        later.scan((from, first), |open, change| {
            let (since, context) = std::mem::replace(open, change);
            Some((context, change.0 - since))
        })
    }
}

/// `sleep` for `<built-in function sleep>`, and `backward` for `torch/_tensor.py(566): backward`.
pub fn short_callee(name: &str) -> &str {
    let built_in = name.strip_prefix("<built-in ").and_then(|rest| rest.split([' ', '>']).nth(1));
    built_in.unwrap_or_else(|| name.rsplit(": ").next().unwrap_or(name))
}
