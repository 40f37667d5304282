//! The committed headers are what cbindgen makes of `capi/`, and the lists of calls are complete.

use std::path::Path;

#[test]
fn the_headers_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (config, source, header) in [("cbindgen.toml", "mod.rs", "gxcl.h"), ("ds4.toml", "ds4.rs", "ds4_layer_pack.h")]
    {
        let (capi, header, mut generated) = (root.join("capi"), root.join("include").join(header), Vec::new());
        let builder = cbindgen::Builder::new().with_config(cbindgen::Config::from_file(capi.join(config)).unwrap());
        builder.with_src(capi.join(source)).generate().unwrap().write(&mut generated);
        if std::env::var_os("GXCL_UPDATE_HEADER").is_some() {
            std::fs::write(&header, &generated).unwrap();
        }
        assert!(std::fs::read(header).unwrap() == generated, "run GXCL_UPDATE_HEADER=1 cargo test --test header");
    }
}

#[test]
fn the_manual_has_a_status_for_every_nccl_call() {
    let (manual, exports) = (include_str!("../docs/nccl.md"), include_str!("../c_tests/installed/libnccl.exports"));
    let table: String = manual.lines().filter(|line| line.starts_with("| `")).collect();
    for name in exports.lines().filter_map(|name| name.strip_prefix("nccl")) {
        assert!(table.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn every_function_says_whether_it_blocks() {
    let headers = [include_str!("../include/gxcl.h"), include_str!("../include/ds4_layer_pack.h")];
    let is_function = |item: &&str| item.trim_end().ends_with(");") && !item.contains("typedef");
    let functions: Vec<_> = headers.iter().flat_map(|header| header.split("\n\n")).filter(is_function).collect();
    assert!(functions.len() > 80);
    for function in functions {
        let text = function.replace("\n//", "");
        let says = ["t blocks", "and blocks", "Blocks until", "blocks for the", "not block", "may block", " waits for"];
        assert!(says.iter().any(|words| text.contains(words)), "{function}");
    }
}
