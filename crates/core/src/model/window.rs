//! A part of a watched job's run, such as all that follows its start-up.

use std::sync::Arc;

use super::{CallRow, Course, Delay, HotFunction, Profile, Watched, WatchedRank, Window};
use crate::units::Nanos;

fn scaled(time: Nanos, share: f64) -> Nanos {
    Nanos((time.0 as f64 * share).round() as u64)
}

/// The part in the window, and its share of the whole.
fn part(course: &Course, window: Window) -> (Course, f64) {
    let part = course.during(window.from_ns, window.to_ns);
    let share = part.total() as f64 / course.total().max(1) as f64;
    (part, share)
}

impl Profile {
    /// The curves, the traffic and the sites' details stay those of the whole run.
    pub fn during(&self, window: Window) -> Result<Self, String> {
        let whole = self.watched().ok_or("only a watched job has a time window")?;
        if whole.calls.iter().any(|row| row.calls_course.total() == 0) {
            return Err("it was saved by an earlier collscope, which did not keep when each call was made".into());
        }
        let run = whole.extent();
        if window.from_ns >= window.to_ns.min(run.to_ns) || window.to_ns <= run.from_ns {
            return Err(format!(
                "the window has no part of the job, whose ranks ran from {} to {}",
                run.from_ns, run.to_ns
            ));
        }
        let mut profile = self.clone();
        for watched in profile.launches.iter_mut().filter_map(|launch| launch.watched.as_mut()) {
            *watched = Arc::new(watched.during(window));
        }
        Ok(profile)
    }
}

impl Watched {
    fn during(&self, window: Window) -> Self {
        let run = self.extent();
        let window = Window { from_ns: window.from_ns.max(run.from_ns), to_ns: window.to_ns.min(run.to_ns) };
        let mut calls: Vec<CallRow> = self.calls.iter().filter_map(|row| row.during(window)).collect();
        calls.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
        let delays = self.delays.iter().map(|delay| Delay { time: part(&delay.time, window).0, ..delay.clone() });
        let mut delays: Vec<Delay> = delays.filter(|delay| delay.time.total() > 0).collect();
        delays.sort_by_key(|delay| std::cmp::Reverse(delay.time.total()));
        let ranks = self.ranks.iter().map(|rank| Some(rank.as_ref()?.during(window, self.step_ns))).collect();
        Self { calls, delays, ranks, window: Some(window), ..self.clone() }
    }
}

impl CallRow {
    fn during(&self, window: Window) -> Option<Self> {
        let ((time_course, of_time), (calls_course, of_calls)) =
            (part(&self.time_course, window), part(&self.calls_course, window));
        // One call can last through the whole window.
        let calls = ((self.calls as f64 * of_calls).round() as u64).max((of_time > 0.0).into());
        let of_one = of_time * self.calls as f64 / calls.max(1) as f64;
        (calls > 0).then(|| Self {
            calls,
            total_ns: scaled(self.total_ns, of_time),
            waiting_ns: self.waiting_ns.map(|time| scaled(time, of_time)),
            time_ns: self.time_ns.map(|time| scaled(time, of_one)),
            transfer_ns: self.transfer_ns.map(|time| scaled(time, of_one)),
            time_course,
            calls_course,
            ..self.clone()
        })
    }
}

impl WatchedRank {
    /// Its work, its waiting and its transfer in the window. Waiting that is not told apart counts as transfer.
    pub fn split_in(&self, window: Window, step: Nanos) -> [Nanos; 3] {
        let (own, time_in) = (self.extent(), |percentages| self.time_in(percentages, window, step));
        let (waiting, transfer) = match self.waiting_ns {
            Some(_) => (time_in(&self.waiting_percent), time_in(&self.transfer_percent)),
            None => (Nanos(0), time_in(&self.collectives_percent) + time_in(&self.point_to_point_percent)),
        };
        [
            Nanos(own.overlap(window).0.saturating_sub((waiting + transfer).0)),
            waiting + self.idle().overlap(window),
            transfer,
        ]
    }

    fn idle(&self) -> Window {
        let end = self.extent().to_ns;
        Window { from_ns: end, to_ns: Nanos(end.0.saturating_add(self.finalize_ns.0)) }
    }

    /// The time in the window that one of its histories stands for.
    fn time_in(&self, percentages: &[u8], window: Window, step: Nanos) -> Nanos {
        let own = self.extent();
        let (from, to) = (window.from_ns.max(own.from_ns).0, window.to_ns.min(own.to_ns).0);
        let skipped = ((from / step.0.max(1)) as usize).saturating_sub(self.first_step);
        let starts = (self.first_step.saturating_add(skipped) as u64..).map(|index| index.saturating_mul(step.0));
        let parts =
            starts.take_while(|&start| start < to).zip(percentages.iter().skip(skipped)).map(|(start, &percent)| {
                start.saturating_add(step.0).min(to).saturating_sub(start.max(from)) as f64 * f64::from(percent) / 100.0
            });
        Nanos(parts.sum::<f64>() as u64)
    }

    fn during(&self, window: Window, step: Nanos) -> Self {
        let (own, time_in) = (self.extent(), |percentages| self.time_in(percentages, window, step));
        let (span_ns, point_to_point_ns) = (own.overlap(window), time_in(&self.point_to_point_percent));
        let (of_span, of_messages) =
            (span_ns.ratio_to(self.span_ns), point_to_point_ns.ratio_to(self.point_to_point_ns));
        let hot = self.hot.iter().map(|function| HotFunction {
            time: part(&function.time, window).0,
            peers_ns: scaled(function.peers_ns, of_span),
            ..function.clone()
        });
        Self {
            start_ns: own.from_ns.max(window.from_ns),
            span_ns,
            collectives_ns: time_in(&self.collectives_percent),
            point_to_point_ns,
            polling_ns: scaled(self.polling_ns, of_messages),
            waiting_ns: self.waiting_ns.map(|_| time_in(&self.waiting_percent)),
            transfer_ns: self.transfer_ns.map(|_| time_in(&self.transfer_percent)),
            finalize_ns: self.idle().overlap(window),
            queued_ns: scaled(self.queued_ns, of_span),
            exposed_ns: self.exposed_ns.map(|time| match self.waiting_ns {
                Some(_) => time_in(&self.waiting_percent) + time_in(&self.transfer_percent),
                None => scaled(time, of_span),
            }),
            // These are known only for the whole run.
            waited_for_ns: self.waited_for_ns.map(|time| scaled(time, of_span)),
            hot: hot.filter(|function| function.time.total() > 0).collect(),
            ..self.clone()
        }
    }
}
