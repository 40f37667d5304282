//! Lists the calls that the conformance tests make.

use super::call::{Call, Kind};
use gxcl::{ElementType, Operator};

/// Returns the operators that this collective takes for this type. One that only moves data takes `None`.
fn operators(kind: Kind, element: ElementType) -> Vec<Option<Operator>> {
    if !kind.reduces() {
        return vec![None];
    }
    let is_allowed = |operator: &Operator| kind == Kind::AllReduce || !operator.is_compressed();
    Operator::every().filter(is_allowed).filter(|operator| operator.applies_to(element)).map(Some).collect()
}

/// Lists every collective with every type and operator, at three counts each.
pub fn of_every_type_and_operator() -> impl Iterator<Item = Call> {
    let mut calls = Vec::new();
    for kind in Kind::ALL {
        // At 140,000 bytes a reduction takes the two-shot algorithm.
        let large_bytes = if matches!(kind, Kind::AllReduce | Kind::Reduce) { 140_000 } else { 9_000 };
        for element in ElementType::ALL {
            for operator in operators(kind, element) {
                for count in [3, 130, large_bytes / element.bytes()] {
                    let seed = calls.len() + 1;
                    calls.push(Call { kind, element, operator, count, in_place: seed % 4 < 2, seed });
                }
            }
        }
    }
    // Every path cuts a call of this size into pieces, and must leave the blocks of an int8 sum whole.
    for (seed, element) in [ElementType::F32, ElementType::Bf16].into_iter().enumerate() {
        calls.push(Call { operator: Some(Operator::Int8Sum), ..Call::new(Kind::AllReduce, element, 555_555, seed) });
    }
    calls.into_iter()
}

/// Lists every collective of f32 at each of these counts, both out of place and in place.
pub fn of_counts(counts: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Call> {
    let mut calls = Vec::new();
    for (seed, count) in counts.into_iter().enumerate() {
        for kind in Kind::ALL {
            for in_place in [false, true] {
                calls.push(Call { in_place, ..Call::new(kind, ElementType::F32, count, seed) });
            }
        }
    }
    calls.into_iter()
}

/// Lists every collective at counts of every magnitude, on both sides of the points where the algorithm changes.
pub fn of_every_size(largest_count: usize) -> impl Iterator<Item = Call> {
    let small = (0..=14).chain([26, 27]);
    let powers_of_two = (4..).map(|exponent| 1 << exponent);
    let near_powers = powers_of_two.flat_map(|power| [power - 1, power, power + power / 2 + 1]);
    of_counts(small.chain(near_powers).take_while(move |&count| count <= largest_count))
}
