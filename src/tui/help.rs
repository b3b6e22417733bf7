//! What the screen that is showing means, and its keys.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget};

use super::keys::Binding;
use super::state::{Subject, Tab};
use super::theme::{ACCENT, STRONG};
use super::widgets::popup;

type Terms = &'static [(&'static str, &'static str)];

const OF_BENCHMARKS: Terms = &[
    (
        "busbw",
        "algbw times a factor for the traffic that the collective needs among n ranks: 2(n-1)/n for all-reduce; (n-1)/n for all-gather, reduce-scatter, all-to-all, gather and scatter; otherwise 1. Compare it with a link's rate, at any rank count.",
    ),
    ("algbw", "Size over time. The size is the total buffer, as in nccl-tests; GB is 10^9 bytes."),
    (
        "time",
        "The median of the slowest rank's time. The whisker at the cursor and ± show its 95% interval over rounds.",
    ),
    ("isolated", "A barrier, then one timed call, as in OSU."),
    ("pipelined", "Calls back to back with one wait, as in nccl-tests."),
    (
        "late",
        "How long after the first rank a rank enters a call. A late rank has the shortest own time, because the others wait for it.",
    ),
];

const WAITING: (&str, &str) =
    ("waiting", "Time in a call before a rank that it needs has come. No faster algorithm would shorten it.");
const TRANSFER: (&str, &str) = ("transfer", "The rest of the time in calls: the network, and MPI's own work.");

const OF_DIAGNOSIS: Terms = &[
    (
        "efficiency",
        "Parallel efficiency is the mean rank's work over the run time. It is the product of the other three.",
    ),
    ("imbalance", "The most work that any rank has, less the mean. An even split would save it."),
    ("serialisation", "The busiest rank's own waiting: the ranks work in turn, or the busiest changes."),
    ("transfer", "What a network that took no time would save."),
    ("to gain", "The run time that removing this one cause would save."),
];
const OF_CALLS: Terms = &[
    ("site", "Where the program makes the call, past any wrappers. Build with -g to get files and lines."),
    ("mean", "The time of the mean rank among those that make these calls. Least and most are single ranks."),
    WAITING,
    ("size", "A collective's total buffer, a send's message, or a receive's buffer."),
    ("peers", "The lowest and the highest rank that it sent to or received from."),
];
const OF_RANKS: Terms = &[
    ("outside MPI", "The rank's own work, with its I/O and its sleep. The busiest rank has the most."),
    WAITING,
    TRANSFER,
    ("delays others", "The waiting that its work caused, summed over all ranks that waited, through any chain."),
    ("arrives last", "In this share of the sampled collectives. It may only have waited elsewhere."),
    ("functions", "From samples of its stack. Its peers' time is the mean of the other ranks in the same function."),
];
const OF_TIMELINE: Terms = &[
    ("compute", "Time outside calls. A rank that computes while the others wait is the one to look at."),
    WAITING,
    TRANSFER,
    ("window", "All tabs show only the part of the run that is shown here. Use it to leave the start-up out."),
];
const OF_TRAFFIC: Terms = &[
    ("matrix", "Each row sends to each column. Ranks are in host order, and the scale is logarithmic."),
    ("messages", "The program's own sends. What collectives send within the library is not in it."),
];

fn about(tab: Tab, opened: Option<&Subject>) -> (&'static str, Terms) {
    match (tab, opened) {
        (_, Some(Subject::Site(_))) => ("One call site, by rank, by caller and by size.", OF_CALLS),
        (_, Some(Subject::Rank(_))) => ("One rank, by call and by function.", OF_RANKS),
        (Tab::Diagnosis, _) => ("Why the job takes as long as it does, and what to change.", OF_DIAGNOSIS),
        (Tab::Calls, _) => ("The job's calls, the most time first.", OF_CALLS),
        (Tab::JobRanks, _) => ("Where each rank's time goes.", OF_RANKS),
        (Tab::Timeline, _) => ("Ranks against time.", OF_TIMELINE),
        (Tab::Traffic, _) => ("Who sends how much to whom.", OF_TRAFFIC),
        (Tab::Stacks, _) => {
            ("Where each rank's main thread is. Alike ranks are merged, and libraries' frames are folded.", &[])
        }
        (Tab::Steps, _) => {
            ("Only communication that compute did not hide costs time. Enter opens the late rank.", &[WAITING])
        }
        (Tab::Findings, _) => ("All that looks wrong, with the evidence and what to try.", &[]),
        (Tab::Log, _) => ("What the job has printed, and what was skipped.", &[]),
        (Tab::Gpus, _) => ("Each GPU's use, clock, power and temperature.", &[]),
        (Tab::Hosts, _) => ("Each host's verdict, with its reasons.", &[]),
        (Tab::Topology, _) => ("The hosts, their devices and the links between them.", &[]),
        (Tab::Trend, _) => ("Each figure through the runs, and where it changed.", &[]),
        (Tab::JobCompare, _) => ("The ratio of the run times, and where the difference went.", &[WAITING, TRANSFER]),
        (Tab::Compare, _) => {
            ("The base against the candidate. A ratio below 1 is faster, and its interval is at 95%.", &[])
        }
        (Tab::Overview | Tab::Curves | Tab::Ranks, _) => ("Reading the numbers", OF_BENCHMARKS),
    }
}

/// Returns the scroll position, brought within the text.
pub fn draw(
    tab: Tab,
    opened: Option<&Subject>,
    bindings: impl Iterator<Item = &'static Binding>,
    scroll: usize,
    screen: Rect,
    buffer: &mut Buffer,
) -> usize {
    let width = screen.width.min(104);
    let entry = |term: &str, text: &str| -> Vec<Line> {
        let line = |(index, piece): (usize, std::borrow::Cow<str>)| {
            let term = Span::styled(format!("{:<15}", if index == 0 { term } else { "" }), ACCENT);
            Line::from(vec![term, Span::raw(piece.into_owned())])
        };
        textwrap::wrap(text, usize::from(width).saturating_sub(19)).into_iter().enumerate().map(line).collect()
    };
    let (heading, terms) = about(tab, opened);
    let mut lines = vec![Line::styled(heading, STRONG)];
    lines.extend(terms.iter().flat_map(|(term, text)| entry(term, text)));
    let (steering, looking): (Vec<&Binding>, _) = bindings.partition(|binding| binding.needs_job);
    for (heading, keys) in [("Steering a live job", steering), ("Looking around", looking)] {
        lines.extend([Line::default(), Line::styled(heading, STRONG)].into_iter().filter(|_| !keys.is_empty()));
        lines.extend(keys.iter().flat_map(|binding| entry(binding.label, binding.help)));
    }
    lines.extend(entry("mouse", "selects, scrolls and changes tabs; hold Shift to select text"));
    let area = popup(&format!("Help: {tab}"), "↑↓ scroll · Esc close", (width, lines.len() as u16 + 2), screen, buffer);
    let scroll = scroll.min(lines.len().saturating_sub(area.height.into()));
    Paragraph::new(lines).scroll((scroll as u16, 0)).render(area, buffer);
    scroll
}
