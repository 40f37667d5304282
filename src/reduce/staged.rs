//! Reductions in stages, for schedules in which ranks reduce each other's partial results. GPU staging is unrelated.
//!
//! The result must have the same bits as a reduction in one stage. So the schedule keeps partial results in the type that
//! the reduction accumulates in, and only the last stage divides an average.

use super::encoding::Encoding;
use super::format::widen_scalar;
use super::reducer::Reducer;
use super::table::Kernels;
use crate::sys::{View, ViewMut};
use crate::types::{ElementType, Operator};

/// The steps that such a reduction is made of. The thread must be in [`DefaultFloatMode`](super::DefaultFloatMode).
pub struct StagedReducer {
    kernels: &'static Kernels,
    reducer: Reducer,
}

impl StagedReducer {
    pub fn new(ranks: usize) -> Self {
        Self { kernels: Kernels::best(), reducer: Reducer::new(ranks) }
    }

    pub fn convert(&self, from: Encoding, input: View, to: Encoding, output: ViewMut) {
        self.kernels.convert(from, input, to, output);
    }

    /// Widens this rank's input to a pre-multiplied sum into `output`, and multiplies it by `scalar`, which is an element.
    pub fn scale(&mut self, element: ElementType, scalar: u64, input: View, output: ViewMut) {
        let wide = element.widened();
        let mut widened = input;
        if wide != element {
            self.convert(Encoding::Plain(element), input, Encoding::Plain(wide), output);
            widened = *output;
        }
        self.reducer.set_scalar(0, widen_scalar(element, scalar));
        let kernel = self.kernels.get(wide, Operator::PreMulSum).expect("the wide type has it too");
        self.reducer.reduce_some(kernel, 1, None, output, |_| widened);
    }

    /// Runs one stage, which reduces `count` inputs into `output`. `operator` must come from [`operator_of_stage`].
    pub fn reduce<'a>(
        &mut self,
        encoding: Encoding,
        operator: Operator,
        count: usize,
        input_of: impl Fn(usize) -> View<'a>,
        output: ViewMut,
    ) {
        let Encoding::Plain(element) = encoding else { unreachable!("blocks are decompressed before they are added") };
        let kernel = self.kernels.get(element, operator).expect("the wide type has every operator of the narrow one");
        self.reducer.reduce_some(kernel, count, None, output, input_of);
    }
}

/// The operator that one stage applies. Scaling and compressing are steps of their own.
pub fn operator_of_stage(operator: Operator, is_last: bool) -> Operator {
    match operator {
        Operator::Average if is_last => Operator::Average,
        Operator::Average | Operator::PreMulSum | Operator::Bf16Sum | Operator::Int8Sum => Operator::Sum,
        other => other,
    }
}
