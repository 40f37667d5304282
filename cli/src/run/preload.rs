//! Putting gxcl's `libnccl.so.2` in the place of NVIDIA's.

use anyhow::{Context, Result, ensure};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The variables to set. Preloading wins over a program's own search path; the path is for those that open `libnccl.so`.
pub fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let tool = std::env::current_exe().context("cannot find the tool's own file")?;
    let folder = tool.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/gxcl/nccl/lib");
    let (shim, name) = (folder.join("libnccl.so.2"), folder.to_string_lossy());
    ensure!(
        shim.exists(),
        "there is no {}; build with CMake, and run the gxcl that is in its bin folder",
        shim.display()
    );
    ensure!(!name.contains([':', ';']), "the loader cannot take the : or ; in {name}; move the installation");
    let preloaded = if name.contains(' ') { Path::new("libgxcl-nccl.so") } else { &shim };
    let paths = [("LD_PRELOAD", preloaded), ("LD_LIBRARY_PATH", &folder)].map(|(name, ours)| {
        let given = std::env::var_os(name).filter(|given| !given.is_empty());
        // A sanitizer's runtime must stay the first that is preloaded, unless a real NCCL would then come before ours.
        let goes_last = name == "LD_PRELOAD" && !given.iter().any(|given| given.to_string_lossy().contains("libnccl"));
        let mut parts: Vec<OsString> = given.into_iter().collect();
        parts.insert(if goes_last { parts.len() } else { 0 }, ours.into());
        (name, parts.join(OsStr::new(":")))
    });
    // A library that is opened by its path is not replaced by the preloaded one.
    let named =
        ["VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"].into_iter().filter(|name| std::env::var_os(name).is_some());
    Ok(named.map(|name| (name, shim.clone().into())).chain(paths).collect())
}
