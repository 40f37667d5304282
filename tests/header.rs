//! The committed header is what cbindgen makes of `capi/`, and the lists of calls are complete.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("capi/cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("capi/mod.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);
    let header = root.join("include/gxcl.h");
    if std::env::var_os("GXCL_UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == generated, "run GXCL_UPDATE_HEADER=1 cargo test --test header");
}

#[test]
fn the_manual_has_a_status_for_every_nccl_call() {
    let (manual, exports) = (include_str!("../docs/nccl.md"), include_str!("../c_tests/installed/libnccl.exports"));
    let table: String = manual.lines().filter(|line| line.starts_with("| `")).collect();
    for name in exports.lines().filter_map(|name| name.strip_prefix("nccl")) {
        assert!(table.contains(&format!("`{name}`")), "{name}");
    }
}
