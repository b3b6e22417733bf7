//! What a process that stands still knows of its messages.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use collscope_watch::calls::{Form, Operation, RowKey};
use collscope_watch::events::{Channel, Need};
use collscope_watch::segment::{Call, JOB, Pending, Segment, ThreadCell};

use crate::watch::state::PendingMessages;

/// Of all ranks together, and the least for one.
const MAX_COUNTS: (usize, usize) = (1 << 19, 128);

/// `open` is the call that it is in, with its thread's cell.
pub fn read(segment: &Segment, open: Option<(&ThreadCell, Call)>, ranks: usize) -> PendingMessages {
    let mut counts = HashMap::new();
    let peers = segment.peers.iter().map(|peer| (peer.key.load(Acquire), peer)).take_while(|&(key, _)| key != 0);
    for (key, of_peer) in peers.filter(|&(key, _)| (key >> 32) as u16 == JOB) {
        for (lane, (sends, receives)) in (0..).zip(of_peer.sends.iter().zip(&of_peer.receives)) {
            let peer = key as u32;
            let both = [(Channel::Send { peer, lane }, sends), (Channel::Receive { peer, lane }, receives)];
            counts.extend(
                both.map(|(channel, lane)| (channel.pack(), lane.count.load(Relaxed)))
                    .into_iter()
                    .filter(|&(_, count)| count > 0),
            );
        }
    }
    let needs = open.map(|(cell, call)| needs(segment, cell, call)).unwrap_or_default();
    let has_room = counts.len() <= (MAX_COUNTS.0 / ranks.max(1)).max(MAX_COUNTS.1);
    let needs = needs.into_iter().filter(|need| need.ticket.channel != 0 || need.is_wildcard);
    PendingMessages { needs: needs.map(Need::pack).collect(), counts: has_room.then_some(counts) }
}

fn needs(segment: &Segment, cell: &ThreadCell, call: Call) -> Vec<Need> {
    let row = segment.rows.get(usize::from(call.row));
    let key = row.and_then(|row| RowKey::unpack(row.key.each_ref().map(|word| word.load(Acquire))));
    match key.filter(|key| key.form == Form::Blocking).map(|key| key.operation) {
        Some(operation) if operation.takes_requests() => {
            let handles = cell.requests.iter().take(cell.request_count.load(Relaxed) as usize);
            handles.filter_map(|handle| segment.request(handle.load(Relaxed))).map(Pending::need).collect()
        }
        Some(Operation::Iprobe | Operation::Improbe) => vec![cell.messages[1].need()],
        Some(operation) if (Operation::Send..=Operation::Mprobe).contains(&operation) => {
            cell.messages.iter().map(Pending::need).collect()
        }
        _ => Vec::new(),
    }
}
