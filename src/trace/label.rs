//! The names of the records that a communicator writes for its collectives, such as `gxcl input call=3 op=sum`.

use crate::types::Operator;
use std::fmt;

/// Which argument of a collective a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The record holds the rank's factor in a pre-multiplied sum.
    Scalar,
    Input,
    Output,
}

impl Side {
    const ALL: [Self; 3] = [Self::Scalar, Self::Input, Self::Output];

    fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Input => "input",
            Self::Output => "output",
        }
    }
}

/// What the name of a collective's record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The call's number among the collectives that the communicator has recorded.
    pub call: u64,
    pub side: Side,
    pub operator: Option<Operator>,
    pub root: Option<usize>,
    /// If the buffer has a block for each rank, the record holds the block for or from this rank.
    pub peer: Option<usize>,
    /// If the call moves a payload of several parts, the record holds this one.
    pub part: Option<usize>,
    /// A block that is too long for one record is split into pieces, which are numbered from 0.
    pub piece: usize,
}

impl Label {
    /// A rank's first record has this operation, and a name with the fields `id`, `rank` and `ranks`.
    pub const OPENING: &str = "Communicator";

    /// Returns the value of the last word of the form `key=value` in a record's name.
    pub fn field<'a>(name: &'a str, key: &str) -> Option<&'a str> {
        name.rsplit(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Returns `None` if the name is not that of a collective's record.
    pub fn parse(name: &str) -> Option<Self> {
        let (side_name, fields) = name.strip_prefix("gxcl ")?.split_once(' ')?;
        let operator_name = Self::field(fields, "op");
        let number = |key| Self::field(fields, key)?.parse::<usize>().ok();
        Some(Self {
            call: number("call")? as u64,
            side: Side::ALL.into_iter().find(|side| side.name() == side_name)?,
            operator: Operator::every().find(|operator| Some(operator.name()) == operator_name),
            root: number("root"),
            peer: number("peer"),
            part: number("part"),
            piece: number("piece").unwrap_or(0),
        })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gxcl {} call={}", self.side.name(), self.call)?;
        if let Some(operator) = self.operator {
            write!(f, " op={operator}")?;
        }
        for (key, value) in [("root", self.root), ("peer", self.peer), ("part", self.part)] {
            if let Some(value) = value {
                write!(f, " {key}={value}")?;
            }
        }
        if self.piece > 0 {
            write!(f, " piece={}", self.piece)?;
        }
        Ok(())
    }
}
