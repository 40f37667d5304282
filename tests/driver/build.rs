//! Gives the library the real driver's SONAME, so that `dlopen("libcuda.so.1")` finds it once it is loaded.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
