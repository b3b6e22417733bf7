//! Messages between the ranks and whoever started them, carried as lines of the job's own output.
//!
//! A message is cut into frames of one short line each. Every frame names its sender, and has a number and a
//! checksum. So several senders can share a stream, and a reader knows when it has missed something.

mod decoder;
mod frame;
mod legal_call;
mod messages;
mod scanner;
mod word;

pub use decoder::{Decoder, Heard};
pub use frame::{Channel, Encoder, Sender};
pub use legal_call::{CallForm, LegalCall, Shape};
pub use messages::{Death, Diagnostic, Failure, Message, MpiDescription, Parameter, RankConfig, RankRequest};
pub use word::{from_word, to_word};
