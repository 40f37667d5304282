//! Converts values from one encoding to another. They pass through f32, and are rounded at most once.

use super::block::Block;
use super::compression::{COMPRESSION_BLOCK_BYTES, Floats, Int8Block, Values};
use super::encoding::Encoding;
use super::format::{Bf16, E4M3Fn, E4M3Fnuz, E5M2, E5M2Fnuz, Half, Minifloat};
use super::instruction_set::{InstructionSet, Loop};
use crate::sys::{View, ViewMut};
use crate::types::ElementType;
use std::marker::PhantomData;

/// Converts all values of its first argument into its second. It needs the CPU that it was compiled for.
pub type Conversion = unsafe fn(View, ViewMut);

struct Convert<'a, Source, Target> {
    source: View<'a>,
    target: ViewMut<'a>,
    blocks: PhantomData<(Source, Target)>,
}

impl<Source: Block<Wide = Values>, Target: Block<Wide = Values>> Loop for Convert<'_, Source, Target> {
    #[inline(always)]
    fn run(self) {
        let Self { source, target, .. } = self;
        let blocks = (source.len() / Source::BYTES).min(target.len() / Target::BYTES);
        for block in 0..blocks {
            // SAFETY: both views hold this block, and these types of block need no particular CPU.
            unsafe {
                let values = Source::load(source.as_ptr().add(block * Source::BYTES));
                Target::store(target.as_mut_ptr().add(block * Target::BYTES), values);
            }
        }

        // The last block is short in plain elements, and whole if it is compressed.
        let source_rest = source.clip(blocks * Source::BYTES, Source::BYTES);
        let target_rest = target.clip(blocks * Target::BYTES, Target::BYTES);
        if !source_rest.is_empty() {
            let mut padded = [0; COMPRESSION_BLOCK_BYTES];
            ViewMut::of(&mut padded).slice(0, source_rest.len()).copy_from(source_rest);
            // SAFETY: no block is larger than one of f32.
            unsafe { Target::store(padded.as_mut_ptr(), Source::load(padded.as_ptr())) };
            target_rest.copy_from(View::of(&padded[..target_rest.len()]));
        }
    }
}

unsafe fn convert<I: InstructionSet, Source, Target>(source: View, target: ViewMut)
where
    Source: Block<Wide = Values>,
    Target: Block<Wide = Values>,
{
    // SAFETY: the caller provides a CPU with the instructions.
    unsafe { I::run(Convert::<Source, Target> { source, target, blocks: PhantomData }) }
}

/// Returns the conversions from `First` to `Second`, and back.
fn both_ways<I: InstructionSet, First, Second>() -> [Conversion; 2]
where
    First: Block<Wide = Values>,
    Second: Block<Wide = Values>,
{
    [convert::<I, First, Second>, convert::<I, Second, First>]
}

/// Returns the conversion between two encodings, if some reduction needs it.
pub fn find<I: InstructionSet>(from: Encoding, to: Encoding) -> Option<Conversion> {
    match between::<I>(from, to) {
        Some([forwards, _]) => Some(forwards),
        None => between::<I>(to, from).map(|[_, backwards]| backwards),
    }
}

/// Knows each pair of encodings in one order.
fn between<I: InstructionSet>(first: Encoding, second: Encoding) -> Option<[Conversion; 2]> {
    use ElementType as E;
    use Encoding::{Int8Blocks, Plain};
    type F32 = Floats<f32>;
    type F16 = Floats<Minifloat<Half>>;

    Some(match (first, second) {
        (Plain(E::F32), Plain(E::F16)) => both_ways::<I, F32, F16>(),
        (Plain(E::F32), Plain(E::Bf16)) => both_ways::<I, F32, Floats<Bf16>>(),
        (Plain(E::F32), Plain(E::F8E4M3Fn)) => both_ways::<I, F32, Floats<Minifloat<E4M3Fn>>>(),
        (Plain(E::F32), Plain(E::F8E5M2)) => both_ways::<I, F32, Floats<Minifloat<E5M2>>>(),
        (Plain(E::F32), Plain(E::F8E4M3Fnuz)) => both_ways::<I, F32, Floats<Minifloat<E4M3Fnuz>>>(),
        (Plain(E::F32), Plain(E::F8E5M2Fnuz)) => both_ways::<I, F32, Floats<Minifloat<E5M2Fnuz>>>(),
        (Plain(E::F16), Plain(E::Bf16)) => both_ways::<I, F16, Floats<Bf16>>(),
        (Plain(E::F32), Int8Blocks) => both_ways::<I, F32, Int8Block>(),
        (Plain(E::F16), Int8Blocks) => both_ways::<I, F16, Int8Block>(),
        (Plain(E::Bf16), Int8Blocks) => both_ways::<I, Floats<Bf16>, Int8Block>(),
        _ => return None,
    })
}
