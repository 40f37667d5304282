//! Makes a program load gxcl's `libnccl.so.2` instead of NVIDIA's.

use super::environment::non_empty_variable;
use super::installation;
use anyhow::{Result, ensure};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// These make vLLM and SGLang open NCCL by its path, which a preloaded library does not replace.
const NCCL_PATH_VARIABLES: [&str; 2] = ["VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"];

/// The environment variables to set.
///
/// LD_PRELOAD wins over a program's own search path. LD_LIBRARY_PATH serves programs that open `libnccl.so`.
pub fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let folder = installation::prefix()?.join("lib/gxcl/nccl/lib");
    let library = folder.join("libnccl.so.2");
    ensure!(
        library.exists(),
        "there is no {}; build with CMake, and run the gxcl that is in its bin folder",
        library.display()
    );
    let folder_name = folder.to_string_lossy();
    ensure!(
        !folder_name.contains([':', ';']),
        "the loader cannot take the : or ; in {folder_name}; move the installation"
    );
    // A space separates the entries of LD_PRELOAD, so such a library is found by name through LD_LIBRARY_PATH.
    let preloaded = if folder_name.contains(' ') { Path::new("libgxcl-nccl.so") } else { &library };

    let mut variables = vec![
        ("LD_PRELOAD", preload_list(preloaded.as_os_str())),
        ("LD_LIBRARY_PATH", library_path(folder.as_os_str())),
    ];
    for name in NCCL_PATH_VARIABLES {
        if std::env::var_os(name).is_some() {
            variables.push((name, library.clone().into()));
        }
    }
    Ok(variables)
}

/// Adds our library last, since a sanitizer's runtime must stay first, unless a real NCCL would then come before it.
fn preload_list(ours: &OsStr) -> OsString {
    match non_empty_variable("LD_PRELOAD") {
        None => ours.to_owned(),
        Some(given) if given.to_string_lossy().contains("libnccl") => join(ours, &given),
        Some(given) => join(&given, ours),
    }
}

fn library_path(ours: &OsStr) -> OsString {
    match non_empty_variable("LD_LIBRARY_PATH") {
        None => ours.to_owned(),
        Some(given) => join(ours, &given),
    }
}

fn join(first: &OsStr, second: &OsStr) -> OsString {
    [first, second].join(OsStr::new(":"))
}
