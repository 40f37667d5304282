//! Checks that the committed headers are what cbindgen makes of `capi/`, and that the lists of calls are complete.

use std::fs;
use std::path::Path;

/// Compares a header in include/ with what cbindgen generates. With GXCL_UPDATE_HEADER set, it rewrites the header.
fn assert_header_is_current(header: &str, source: &str, config: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let header = root.join("include").join(header);
    let config = cbindgen::Config::from_file(root.join("capi").join(config)).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("capi").join(source));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("GXCL_UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read(header).unwrap() == generated, "run GXCL_UPDATE_HEADER=1 cargo test --test header");
}

#[test]
fn the_headers_are_current() {
    assert_header_is_current("gxcl.h", "mod.rs", "cbindgen.toml");
    assert_header_is_current("ds4_layer_pack.h", "ds4.rs", "ds4.toml");
}

#[test]
fn the_manual_has_a_status_for_every_nccl_call() {
    let manual = include_str!("../docs/reference/nccl-calls.md");
    let exports = include_str!("../c_tests/installed/libnccl.exports");
    let table_rows: String = manual.lines().filter(|line| line.starts_with("| `")).collect();
    for call in exports.lines().filter_map(|symbol| symbol.strip_prefix("nccl")) {
        assert!(table_rows.contains(&format!("`{call}`")), "docs/reference/nccl-calls.md does not list {call}");
    }
}

/// Lists the paragraphs of a header that declare a function. Each includes the comment above the declaration.
fn function_declarations(header: &str) -> impl Iterator<Item = &str> {
    header.split("\n\n").filter(|paragraph| paragraph.trim_end().ends_with(");") && !paragraph.contains("typedef"))
}

#[test]
fn every_function_says_whether_it_blocks() {
    const PHRASES: [&str; 7] =
        ["t blocks", "and blocks", "Blocks until", "blocks for the", "not block", "may block", " waits for"];
    let headers = [include_str!("../include/gxcl.h"), include_str!("../include/ds4_layer_pack.h")];
    let declarations: Vec<&str> = headers.into_iter().flat_map(function_declarations).collect();
    assert!(declarations.len() > 80, "the declarations were not recognised");
    for declaration in declarations {
        let unwrapped = declaration.replace("\n//", "");
        assert!(PHRASES.iter().any(|phrase| unwrapped.contains(phrase)), "{declaration}");
    }
}
