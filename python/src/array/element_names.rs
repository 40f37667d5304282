//! The names that NumPy, ml_dtypes and PyTorch give to the element types.

use gxcl::ElementType;

pub fn element_named(name: &str) -> Option<ElementType> {
    match name {
        "float8_e4m3fn" => Some(ElementType::F8E4M3Fn),
        "float8_e5m2" => Some(ElementType::F8E5M2),
        "float8_e4m3fnuz" => Some(ElementType::F8E4M3Fnuz),
        "float8_e5m2fnuz" => Some(ElementType::F8E5M2Fnuz),
        "float8_e8m0fnu" => Some(ElementType::F8E8M0Fnu),
        "float4_e2m1fn_x2" => Some(ElementType::F4E2M1FnX2),
        // For the other types, gxcl's own names are the same.
        _ => ElementType::named(name),
    }
}
