//! The Rust types that a communicator can carry.
#![allow(unsafe_code)]

use crate::types::ElementType;

/// A Rust type that a communicator can carry.
///
/// It is implemented for the integers, the floats, and the `half` crate's types. For gxcl's other types, such as the
/// 8-bit floats, implement it on a type of your own:
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(transparent)]
/// struct Fp8(u8);
///
/// // SAFETY: it is one byte, and any byte is a value.
/// unsafe impl gxcl::Element for Fp8 {
///     const TYPE: gxcl::ElementType = gxcl::ElementType::F8E4M3Fn;
/// }
/// ```
///
/// # Safety
/// It must have the size of [`Self::TYPE`], no padding, and a value for every bit pattern.
pub unsafe trait Element: Copy {
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($type:ty => $element:ident),*) => {$(
        // SAFETY: it is a plain number of that size.
        unsafe impl Element for $type {
            const TYPE: ElementType = ElementType::$element;
        }
    )*};
}

elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);
elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64);
