//! Reductions in stages, for plans in which ranks fold each other's partial results. Until the last stage, values
//! stay in their wide type, and nothing is divided or rounded.

use super::format::{Bf16, E4M3Fn, E4M3Fnuz, E5M2, E5M2Fnuz, Format, Half, Mini};
use super::tree::{Block, Lanes};
use super::{Folder, Kernels};
use crate::sys::{View, ViewMut};
use crate::types::{ElementType, Operator};

const LANES: usize = 16;

/// Converts between a narrow float and f32, in either direction.
fn convert<From: Format<Wide = f32>, To: Format<Wide = f32>>(from: View, to: ViewMut) {
    let (from_width, to_width) = (size_of::<From::Stored>(), size_of::<To::Stored>());
    let count = from.len() / from_width;
    let (from, to, body) = (from.as_ptr(), to.slice(0, count * to_width).as_mut_ptr(), count - count % LANES);
    // SAFETY: both views hold `count` elements, and `Lanes` needs no particular CPU.
    unsafe {
        for at in (0..body).step_by(LANES) {
            Lanes::<To, LANES>::store(to.add(at * to_width), Lanes::<From, LANES>::load(from.add(at * from_width)));
        }
        for at in body..count {
            Lanes::<To, 1>::store(to.add(at * to_width), Lanes::<From, 1>::load(from.add(at * from_width)));
        }
    }
}

type Conversion = fn(View, ViewMut);

/// To f32 and back, for the types that are narrower.
fn conversions(element: ElementType) -> Option<(Conversion, Conversion)> {
    fn both<F: Format<Wide = f32>>() -> Option<(Conversion, Conversion)> {
        Some((convert::<F, f32>, convert::<f32, F>))
    }
    match element {
        ElementType::F16 => both::<Mini<Half>>(),
        ElementType::Bf16 => both::<Bf16>(),
        ElementType::F8E4M3Fn => both::<Mini<E4M3Fn>>(),
        ElementType::F8E5M2 => both::<Mini<E5M2>>(),
        ElementType::F8E4M3Fnuz => both::<Mini<E4M3Fnuz>>(),
        ElementType::F8E5M2Fnuz => both::<Mini<E5M2Fnuz>>(),
        _ => None,
    }
}

/// One reduction. Its callers must be in the default float mode.
#[derive(Clone, Copy)]
pub struct Staged {
    pub kernels: &'static Kernels,
    pub element: ElementType,
    pub operator: Operator,
    /// The inputs of folds have been through [`Self::lift`].
    pub lifted: bool,
}

impl Staged {
    /// Widens this rank's input, and multiplies it by the widened scalar of a pre-multiplied sum.
    pub fn lift(&self, folder: &mut Folder, scalar: u64, input: View, output: ViewMut) {
        let widened = conversions(self.element).map_or(input, |(widen, _)| {
            widen(input, output);
            *output
        });
        if self.operator == Operator::PreMulSum {
            folder.set_scalar(0, scalar);
            let kernel = self.kernels.get(self.element.widened(), self.operator).expect("the wide type has it too");
            folder.fold_some(kernel, 1, None, output, |_| widened);
        }
    }

    /// Folds `count` inputs. The last stage of a lifted reduction may overwrite `spare`, which is one of them.
    pub fn fold<'a>(
        &self,
        folder: &mut Folder,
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
        let element = if self.lifted { self.element.widened() } else { self.element };
        let kernel = self.kernels.get(element, operator).expect("the wide type has every operator of the narrow one");
        match conversions(self.element).filter(|_| self.lifted && is_last) {
            None => folder.fold_some(kernel, count, None, output, input_of),
            Some((_, narrow)) => {
                folder.fold_some(kernel, count, None, spare, input_of);
                narrow(*spare, output);
            }
        }
    }
}
