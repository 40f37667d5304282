//! Sets how `libgxcl.so` is linked. This is the build script of the package in `libgxcl/`.

use std::path::PathBuf;

const SONAME: &str = "libgxcl.so.0";

fn main() {
    println!("cargo::rerun-if-changed=../build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // The service thread outlives a dlclose, so its code must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    create_soname_link();
}

/// A program that is linked against `target/<profile>/libgxcl.so` asks the loader for a file with the SONAME.
fn create_soname_link() {
    let out_dir = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if let Some(profile_dir) = out_dir.ancestors().find(|dir| dir.join("deps").is_dir()) {
        // This fails, harmlessly, if an earlier build has made the link.
        let _ = std::os::unix::fs::symlink("libgxcl.so", profile_dir.join(SONAME));
    }
}
