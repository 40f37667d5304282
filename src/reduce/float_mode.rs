//! Shields the kernels from the caller's rounding mode, flush-to-zero and floating-point traps.

use std::arch::asm;

#[cfg(target_arch = "x86_64")]
mod register {
    use super::asm;

    pub type Mode = u32;
    /// This value of MXCSR rounds to nearest, keeps subnormals and masks all traps.
    pub const DEFAULT: Mode = 0x1f80;
    /// The other bits of MXCSR are status flags, which do not affect results.
    pub const CONTROL_BITS: Mode = !0x3f;

    #[inline(always)]
    pub fn get() -> Mode {
        let mut mode = 0;
        // SAFETY: the instruction stores four bytes, into `mode`.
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
        // SAFETY: the instruction only reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn set(mode: Mode) {
        // SAFETY: `mode` is the default or was read from the register.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// While this lives, the thread rounds to nearest, keeps subnormals and does not trap.
pub struct DefaultFloatMode {
    /// The caller's mode, if it had to be changed.
    mode_to_restore: Option<register::Mode>,
}

impl DefaultFloatMode {
    /// Switches to the default mode if that is `needed`. Otherwise it does not even read the register.
    #[inline(always)]
    pub fn enter_if(needed: bool) -> Self {
        let callers_mode = if needed { register::get() } else { register::DEFAULT };
        if callers_mode & register::CONTROL_BITS == register::DEFAULT {
            return Self { mode_to_restore: None };
        }
        register::set(register::DEFAULT);
        Self { mode_to_restore: Some(callers_mode) }
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(callers_mode) = self.mode_to_restore {
            register::set(callers_mode);
        }
    }
}
