//! A second Rust static library, with its own allocator and unwinding code. It must link beside `libgxcl.a`.

#[unsafe(no_mangle)]
pub extern "C" fn catches_its_panic() -> i32 {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(vec![1; 100]))).is_err().into()
}
