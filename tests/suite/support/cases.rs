//! The calls of the conformance suite.

use super::call::{Call, Kind, MOVING, REDUCING};
use gxcl::{ElementType, Operator};

fn operators(kind: Kind, element: ElementType) -> Vec<Option<Operator>> {
    let applicable = Operator::ALL.into_iter().filter(|operator| operator.applies_to(element));
    if REDUCING.contains(&kind) { applicable.map(Some).collect() } else { vec![None] }
}

pub fn of_every_type_and_operator() -> impl Iterator<Item = Call> {
    let pairs = REDUCING.into_iter().chain(MOVING).flat_map(|kind| ElementType::ALL.map(|element| (kind, element)));
    let cases = pairs.flat_map(|(kind, element)| {
        // The last is large enough for two shots.
        let large = if matches!(kind, Kind::AllReduce | Kind::Reduce) { 140_000 } else { 9_000 };
        let with_counts =
            move |operator| [3, 130, large / element.bytes()].map(|count| (kind, element, operator, count));
        operators(kind, element).into_iter().flat_map(with_counts)
    });
    cases.zip(1..).map(|((kind, element, operator, count), seed)| Call {
        kind,
        element,
        operator,
        count,
        in_place: seed % 4 < 2,
        seed,
    })
}

/// Every collective, in place and not.
pub fn of_counts(counts: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Call> {
    counts.into_iter().enumerate().flat_map(|(seed, count)| {
        let both = move |kind| {
            [false, true].map(|in_place| Call { in_place, ..Call::new(kind, ElementType::F32, count, seed) })
        };
        REDUCING.into_iter().chain(MOVING).flat_map(both)
    })
}

/// Counts of every magnitude, on both sides of the points where the algorithm changes.
pub fn of_every_size(largest: usize) -> impl Iterator<Item = Call> {
    let near_powers = (4..).map(|power| 1 << power).flat_map(|count| [count - 1, count, count + count / 2 + 1]);
    of_counts((0..=14).chain([26, 27]).chain(near_powers).take_while(move |&count| count <= largest))
}
