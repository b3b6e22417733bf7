//! Which of a call's messages it is stuck on. Both ends number them, so the peer's count says whether its end exists yet.

use collscope_watch::calls::Operation;
use collscope_watch::events::{Channel, Need, Ticket};

use super::process::{KnownCall, Process};
use super::snapshot::JobSnapshot;
use crate::hangs::Awaited;
use crate::units::Rank;

/// One send or receive that a call needs.
pub struct AwaitedMessage {
    pub awaited: Awaited,
    /// What follows the call's own words, such as `, for a message from rank 3 with tag 7`.
    pub words: String,
}

/// `status` says whether a rank waits, and whether it is at work.
pub fn most_telling(
    snapshot: &JobSnapshot,
    process: &Process,
    call: KnownCall,
    status: impl Fn(Rank) -> (bool, bool),
) -> Option<AwaitedMessage> {
    use Operation::{Testany, Testsome, Waitany, Waitsome};
    let is_one_enough = matches!(snapshot.operation(call), Waitany | Waitsome | Testany | Testsome);
    let judge = |need: Need| {
        let channel = Channel::unpack(need.ticket.channel);
        let is_send = matches!(channel, Some(Channel::Send { .. }));
        let Some((peer, other_end)) = channel.and_then(|channel| channel.other_end(process.rank as u32)) else {
            return need.is_wildcard.then_some(((true, true, 1), need, None, false));
        };
        let counts = snapshot.ranks.get(peer as usize).copied().flatten().and_then(|peer| peer.pending.counts.as_ref());
        let count = counts.map(|counts| counts.get(&other_end.pack()).copied().unwrap_or(0));
        let is_matched = !need.is_wildcard
            && count.is_some_and(|number| Ticket { number, ..need.ticket }.is_at_least(need.ticket.number));
        // With all messages due, a stuck peer explains most. Where one is enough, a peer at work may yet end the wait.
        let weight = match status(peer as usize) {
            (true, _) => 1,
            (false, is_working) => {
                if is_working == is_one_enough {
                    2
                } else {
                    0
                }
            }
        };
        // A small send has mostly been buffered.
        Some(((!is_matched, !is_send || need.needs_receiver, weight), need, Some(peer as Rank), is_send))
    };
    let all = process.pending.needs.iter().map(|&words| Need::unpack(words)).filter_map(judge);
    let ((is_unmatched, ..), need, peer, is_send) = all.rev().max_by_key(|&(merit, ..)| merit)?;
    let awaited = match peer {
        Some(peer) if !is_unmatched && status(peer).0 => Awaited::Delivery,
        Some(peer) => Awaited::Peer(peer),
        None => Awaited::AnyPeer,
    };
    let tag = if need.detail < 0 { "any tag".into() } else { format!("tag {}", need.detail) };
    let words = match peer {
        Some(_) if snapshot.peer(call) == peer && process.pending.needs.len() == 1 => format!(", with {tag}"),
        Some(peer) if is_send => format!(", for rank {peer} to receive a message with {tag}"),
        Some(peer) => format!(", for a message from rank {peer} with {tag}"),
        None => format!(", for a message from any rank with {tag}"),
    };
    Some(AwaitedMessage { awaited, words })
}
