//! Reductions in stages, for schedules in which ranks reduce each other's partial results. GPU staging is unrelated.
//!
//! The result must have the same bits as a reduction in one stage. So until the last stage, values stay in the type
//! that the reduction accumulates in, and nothing is divided or rounded.

use super::block::{Block, Elements};
use super::format::{Bf16, E4M3Fn, E4M3Fnuz, E5M2, E5M2Fnuz, Format, Half, Minifloat};
use super::reducer::Reducer;
use super::table::Kernels;
use crate::sys::{View, ViewMut};
use crate::types::{ElementType, Operator};

/// Converts all elements of `source` between a narrow float and f32, in either direction.
fn convert<Source: Format<Wide = f32>, Target: Format<Wide = f32>>(source: View, target: ViewMut) {
    const BLOCK_ELEMENTS: usize = 16;
    let source_width = size_of::<Source::Stored>();
    let target_width = size_of::<Target::Stored>();
    let count = source.len() / source_width;
    let count_in_blocks = count - count % BLOCK_ELEMENTS;
    let from = source.as_ptr();
    let to = target.slice(0, count * target_width).as_mut_ptr();
    // SAFETY: both views hold `count` elements, and `Elements` needs no particular CPU.
    unsafe {
        for index in (0..count_in_blocks).step_by(BLOCK_ELEMENTS) {
            let wide = Elements::<Source, BLOCK_ELEMENTS>::load(from.add(index * source_width));
            Elements::<Target, BLOCK_ELEMENTS>::store(to.add(index * target_width), wide);
        }
        for index in count_in_blocks..count {
            let wide = Elements::<Source, 1>::load(from.add(index * source_width));
            Elements::<Target, 1>::store(to.add(index * target_width), wide);
        }
    }
}

/// The conversions between a narrow float and f32.
struct Conversions {
    widen: fn(View, ViewMut),
    narrow: fn(View, ViewMut),
}

impl Conversions {
    fn of_format<F: Format<Wide = f32>>() -> Self {
        Self { widen: convert::<F, f32>, narrow: convert::<f32, F> }
    }

    /// Returns `None` for a type that reductions accumulate in as it is.
    fn of(element: ElementType) -> Option<Self> {
        match element {
            ElementType::F16 => Some(Self::of_format::<Minifloat<Half>>()),
            ElementType::Bf16 => Some(Self::of_format::<Bf16>()),
            ElementType::F8E4M3Fn => Some(Self::of_format::<Minifloat<E4M3Fn>>()),
            ElementType::F8E5M2 => Some(Self::of_format::<Minifloat<E5M2>>()),
            ElementType::F8E4M3Fnuz => Some(Self::of_format::<Minifloat<E4M3Fnuz>>()),
            ElementType::F8E5M2Fnuz => Some(Self::of_format::<Minifloat<E5M2Fnuz>>()),
            _ => None,
        }
    }
}

/// One reduction that runs in stages. The thread must be in [`DefaultFloatMode`](super::DefaultFloatMode) for each.
#[derive(Clone, Copy)]
pub struct StagedReduction {
    pub kernels: &'static Kernels,
    pub element: ElementType,
    pub operator: Operator,
    /// Whether the ranks' inputs go through [`Self::widen`] before the first stage.
    pub is_widened: bool,
}

impl StagedReduction {
    /// Widens this rank's input into `output`. In a pre-multiplied sum it also multiplies it by `scalar`, which must come
    /// from [`widen_scalar`](super::widen_scalar).
    pub fn widen(&self, reducer: &mut Reducer, scalar: u64, input: View, output: ViewMut) {
        let mut widened = input;
        if let Some(conversions) = Conversions::of(self.element) {
            (conversions.widen)(input, output);
            widened = *output;
        }
        if self.operator == Operator::PreMulSum {
            reducer.set_scalar(0, scalar);
            let kernel = self.kernels.get(self.element.widened(), self.operator).expect("the wide type has it too");
            reducer.reduce_some(kernel, 1, None, output, |_| widened);
        }
    }

    /// Runs one stage, which reduces `count` inputs into `output`.
    ///
    /// The last stage of a widened reduction needs room for the result before it is rounded. It overwrites `spare`, which
    /// may be one of the inputs.
    pub fn reduce<'a>(
        &self,
        reducer: &mut Reducer,
        count: usize,
        input_of: impl Fn(usize) -> View<'a>,
        spare: ViewMut,
        output: ViewMut,
        is_last: bool,
    ) {
        let operator = match self.operator {
            Operator::Average if is_last => Operator::Average,
            Operator::Average | Operator::PreMulSum => Operator::Sum,
            other => other,
        };
        let element = if self.is_widened { self.element.widened() } else { self.element };
        let kernel = self.kernels.get(element, operator).expect("the wide type has every operator of the narrow one");
        match Conversions::of(self.element) {
            Some(conversions) if self.is_widened && is_last => {
                reducer.reduce_some(kernel, count, None, spare, input_of);
                (conversions.narrow)(*spare, output);
            }
            _ => reducer.reduce_some(kernel, count, None, output, input_of),
        }
    }
}
