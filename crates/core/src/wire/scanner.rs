//! Finds the frames in a stream's lines, and mends those that other output has cut in two.
//!
//! A launcher forwards each rank's stdout and stderr in blocks. Where the two are merged, a block of one can land in
//! the middle of a line of the other. The frame then arrives as a head with foreign text after it, and later as a
//! tail with foreign text before it. Its length and its checksum tell where the cut was.

use std::collections::VecDeque;

use super::frame::{END, Frame, LENGTH_DIGITS, START};

/// A head that has waited for this many newer ones, or that has fitted none of this many tails, has lost its own.
const HEADS_KEPT: usize = 16;
const MAX_TAILS_TRIED: usize = 6;
/// Frames can have their first bytes in common. A head that gave no more than these may still be another frame's.
const COMMON_START: usize = 20;
const LONGEST_TAG: usize = 100;

/// A part of a line.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Frame(Frame),
    Text(String),
}

/// The state of one stream.
#[derive(Default)]
pub struct Scanner {
    heads: VecDeque<Head>,
}

/// What followed a start mark, and was no whole frame.
struct Head {
    bytes: Vec<u8>,
    /// Whether it ran into an end mark, so that what follows its own part is another frame's tail.
    is_closed: bool,
    tails_tried: usize,
}

/// Such as `[1,0]<stdout>:`, `[0] ` or `0: `, which a launcher puts before each block that it forwards.
fn is_tag(text: &str) -> bool {
    text.len() <= LONGEST_TAG && text.trim_end().ends_with([':', ']'])
}

fn push_text(bytes: &[u8], pieces: &mut Vec<Piece>) {
    let text = String::from_utf8_lossy(bytes);
    if !text.is_empty() && !is_tag(&text) {
        pieces.push(Piece::Text(text.into()));
    }
}

fn push_frame(frame: Frame, pieces: &mut Vec<Piece>) {
    let piece = Piece::Frame(frame);
    if !pieces.contains(&piece) {
        pieces.push(piece);
    }
}

/// A frame made of a head's first bytes and a tail's last ones.
struct Splice {
    frame: Frame,
    from_head: usize,
    from_tail: usize,
}

fn splice(head: &[u8], tail: &[u8]) -> Option<Splice> {
    let digits = [head.first_chunk::<LENGTH_DIGITS>(), tail.last_chunk()];
    let lengths = digits.into_iter().flatten().filter_map(|digits| str::from_utf8(digits).ok()?.parse::<usize>().ok());
    for total in lengths.map(|length| length + 2 * LENGTH_DIGITS) {
        for from_head in total.saturating_sub(tail.len())..=total.min(head.len()) {
            let from_tail = total - from_head;
            let whole = [&head[..from_head], &tail[tail.len() - from_tail..]].concat();
            let has_both_lengths = whole.ends_with(&whole[..LENGTH_DIGITS]);
            if let Some(frame) = has_both_lengths.then(|| Frame::parse(&whole)).flatten() {
                return Some(Splice { frame, from_head, from_tail });
            }
        }
    }
    None
}

impl Scanner {
    pub fn scan(&mut self, line: &str) -> Vec<Piece> {
        let line = line.trim_end_matches(['\r', '\n']);
        let Some(first_mark) = line.find([START, END].map(char::from)) else { return vec![Piece::Text(line.into())] };
        let tag = &line[..first_mark];
        let untagged = is_tag(tag).then(|| line.replace(tag, ""));

        let mut pieces = Vec::new();
        let runs = untagged.as_deref().unwrap_or(line).as_bytes().split(|&byte| byte == START);
        for (run_index, run) in runs.enumerate() {
            for (index, segment) in run.split_inclusive(|&byte| byte == END).enumerate() {
                let is_opened = run_index > 0 && index == 0;
                match segment.strip_suffix(&[END]) {
                    Some(inner) => self.take_closed(inner, is_opened, &mut pieces),
                    None if is_opened => self.keep(segment, false),
                    None => push_text(segment, &mut pieces),
                }
            }
        }
        pieces
    }

    /// What lies before an end mark can hold a whole frame, the tail of an earlier one, and the head of a new one.
    fn take_closed(&mut self, inner: &[u8], is_opened: bool, pieces: &mut Vec<Piece>) {
        if is_opened && let Some(frame) = Frame::parse(inner) {
            return pieces.push(Piece::Frame(frame));
        }
        self.heads.retain_mut(|head| {
            head.tails_tried += 1;
            let Some(Splice { frame, from_head, from_tail }) = splice(&head.bytes, inner) else {
                return head.tails_tried < MAX_TAILS_TRIED;
            };
            if !head.is_closed {
                push_text(&head.bytes[from_head..], pieces);
            }
            if !is_opened {
                push_text(&inner[..inner.len() - from_tail], pieces);
            }
            push_frame(frame, pieces);
            from_head <= COMMON_START && head.tails_tried < MAX_TAILS_TRIED
        });
        // Text without a line end may have landed inside the frame, or the cut came right after its start mark.
        let head = if is_opened { inner } else { &[] };
        match splice(head, inner) {
            Some(Splice { frame, from_head, from_tail }) => {
                if is_opened {
                    push_text(inner.get(from_head..inner.len() - from_tail).unwrap_or_default(), pieces);
                }
                push_frame(frame, pieces);
                if is_opened && from_head <= COMMON_START {
                    self.keep(inner, true);
                }
            }
            None if is_opened => self.keep(inner, true),
            None => {}
        }
    }

    fn keep(&mut self, bytes: &[u8], is_closed: bool) {
        if self.heads.len() == HEADS_KEPT {
            self.heads.pop_front();
        }
        self.heads.push_back(Head { bytes: bytes.into(), is_closed, tails_tried: 0 });
    }
}
