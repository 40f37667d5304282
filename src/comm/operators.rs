//! The pre-multiplied and compressed sums that have been created on a communicator.
#![allow(unsafe_code)]

use crate::backend::{Buffer, Scalar};
use crate::error::{Result, ensure, error};
use crate::sys::View;
use crate::types::{ElementType, FastMap, Operator};
use std::sync::atomic::{AtomicU32, Ordering};

/// Ids start clear of the built-in operators, and of small integers that a caller may pass by mistake.
const FIRST_ID: u32 = 1 << 24;

/// When the scalar of a pre-multiplied sum is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarResidence {
    /// Each time that a call runs. It may be in any memory that the call's buffers could be in.
    ReadByEachCall,
    /// When the operator is created. It must be in host memory.
    ReadAtOnce,
}

enum Factor {
    Bits(u64),
    At(Buffer),
}

enum Created {
    PreMulSum { element: ElementType, factor: Factor },
    CompressedSum(Operator),
}

#[derive(Default)]
pub struct CreatedOperators(FastMap<i32, Created>);

impl CreatedOperators {
    /// # Safety
    /// `scalar` must point to one element. If each call reads it, it must stay valid until the operator is destroyed and
    /// its calls are complete.
    pub unsafe fn create_pre_mul_sum(
        &mut self,
        element: ElementType,
        scalar: *const u8,
        residence: ScalarResidence,
    ) -> Result<i32> {
        ensure!(
            Operator::PreMulSum.applies_to(element),
            InvalidArgument,
            "a pre-multiplied sum has no meaning for {element}"
        );
        // SAFETY: the caller keeps the element valid for as long as `residence` says.
        let scalar = unsafe { Buffer::new(View::from_raw(scalar, element.bytes())) };
        let factor = match residence {
            ScalarResidence::ReadByEachCall => Factor::At(scalar),
            ScalarResidence::ReadAtOnce => Factor::Bits(Scalar::At(scalar.view()).bits()),
        };
        Ok(self.insert(Created::PreMulSum { element, factor }))
    }

    pub fn create_compressed_sum(&mut self, operator: Operator) -> Result<i32> {
        ensure!(operator.is_compressed(), InvalidArgument, "{operator} is not a compressed sum");
        Ok(self.insert(Created::CompressedSum(operator)))
    }

    fn insert(&mut self, operator: Created) -> i32 {
        // There is one count for the process, so that an operator of another communicator is refused.
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let id = (FIRST_ID + CREATED.fetch_add(1, Ordering::Relaxed) % (i32::MAX as u32 - FIRST_ID)) as i32;
        self.0.insert(id, operator);
        id
    }

    pub fn destroy(&mut self, id: i32) -> Result<()> {
        self.get(id)?;
        self.0.remove(&id);
        Ok(())
    }

    /// Returns what an id stands for when it is used on elements of this type, with the factor of a pre-multiplied sum.
    pub fn resolve(&self, id: i32, element: ElementType) -> Result<(Operator, Option<Scalar<'_>>)> {
        let (made_for, factor) = match self.get(id)? {
            Created::CompressedSum(operator) => return Ok((*operator, None)),
            Created::PreMulSum { element, factor } => (element, factor),
        };
        ensure!(*made_for == element, InvalidArgument, "the operator was created for {made_for}, not {element}");
        let scalar = match factor {
            Factor::Bits(bits) => Scalar::Bits(*bits),
            Factor::At(scalar) => Scalar::At(scalar.view()),
        };
        Ok((Operator::PreMulSum, Some(scalar)))
    }

    fn get(&self, id: i32) -> Result<&Created> {
        let found = self.0.get(&id);
        found.ok_or_else(|| error!(InvalidArgument, "operator {id} is unknown, destroyed, or of another communicator"))
    }
}
