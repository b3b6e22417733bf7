//! Reduces one `torch.profiler` trace to its rank's calls, steps and work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use super::calls::Details;
use super::cpu_threads::{Context, CpuThreads, short_callee};
use super::events::{Category, DistributedInfo, Event, Events};
use super::intervals::{Intervals, Span};
use super::{Call, Group, Place, RankTrace, Step};
use crate::frames::short_name;
use crate::import::ImportError;
use crate::model::{MAX_RANKS, Work};
use crate::text::printable;

/// Of one step's work. The rest is small.
const MAX_PLACES: usize = 48;

pub fn read(input: impl Read) -> Result<RankTrace, ImportError> {
    let mut all = Events::read(input)?;
    if all.kept.is_empty() {
        return Err(ImportError::OtherTrace);
    }
    if all.info.rank.max(all.info.world_size) >= Some(MAX_RANKS) {
        return Err(ImportError::TooManyRanks);
    }
    let began = drop_earlier_kernels(&mut all);
    all.kept.sort_unstable_by_key(|event| (event.thread, event.span.0, Reverse(event.span.1), event.category));
    let of = |category| all.kept.iter().filter(move |event| event.category == category);
    let is_on_gpu = of(Category::Kernel).next().is_some();
    let wanted: HashSet<u32> =
        of(Category::Kernel).filter(|kernel| kernel.details.is_some()).map(|kernel| kernel.correlation).collect();
    let main_thread = main_thread(&all);
    let threads = CpuThreads::of(&all, main_thread, &wanted);
    let mut trace = RankTrace {
        rank: all.info.rank,
        job_ranks: all.info.world_size,
        host: all.host.clone(),
        has_work: true,
        began: all.origin.unwrap_or_default(),
        groups: listed_groups(&all.info),
        steps: steps(&all),
        untimed: all.untimed,
        ..RankTrace::default()
    };
    add_calls(&mut trace, &all, &threads);
    let ends = trace.steps.iter().map(|step| step.span).chain(of(Category::Kernel).map(|kernel| kernel.span));
    let end = ends.chain(trace.calls.iter().map(|call| call.span)).map(|(_, end)| end).max().unwrap_or(0);
    trace.span = (trace.steps[0].span.0.max(began).min(end), end);
    follow_the_gpu(&mut trace);
    // Gloo's own threads run operators too.
    let of_gloo: HashSet<u32> =
        all.kept.iter().filter(|event| is_gloo_call(&all, event)).map(|event| event.thread).collect();
    let computes = |event: &&Event| match event.category {
        Category::Kernel => event.details.is_none(),
        _ if is_on_gpu || (of_gloo.contains(&event.thread) && Some(event.thread) != main_thread) => false,
        _ => {
            ["aten::", "enumerate(DataLoader)", "Optimizer."].iter().any(|start| all.name_of(event).starts_with(start))
        }
    };
    let compute = Intervals::union(all.kept.iter().filter(computes).map(|event| event.span));
    trace.exposed = Intervals::union(trace.calls.iter().map(|call| call.span)).without(&compute);
    add_work(&mut trace, &all, &threads, is_on_gpu.then_some(&compute));
    Ok(trace)
}

fn is_gloo_call(all: &Events, event: &Event) -> bool {
    event.details.is_some() && all.name_of(event).starts_with("gloo:")
}

/// The GPU is still running what was launched before the profiler began. Returns when that is over.
fn drop_earlier_kernels(all: &mut Events) -> i64 {
    let of = |category| all.kept.iter().filter(move |event| event.category == category);
    let Some(first) = of(Category::Launch).map(|launch| launch.correlation).filter(|&id| id > 0).min() else {
        return i64::MIN;
    };
    let is_earlier = |event: &Event| event.category == Category::Kernel && (1..first).contains(&event.correlation);
    let over = all.kept.iter().filter(|event| is_earlier(event)).map(|event| event.span.1).max();
    let own = of(Category::Kernel).filter(|event| !is_earlier(event)).map(|event| event.span.0).min();
    all.kept.retain(|event| !is_earlier(event));
    over.min(own).unwrap_or(i64::MIN)
}

/// The one that takes the steps, or else the one that has most events.
fn main_thread(all: &Events) -> Option<u32> {
    let is_a_step = |event: &&Event| {
        event.category != Category::Kernel && all.name_of(event).contains("Step#")
            || all.name_of(event).contains("step#")
    };
    let on_cpu = |events: &&[Event]| events.iter().filter(|event| event.category != Category::Kernel).count();
    let busiest = || all.kept.chunk_by(|a, b| a.thread == b.thread).max_by_key(on_cpu)?.first();
    all.kept.iter().find(is_a_step).or_else(busiest).map(|event| event.thread)
}

fn listed_groups(info: &DistributedInfo) -> Vec<Group> {
    let group = |config: &serde_json::Value| {
        Some(Group {
            name: printable(config["pg_name"].as_str()?),
            description: config["pg_desc"].as_str().map(printable),
            size: config["pg_size"].as_u64().map(|size| size as usize).filter(|size| (1..=MAX_RANKS).contains(size)),
            members: serde_json::from_value(config["ranks"].clone()).unwrap_or_default(),
            own_place: None,
        })
    };
    info.pg_config.as_array().into_iter().flatten().filter_map(group).collect()
}

/// As the CPU takes them, and never empty. Without the profiler's marks, each ends with a step of the optimiser.
fn steps(all: &Events) -> Vec<Step> {
    let named = |start: &'static str| all.kept.iter().filter(move |event| all.name_of(event).starts_with(start));
    let marked = |event: &Event| {
        let number = all.name_of(event).rsplit('#').next()?.parse().ok();
        Some(Step { number, is_marked: true, span: event.span, ..Step::default() })
    };
    let mut steps: Vec<Step> = named("ProfilerStep#").filter_map(marked).collect();
    steps.sort_by_key(|step| step.span);
    if steps.is_empty() {
        // A Python function that was open before the profiler began has a start that says nothing.
        let spans = || all.kept.iter().filter(|event| event.category != Category::Python).map(|event| event.span);
        let whole: Span =
            (spans().map(|span| span.0).min().unwrap_or(0), spans().map(|span| span.1).max().unwrap_or(0));
        let optimising = Intervals::union(named("Optimizer.step#").map(|event| event.span));
        let mut edges: Vec<i64> = [whole.0].into_iter().chain(optimising.within(whole).map(|(_, end)| end)).collect();
        edges.truncate(edges.len().max(2) - 1);
        edges.push(whole.1);
        let step =
            |(index, edges): (u64, &[i64])| Step { number: Some(index), span: (edges[0], edges[1]), ..Step::default() };
        steps.extend((0..).zip(edges.windows(2)).map(step));
        steps[0].number = steps[0].number.filter(|_| edges.len() > 2);
    }
    steps
}

fn add_calls(trace: &mut RankTrace, all: &Events, threads: &CpuThreads) {
    let is_on_amd =
        all.is_on_amd || all.names.iter().any(|name| name.starts_with("hipLaunch") || name.starts_with("hipExt"));
    let only_group = (trace.groups.len() == 1).then_some(0);
    let mut functions: HashSet<Arc<str>> = HashSet::new();
    for event in all.kept.iter().filter(|event| event.details.is_some()) {
        let (is_kernel, own) = (event.category == Category::Kernel, all.details_of(event));
        if !is_kernel && !is_gloo_call(all, event) {
            continue;
        }
        let launch = threads.launches.get(&event.correlation).filter(|_| is_kernel);
        let around = launch.into_iter().flat_map(|launch| launch.details).map(|index| all.details.get(index? as usize));
        let details = around.fold(Details::default().or(own), Details::or);
        let call = details.into_call(
            if is_kernel { "nccl" } else { "gloo" },
            all.name_of(event),
            &mut trace.groups,
            only_group,
        );
        let made = launch.map_or(event.span.0, |launch| launch.at);
        // Gradients are reduced from another thread, while the main one is in `backward`.
        let on_main_thread = || threads.site(threads.during((made, made + 1)).next()?.0);
        let function = functions.get(&call.function).cloned().unwrap_or_else(|| call.function.clone());
        functions.insert(function.clone());
        trace.calls.push(Call {
            function,
            span: event.span,
            step: trace.steps.partition_point(|step| step.span.0 <= made).saturating_sub(1),
            site: launch.and_then(|launch| threads.site(launch.context)).or_else(on_main_thread),
            ..call
        });
    }
    trace.calls.sort_by_key(|call| call.span);
    let has_nccl = functions.iter().any(|name| name.starts_with("nccl")) || all.info.backend.as_deref() == Some("nccl");
    trace.backend = if !has_nccl {
        "gloo"
    } else if is_on_amd {
        "rccl"
    } else {
        "nccl"
    }
    .into();
}

/// The GPU runs behind the CPU, so a step lasts until its last call has ended. The steps then cover the trace without a gap.
fn follow_the_gpu(trace: &mut RankTrace) {
    for call in &trace.calls {
        trace.steps[call.step].span.1 = trace.steps[call.step].span.1.max(call.span.1);
    }
    let mut edge = trace.span.0;
    for step in &mut trace.steps {
        step.span = (edge, step.span.1.clamp(edge, trace.span.1));
        edge = step.span.1;
    }
    trace.steps.last_mut().into_iter().for_each(|last| last.span.1 = trace.span.1);
}

/// `kernels` are the times at which a GPU computes, if there is one.
fn add_work(trace: &mut RankTrace, all: &Events, threads: &CpuThreads, kernels: Option<&Intervals>) {
    let mut by_step: Vec<(HashMap<Context, i64>, HashMap<u32, i64>)> = vec![Default::default(); trace.steps.len()];
    for kernel in all.kept.iter().filter(|event| event.category == Category::Kernel && event.details.is_none()) {
        let step = trace.steps.partition_point(|step| step.span.0 <= kernel.span.0).saturating_sub(1);
        *by_step[step].1.entry(kernel.name).or_default() += kernel.span.1 - kernel.span.0;
    }
    let (no_kernels, name) = (Intervals::default(), |index: u32| &all.names[index as usize]);
    let place_of = |context: Context| {
        let operator = context.outermost_operator.map(|operator| name(operator).clone());
        let unnamed = if context.is_in_loader { Some("DataLoader".into()) } else { operator };
        Place {
            work: if context.is_in_loader {
                Work::DataLoader
            } else if kernels.is_some() {
                Work::IdleGpu
            } else {
                Work::Cpu
            },
            site: threads.site(context).or(unnamed).unwrap_or_else(|| "Python code between operators".into()),
            callee: context.callee.map(|callee| short_callee(name(callee)).into()),
        }
    };
    for (step, (mut on_cpu, on_gpu)) in trace.steps.iter_mut().zip(by_step) {
        let idle = trace.exposed.gaps(step.span).flat_map(|span| kernels.unwrap_or(&no_kernels).gaps(span));
        idle.flat_map(|span| threads.during(span))
            .for_each(|(context, time)| *on_cpu.entry(context).or_default() += time);
        let of_kernel =
            |(kernel, time)| (Place { work: Work::Kernel, site: short_name(name(kernel)).into(), callee: None }, time);
        let mut places: BTreeMap<Place, i64> = BTreeMap::new();
        for (place, time) in
            on_cpu.into_iter().map(|(context, time)| (place_of(context), time)).chain(on_gpu.into_iter().map(of_kernel))
        {
            *places.entry(place).or_default() += time;
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|&(_, time)| Reverse(time));
        step.work = places.into_iter().take(MAX_PLACES).collect();
    }
}
