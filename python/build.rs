//! Sets how the extension module is linked.

fn main() {
    // The module must not export gxcl's C functions, since the process may load libgxcl.so too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
}
