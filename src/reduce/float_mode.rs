//! Shields the kernels from the caller's rounding mode, flush-to-zero and floating-point traps.

use std::arch::asm;

#[cfg(target_arch = "x86_64")]
mod register {
    use super::asm;

    pub type Mode = u32;
    pub const DEFAULT: Mode = 0x1f80;
    /// MXCSR without its status flags.
    pub const CONTROL_BITS: Mode = !0x3f;

    #[inline(always)]
    pub fn get() -> Mode {
        let mut mode = 0;
        // SAFETY: stores four bytes into `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn set(mode: Mode) {
        // SAFETY: `mode` is the default or was read from the register.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use super::asm;

    pub type Mode = u64;
    pub const DEFAULT: Mode = 0;
    pub const CONTROL_BITS: Mode = !0;

    #[inline(always)]
    pub fn get() -> Mode {
        let mode;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn set(mode: Mode) {
        // SAFETY: `mode` is the default or was read from the register.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// While this lives, the thread rounds to nearest, keeps subnormals and does not trap.
pub struct DefaultFloatMode(Option<register::Mode>);

impl DefaultFloatMode {
    #[inline(always)]
    pub fn enter_if(needed: bool) -> Self {
        let callers = if needed { register::get() } else { register::DEFAULT };
        if callers & register::CONTROL_BITS == register::DEFAULT {
            return Self(None);
        }
        register::set(register::DEFAULT);
        Self(Some(callers))
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(callers) = self.0 {
            register::set(callers);
        }
    }
}
