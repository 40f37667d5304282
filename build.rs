//! Link settings of the shared library.

use std::path::PathBuf;

const SONAME: &str = "libgxcl.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // Our service thread outlives a dlclose, so its code must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    // A program linked against target/<profile>/libgxcl.so asks the loader for the SONAME.
    let out_dir = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if let Some(profile_dir) = out_dir.ancestors().find(|dir| dir.join("deps").is_dir()) {
        let _ = std::os::unix::fs::symlink("libgxcl.so", profile_dir.join(SONAME));
    }
}
