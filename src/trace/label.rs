//! The names of the records that a communicator writes for its collectives: words of the form `key=value`.

use crate::types::Operator;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// Of a pre-multiplied sum.
    Scalar,
    Input,
    Output,
}

const SIDES: [(Side, &str); 3] = [(Side::Scalar, "scalar"), (Side::Input, "input"), (Side::Output, "output")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// Among the communicator's recorded collectives.
    pub call: u64,
    pub side: Side,
    pub operator: Option<Operator>,
    pub root: Option<usize>,
    /// Whom the block is for or from, in a buffer that has one for each rank.
    pub peer: Option<usize>,
    /// Of a payload.
    pub part: Option<usize>,
    /// Of a block that is too long for one record.
    pub piece: usize,
}

impl Label {
    /// The operation of a rank's first record, whose name has the fields `id`, `rank` and `ranks`.
    pub const OPENING: &str = "Communicator";

    pub fn field<'a>(name: &'a str, key: &str) -> Option<&'a str> {
        name.rsplit(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (side, rest) = name.strip_prefix("gxcl ")?.split_once(' ')?;
        let number = |key| Self::field(rest, key)?.parse::<usize>().ok();
        let named = |name| Operator::ALL.into_iter().find(|operator| operator.name() == name);
        Some(Self {
            call: number("call")? as u64,
            side: SIDES.iter().find(|known| known.1 == side)?.0,
            operator: Self::field(rest, "op").and_then(named),
            root: number("root"),
            peer: number("peer"),
            part: number("part"),
            piece: number("piece").unwrap_or(0),
        })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gxcl {} call={}", SIDES[self.side as usize].1, self.call)?;
        self.operator.map_or(Ok(()), |operator| write!(f, " op={operator}"))?;
        let piece = (self.piece > 0).then_some(self.piece);
        let fields = [("root", self.root), ("peer", self.peer), ("part", self.part), ("piece", piece)];
        fields.into_iter().try_for_each(|(key, value)| value.map_or(Ok(()), |value| write!(f, " {key}={value}")))
    }
}
