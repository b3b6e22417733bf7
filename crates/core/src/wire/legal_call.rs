//! Calls that the MPI standard allows and benchmarks never make. Some of a library's algorithms get them wrong.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::collective::Collective;
use crate::units::Bytes;

/// One call, on unsigned 32-bit integers unless its reduction says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LegalCall {
    pub collective: Collective,
    /// The size of its communicators.
    pub ranks: usize,
    /// The integers in one rank's block.
    pub count: usize,
    pub form: CallForm,
}

/// What is unusual about a call, apart from its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CallForm {
    Plain,
    LastRankIsRoot,
    InPlace,
    /// The send count, which MPI must ignore, differs between ranks.
    InPlaceWithJunkCount,
    /// The send type, which MPI must ignore, is a zero.
    InPlaceWithJunkType,
    /// `MPI_MAXLOC` on `MPI_DOUBLE_INT`, a predefined type with padding.
    MaxLoc,
    Sends(Shape),
    Receives(Shape),
    OnOddRanks(Shape),
    Everywhere(Shape),
    InPlaceEverywhere(Shape),
    NotCommutative,
    NotCommutativeInPlace,
}

/// A derived type that holds the same integers as a plain array does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shape {
    Triples,
    /// One element holds the whole block.
    Whole,
    /// The same, with a gap after each integer.
    Vector,
    /// Each integer is an element with a gap after it.
    Resized,
}

impl CallForm {
    /// Those that keep the promise of `--assume-predefined` come first. Of the others, those that tend to hang come last.
    pub fn all_of(collective: Collective) -> Vec<Self> {
        use Shape::{Resized, Triples, Vector, Whole};
        let types = [
            Self::Receives(Triples),
            Self::Sends(Triples),
            Self::OnOddRanks(Triples),
            Self::Everywhere(Resized),
            Self::Sends(Vector),
            Self::Receives(Vector),
            Self::OnOddRanks(Vector),
            Self::Everywhere(Whole),
            Self::Receives(Whole),
        ];
        let in_place = [Self::Plain, Self::InPlace, Self::InPlaceWithJunkType, Self::InPlaceWithJunkCount];
        let reductions = [
            Self::Plain,
            Self::InPlace,
            Self::MaxLoc,
            Self::NotCommutative,
            Self::NotCommutativeInPlace,
            Self::Everywhere(Resized),
            Self::InPlaceEverywhere(Resized),
            Self::Everywhere(Triples),
            Self::Everywhere(Vector),
        ];
        match collective {
            Collective::Broadcast => [&[Self::Plain, Self::LastRankIsRoot][..], &types].concat(),
            Collective::AllGather | Collective::AllToAll => {
                [&in_place[..], &types, &[Self::InPlaceEverywhere(Resized)]].concat()
            }
            Collective::Reduce => [&[Self::LastRankIsRoot][..], &reductions].concat(),
            Collective::AllReduce | Collective::ReduceScatter => reductions.into(),
            _ => Vec::new(),
        }
    }

    /// Whether it has only predefined types and reductions, the same on all ranks.
    pub fn is_predefined(self) -> bool {
        self <= Self::MaxLoc
    }

    pub fn shape(self) -> Option<Shape> {
        match self {
            Self::Sends(shape)
            | Self::Receives(shape)
            | Self::OnOddRanks(shape)
            | Self::Everywhere(shape)
            | Self::InPlaceEverywhere(shape) => Some(shape),
            _ => None,
        }
    }

    pub fn is_in_place(self) -> bool {
        (Self::InPlace..=Self::InPlaceWithJunkType).contains(&self)
            || matches!(self, Self::InPlaceEverywhere(_) | Self::NotCommutativeInPlace)
    }
}

impl LegalCall {
    /// Whether its count can be given in its types.
    pub fn is_possible(&self) -> bool {
        self.form.shape() != Some(Shape::Triples) || self.count.is_multiple_of(3)
    }

    pub fn bytes(&self) -> Bytes {
        Bytes(4 * self.count as u64 * self.collective.blocks(self.ranks))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Triples => "a type of three elements",
            Self::Whole => "one contiguous type",
            Self::Vector => "a vector type",
            Self::Resized => "a resized type",
        })
    }
}

impl fmt::Display for LegalCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} on {} ranks", self.collective, self.bytes(), self.ranks)?;
        match self.form {
            CallForm::Plain => Ok(()),
            CallForm::LastRankIsRoot => write!(f, " with the last as root"),
            CallForm::InPlace => write!(f, " in place"),
            CallForm::InPlaceWithJunkCount => write!(f, " in place, with junk in the ignored send count"),
            CallForm::InPlaceWithJunkType => write!(f, " in place, with junk in the ignored send type"),
            CallForm::MaxLoc => write!(f, " with MPI_MAXLOC"),
            CallForm::Sends(shape) => write!(f, " that sends {shape} and receives plain elements"),
            CallForm::Receives(shape) => write!(f, " that sends plain elements and receives {shape}"),
            CallForm::OnOddRanks(shape) => write!(f, " with {shape} on the odd ranks only"),
            CallForm::Everywhere(shape) => write!(f, " with {shape}"),
            CallForm::InPlaceEverywhere(shape) => write!(f, " in place, with {shape}"),
            CallForm::NotCommutative => write!(f, " with a reduction that is not commutative"),
            CallForm::NotCommutativeInPlace => write!(f, " in place, with a reduction that is not commutative"),
        }
    }
}
