//! Holds the structure of the source tree: imports run one way, and every folder explains itself.
//!
//! A name counts as imported from the file that defines it, whichever re-exports the path goes through. Comments and
//! code under `#[cfg(test)]`, which includes src/simulation, do not count.

mod imports;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use imports::{Crate, Import, Sources, file_cycles, folder_cycles, imports, paths_from_root};

const LIBRARY: &str = "src/lib.rs";
const TOOL: &str = "cli/src/lib.rs";

/// The modules that capi/ may reach only through what src/lib.rs exports.
const INTERNAL_MODULES: [&str; 7] = ["comm", "backend", "bootstrap", "service", "health", "transport", "schedule"];

fn repository() -> Sources {
    let mut sources = Sources::new();
    for folder in ["src", "capi", "cli/src"] {
        read_folder(Path::new(folder), &mut sources);
    }
    sources
}

fn read_folder(folder: &Path, sources: &mut Sources) {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
        let entry = entry.unwrap();
        let path = folder.join(entry.file_name());
        if entry.path().is_dir() {
            read_folder(&path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(path, fs::read_to_string(entry.path()).unwrap());
        }
    }
}

fn imports_of_both_crates() -> BTreeSet<Import> {
    let sources = repository();
    let mut all = imports(&Crate::parse(&sources, LIBRARY));
    all.extend(imports(&Crate::parse(&sources, TOOL)));
    all
}

/// The modules in the first column of the table that starts with `| Module |`, lowest layer first.
fn layers_in(page: &str) -> Vec<&str> {
    let table = page.split("\n\n").find(|block| block.starts_with("| Module |")).expect("no table of modules");
    let mut layers = Vec::new();
    for row in table.lines().skip(2) {
        let first_cell = row.split('|').nth(1).unwrap();
        layers.extend(first_cell.split(',').map(|name| name.trim_matches([' ', '`', '/'])));
    }
    layers
}

/// The name of the top-level module that a file of the library belongs to.
fn layer_of(file: &Path) -> &str {
    let first = file.strip_prefix("src").unwrap_or(file).iter().next().unwrap();
    first.to_str().unwrap().trim_end_matches(".rs")
}

fn layer_violations(library: &Crate, layers: &[&str]) -> BTreeSet<String> {
    let height = |file: &Path| layers.iter().position(|layer| *layer == layer_of(file));
    let mut violations = BTreeSet::new();
    for module in &library.modules {
        if module.file != Path::new(LIBRARY) && height(&module.file).is_none() {
            violations.insert(format!("the table has no row for {}", layer_of(&module.file)));
        }
    }
    for Import { importer, definer, name } in imports(library) {
        if let Some(own) = height(&importer)
            && height(&definer).is_some_and(|other| other > own)
        {
            violations.insert(format!("{} uses {name} of the later module {}", importer.display(), layer_of(&definer)));
        }
    }
    violations
}

fn internal_paths_in_capi(library: &Crate) -> Vec<String> {
    let mut found = Vec::new();
    for (file, path) in paths_from_root(library, "capi") {
        if INTERNAL_MODULES.contains(&path[0].as_str()) {
            found.push(format!("{} uses crate::{}", file.display(), path.join("::")));
        }
    }
    found
}

fn folders_without_orientation(sources: &Sources) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for file in sources.keys() {
        for folder in file.ancestors().skip(1) {
            let is_below_src = folder.starts_with("src") && folder != Path::new("src");
            let has_orientation = sources.get(&folder.join("mod.rs")).is_some_and(|text| text.starts_with("//!"));
            if is_below_src && !has_orientation {
                found.insert(format!("{} has no mod.rs that opens with a //! comment", folder.display()));
            }
        }
    }
    found
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn no_files_import_each_other() {
    assert_none(file_cycles(&imports_of_both_crates()));
}

#[test]
fn no_entries_of_a_folder_import_each_other() {
    assert_none(folder_cycles(&imports_of_both_crates()));
}

#[test]
fn modules_use_only_those_before_them_in_the_architecture_table() {
    let layers = layers_in(include_str!("../docs/internals/architecture.md"));
    assert_none(layer_violations(&Crate::parse(&repository(), LIBRARY), &layers));
}

#[test]
fn the_c_interface_uses_only_what_the_library_exports() {
    assert_none(internal_paths_in_capi(&Crate::parse(&repository(), LIBRARY)));
}

#[test]
fn every_folder_opens_with_an_orientation() {
    assert_none(folders_without_orientation(&repository()));
}

/// Shows on made-up trees that the checks above catch what they should.
mod self_test {
    use super::*;

    fn sources(files: &[(&str, &str)]) -> Sources {
        files.iter().map(|&(path, text)| (path.into(), text.to_owned())).collect()
    }

    fn library(files: &[(&str, &str)]) -> Crate {
        Crate::parse(&sources(files), LIBRARY)
    }

    /// The cycles in a crate where b.rs imports from a.rs, and a.rs holds `code`.
    fn cycles_with(code: &str) -> Vec<String> {
        let first = format!("pub struct A; {code}");
        file_cycles(&imports(&library(&[
            ("src/lib.rs", "mod a; mod b; mod facade; pub use b::B as Renamed;"),
            ("src/a.rs", &first),
            ("src/b.rs", "use crate::a::A; pub struct B; pub struct Other;"),
            ("src/facade.rs", "pub use crate::b::*;"),
        ])))
    }

    #[test]
    fn every_way_to_name_an_item_closes_a_cycle() {
        for code in [
            "use crate::b::B;",
            "use super::{b::{self, B as Alias}};",
            "use crate::Renamed;",
            "use crate::facade::B;",
            "use crate::b; fn f() { b::B::new(); }",
            "use crate::b::*; fn f(_: Vec<B>) {}",
            "use crate::facade::*; impl Trait for B {}",
            "fn f() { use crate::b::B; }",
            "fn f() -> super::b::B {}",
            "fn f() { assert!(matches!(x, crate::b::B)); }",
            "macro_rules! m { () => { $crate::b::B } }",
            "macro_rules! m { () => { use $crate::b::{B}; } }",
            "mod inner { use super::super::b::B; }",
            "#[cfg(not(test))] use crate::b::B;",
        ] {
            assert_eq!(cycles_with(code), ["cycle in src/:\n  a.rs -> b.rs (B)\n  b.rs -> a.rs (A)"], "{code}");
        }
    }

    #[test]
    fn comments_tests_and_other_crates_close_no_cycle() {
        for code in [
            "/// See [`crate::b::B`].\nfn f() {}",
            "#[cfg(test)] mod tests { use crate::b::B; }",
            "#[cfg(test)] mod absent;",
            "impl A { #[cfg(test)] fn f(_: crate::b::B) {} }",
            "fn f() { #[cfg(test)] crate::b::B::new(); }",
            "use other::b::B;",
            "use crate::b::*; struct B; fn f(_: B) {}",
        ] {
            assert_none(cycles_with(code));
        }
    }

    #[test]
    fn a_long_cycle_through_a_parent_is_caught() {
        let cycles = file_cycles(&imports(&library(&[
            ("src/lib.rs", "mod a;"),
            ("src/a/mod.rs", "mod b; mod c; struct Shared; fn f() { b::run(); }"),
            ("src/a/b.rs", "pub fn run() { super::c::step(); }"),
            ("src/a/c.rs", "use super::*; pub fn step(_: Shared) {}"),
        ])));
        let expected = "cycle in src/a/:\n  b.rs -> c.rs (step)\n  c.rs -> mod.rs (Shared)\n  mod.rs -> b.rs (run)";
        assert_eq!(cycles, [expected]);
    }

    #[test]
    fn siblings_may_import_through_the_re_exports_of_their_parent() {
        let found = imports(&library(&[
            ("src/lib.rs", "mod a;"),
            ("src/a/mod.rs", "mod b; mod c; pub use b::B; pub use c::C;"),
            ("src/a/b.rs", "use super::C; pub struct B;"),
            ("src/a/c.rs", "pub struct C;"),
        ]));
        assert_none(file_cycles(&found));
        assert_none(folder_cycles(&found));
    }

    #[test]
    fn a_cycle_through_a_folder_is_caught_where_its_files_have_none() {
        let found = imports(&library(&[
            ("src/lib.rs", "mod a; mod b;"),
            ("src/a/mod.rs", "pub mod high; pub mod low;"),
            ("src/a/high.rs", "use crate::b::B;"),
            ("src/a/low.rs", "pub struct Low;"),
            ("src/b.rs", "use crate::a::low::Low; pub struct B;"),
        ]));
        assert_none(file_cycles(&found));
        assert_eq!(folder_cycles(&found), ["cycle in src/:\n  a -> b.rs (B in high.rs)\n  b.rs -> a (Low)"]);
    }

    #[test]
    fn an_import_from_a_later_layer_and_a_missing_row_are_caught() {
        let layers = layers_in("Text.\n\n| Module | Holds |\n|---|---|\n| `a`, `b/` | both |\n");
        let library = library(&[
            ("src/lib.rs", "mod a; mod b; mod c;"),
            ("src/a.rs", "use crate::b::B;"),
            ("src/b.rs", "pub struct B;"),
            ("src/c.rs", ""),
        ]);
        let violations = Vec::from_iter(layer_violations(&library, &layers));
        assert_eq!(violations, ["src/a.rs uses B of the later module b", "the table has no row for c"]);
    }

    #[test]
    fn an_internal_path_in_the_c_interface_is_caught() {
        let library = library(&[
            ("src/lib.rs", "mod comm; pub use comm::Public; #[path = \"../capi/mod.rs\"] mod capi;"),
            ("src/comm.rs", "pub struct Public; pub struct Internal;"),
            ("capi/mod.rs", "mod comm; use comm::Own; use crate::Public;"),
            ("capi/comm.rs", "use super::super::comm::Internal; pub struct Own;"),
        ]);
        assert_eq!(internal_paths_in_capi(&library), ["capi/comm.rs uses crate::comm::Internal"]);
    }

    #[test]
    fn a_folder_without_an_orientation_is_caught() {
        let tree = sources(&[("src/a/mod.rs", "//! Text."), ("src/b/mod.rs", "mod x;"), ("src/c/x.rs", "//! Text.")]);
        assert_eq!(folders_without_orientation(&tree).len(), 2);
    }
}
