//! A generated job under `watch`: each rank's calls go through the real library's tables, a real file for each host, and
//! the profile writer's reading and checkpoint. Only the time is made up.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use collscope::internals::folder::{HostFile, JobFile};
use collscope::internals::interval::Look;
use collscope::internals::reader::Reader;
use collscope::internals::state::{self, Hello, HostState, Report, Starter, State};
use collscope::internals::{Analysis, Picture, Source};
use collscope_core::model::{Origin, Profile, Traffic};
use collscope_core::store;
use collscope_core::units::{Bytes, Nanos};
use collscope_watch::calls::{Form, Operation, RowKey, Size};
use collscope_watch::segment::Segment;
use collscope_watch::writer::{Sequence, Writer};

const RANKS_A_HOST: usize = 8;
const PERIODS: u64 = 24;
/// In each period, spread over 200 kinds of call.
const CALLS: u64 = 1000;
const VIEWS: [(&str, &str); 7] = [
    ("diagnosis", "1"),
    ("calls", "2"),
    ("a call", "2\n"),
    ("ranks", "3"),
    ("a rank", "3\n"),
    ("timeline", "4"),
    ("traffic", "5"),
];

struct Host {
    file: HostFile,
    state: HostState,
    ranks: Vec<(Writer, Sequence, Reader)>,
}

pub fn measure(ranks: usize) {
    let (folder, members) = (tempfile::tempdir().expect("there is a folder"), (0..ranks as i32).collect::<Vec<_>>());
    let blank_profile = store::to_json(&Profile::new(Origin::Watch, "generated: no measurement".into()));
    let job = JobFile { profile_name: "p.json".into(), blank_profile, started: Nanos(1), hang_timeout: Duration::MAX };
    let mut hosts: Vec<Host> =
        members.chunks(RANKS_A_HOST).map(|own| Host::new(folder.path(), own, &members)).collect();
    let mut picture = Picture::of(job, vec![folder.path().into()]).expect("the folder opens");
    let (mut period, mut slowest, mut sizes, mut calls) = (state::period(hosts.len()), Duration::ZERO, Vec::new(), 0);
    let mut now = Nanos(1);
    for round in 1..=PERIODS {
        now += period.into();
        let look = Look { now, state: State::Busy, ranks, period };
        let before = file_calls();
        let bytes: usize = hosts.iter_mut().map(|host| host.work_and_write(look)).sum();
        let began = Instant::now();
        picture.read_late();
        picture.update(now, None);
        calls = file_calls() - before;
        let checkpoint = store::parse(&store::to_json(&picture.profile)).expect("it is a profile");
        std::hint::black_box(Analysis::of(vec![Source::saved(String::new(), checkpoint.into())]));
        slowest = slowest.max(began.elapsed());
        period = state::write_period(hosts.len(), bytes / hosts.len());
        if round % (PERIODS / 3) == 0 {
            sizes.push(format!("{} and {}", Bytes(bytes as u64), resident()));
        }
    }
    let watched = picture.profile.watched().expect("it is a watched job");
    let (late, counted) = (watched.busiest_first()[0], watched.calls.iter().map(|row| row.calls).sum::<u64>());
    assert!(late.0 == 7 && late.1.last_share() == Some(1.0), "the late rank is found");
    assert_eq!(counted, ranks as u64 * PERIODS * CALLS);
    let rate = hosts.len() as f64 / period.as_secs_f64()
        + (calls - hosts.len() as u64) as f64 / picture.period().as_secs_f64();
    println!(
        "watch, {ranks} ranks on {} hosts: {rate:.0} reads and writes a second; the view is at most {} old, of which {} is work",
        hosts.len(),
        Nanos::from(period + picture.period() + slowest),
        Nanos::from(slowest),
    );
    println!("  folder and memory after each third of {PERIODS} periods: {}", sizes.join("; "));
    frames(picture.profile, ranks);
}

/// Each rank also gets six peers, as in a three-dimensional halo exchange.
fn frames(mut profile: Profile, ranks: usize) {
    let pair = |(from, distance): (usize, usize)| Traffic {
        from_rank: from,
        to_rank: (from + distance) % ranks,
        messages: CALLS,
        bytes: Bytes(1 << 30),
    };
    let distances = [1, 4, 16, ranks - 16, ranks - 4, ranks - 1];
    let watched = profile.launches[0].watched.as_mut().map(Arc::make_mut).expect("it is a watched job");
    watched.traffic = (0..ranks).flat_map(|from| distances.map(|distance| (from, distance))).map(pair).collect();
    let analysis = Analysis::of(vec![Source::saved(String::new(), profile.into())]);
    let describe = |(name, keys)| format!("{name} {}", Nanos::from(super::frame(&analysis, keys).0));
    println!("  frames: {}", VIEWS.map(describe).join(", "));
}

/// This process's calls of `read` and `write` and their kin, as the kernel has counted them.
fn file_calls() -> u64 {
    let counts = std::fs::read_to_string("/proc/self/io").expect("Linux counts them");
    counts.lines().filter_map(|line| line.strip_prefix("sysc")?.split_once(": ")?.1.parse::<u64>().ok()).sum()
}

/// Of all the generated ranks and the profile writer together.
fn resident() -> Bytes {
    let pages =
        std::fs::read_to_string("/proc/self/statm").ok().and_then(|text| text.split(' ').nth(1)?.parse::<u64>().ok());
    Bytes(pages.expect("Linux counts them") * rustix::param::page_size() as u64)
}

impl Host {
    fn new(folder: &Path, own: &[i32], members: &[i32]) -> Self {
        let (name, mut state) = (format!("node{}", own[0] as usize / RANKS_A_HOST), HostState::default());
        let start = |(starter, &rank): (usize, &i32)| {
            let (segment, sequence) = (Segment::private(), Sequence::new(0));
            for (word, value) in
                [(&segment.rank, rank as usize), (&segment.ranks, members.len()), (&segment.started, 1)]
            {
                word.store(value as u64, std::sync::atomic::Ordering::Relaxed);
            }
            let writer = Writer::new(segment);
            writer.group(1, members.len(), members);
            sequence.restart(1);
            state
                .starters
                .push(Starter { hello: Hello { host_name: name.clone(), ..Hello::default() }, ..Starter::default() });
            state.processes.push(Report { starter, ..Report::default() });
            (writer, sequence, Reader::default())
        };
        let ranks = own.iter().enumerate().map(start).collect();
        Self { file: HostFile::in_local(folder, &name).expect("the file is made"), state, ranks }
    }

    /// Returns the file's length.
    fn work_and_write(&mut self, look: Look) -> usize {
        let period = Nanos::from(look.period);
        for ((writer, sequence, reader), report) in self.ranks.iter_mut().zip(&mut self.state.processes) {
            let is_late = writer.segment.rank.load(std::sync::atomic::Ordering::Relaxed) == 7;
            for number in 0..CALLS {
                let size = Size::Exact(1000 * (1 + number % 25));
                let key = RowKey {
                    group: 1,
                    dtype: (number / 25 % 8) as u8,
                    size,
                    ..RowKey::bare(Operation::Allreduce, Form::Blocking)
                };
                let (call, took) = (
                    writer.join(writer.call(key, None), key, sequence),
                    if is_late { 10_000 } else { period.0 / CALLS / 2 },
                );
                writer.count(&call);
                writer.add_time(&call, took, 1);
                writer.sample(&call, key, Some(took), 0);
            }
            reader.update(report, writer.segment, look);
        }
        (self.state.written, self.state.period) = (look.now, period);
        self.file.write(&self.state).expect("the disk has room")
    }
}
