//! Another Rust static library, with its own copy of the allocator and of unwinding.

#[unsafe(no_mangle)]
pub extern "C" fn catches_its_panic() -> i32 {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(vec![1; 100]))).is_err().into()
}
