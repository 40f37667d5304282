//! Imports run one way: a module uses only those that the manual's table names before it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension().is_some_and(|it| it == "rs")).then(|| path.to_owned())),
    }
}

/// The modules in the first column of the table, in order.
fn layers() -> Vec<&'static str> {
    let table = include_str!("../docs/architecture.md").split("\n\n").find(|it| it.starts_with("| Module |")).unwrap();
    let cells = table.lines().skip(2).map(|row| row.split('|').nth(1).unwrap());
    cells.flat_map(|cell| cell.split(',')).map(|name| name.trim_matches([' ', '`', '/'])).collect()
}

/// What a file names at the crate's root. `depth` is 1 for a module's own file.
fn imports(text: &str, depth: usize) -> Vec<&str> {
    let way_up = "super::".repeat(depth);
    let starts = text.match_indices("crate::").chain(text.match_indices(&way_up));
    // In a file's own tests, `super` is that file.
    let tests = text.find("mod tests {").unwrap_or(text.len());
    let rests =
        starts.filter(|&(at, start)| start == "crate::" || at < tests).map(|(at, start)| &text[at + start.len()..]);
    rests.map(|rest| &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap()]).collect()
}

#[test]
fn imports_run_one_way() {
    let (root, layers) = (Path::new(env!("CARGO_MANIFEST_DIR")), layers());
    let place = |name: &str| layers.iter().position(|layer| *layer == name);
    for path in [root.join("src"), root.join("capi")].iter().flat_map(|folder| sources(folder)) {
        let within = path.strip_prefix(root.join("src")).or(path.strip_prefix(root)).unwrap().with_extension("");
        let module = within.iter().next().unwrap().to_str().unwrap();
        if ["lib", "simulation"].contains(&module) {
            continue;
        }
        let own = place(module).unwrap_or_else(|| panic!("docs/architecture.md has no row for {module}"));
        let text = fs::read_to_string(&path).unwrap();
        for name in imports(&text, within.iter().filter(|part| *part != "mod").count()) {
            // Under test, the simulation stands in for the system.
            let is_allowed = place(name).is_some_and(|other| other <= own) || (module, name) == ("sys", "simulation");
            assert!(is_allowed, "{} uses crate::{name}, which is no module above it", path.display());
        }
    }
}

#[test]
fn both_ways_to_the_root_are_seen() {
    assert_eq!(imports("use crate::comm::Core; use super::super::relay; use super::near;", 2), ["comm", "relay"]);
}
