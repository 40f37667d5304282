//! The pre-multiplied sums that have been created on a communicator.

use super::Handle;
use crate::engine::Scalar;
use crate::error::{Result, ensure, error};
use crate::types::{ElementType, Operator};
use std::sync::atomic::{AtomicU32, Ordering};

/// Clear of the built-in operators, and of small integers that a caller may pass by mistake.
const FIRST_ID: u32 = 1 << 24;

#[derive(Default)]
pub struct CreatedOperators(Vec<(i32, ElementType, Scalar<'static>)>);

impl CreatedOperators {
    pub fn create(&mut self, element: ElementType, scalar: Scalar<'static>) -> Result<i32> {
        // One count for the process, so that an operator of another communicator is refused.
        static CREATED: AtomicU32 = AtomicU32::new(0);
        ensure!(
            Operator::PreMulSum.applies_to(element),
            InvalidArgument,
            "a pre-multiplied sum has no meaning for {element}"
        );
        let id = (FIRST_ID + CREATED.fetch_add(1, Ordering::Relaxed) % (i32::MAX as u32 - FIRST_ID)) as i32;
        self.0.push((id, element, scalar));
        Ok(id)
    }

    pub fn destroy(&mut self, id: i32) -> Result<()> {
        self.0.swap_remove(self.position(id)?);
        Ok(())
    }

    pub fn scalar(&self, id: i32, element: ElementType) -> Result<Scalar<'static>> {
        let (_, made_for, scalar) = self.0[self.position(id)?];
        ensure!(made_for == element, InvalidArgument, "the operator was created for {made_for}, not {element}");
        Ok(scalar)
    }

    fn position(&self, id: i32) -> Result<usize> {
        let position = self.0.iter().position(|created| created.0 == id);
        position
            .ok_or_else(|| error!(InvalidArgument, "operator {id} is unknown, destroyed, or of another communicator"))
    }
}

pub fn create(handle: Handle, element: ElementType, scalar: Scalar<'static>) -> Result<i32> {
    let mut core = handle.enter()?;
    core.operators.create(element, scalar).map_err(|refusal| core.control.sign(refusal))
}

pub fn destroy(handle: Handle, id: i32) -> Result<()> {
    let mut core = handle.enter()?;
    core.operators.destroy(id).map_err(|refusal| core.control.sign(refusal))
}
