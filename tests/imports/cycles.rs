//! Finds the cycles among files, and among the entries of a folder, and describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::resolve::Import;

/// For each importer and each of its definers, the imported names.
type Graph = BTreeMap<PathBuf, BTreeMap<PathBuf, BTreeSet<String>>>;

/// The most names that a description lists for one importer and one definer.
const NAMES_SHOWN: usize = 6;

/// Describes each set of files that import each other, directly or not.
pub fn file_cycles(imports: &BTreeSet<Import>) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        let definers = graph.entry(import.importer.clone()).or_default();
        definers.entry(import.definer.clone()).or_default().insert(import.name.clone());
    }
    describe_cycles(&graph)
}

/// Describes each set of entries of one folder that import each other. A subfolder stands for all files below it.
pub fn folder_cycles(imports: &BTreeSet<Import>) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        let folder = common_folder(&[&import.importer, &import.definer]);
        let entry_holding = |file: &Path| file.iter().take(folder.iter().count() + 1).collect::<PathBuf>();
        let importer = entry_holding(&import.importer);
        let name = match import.importer.strip_prefix(&importer) {
            Ok(file) if importer != import.importer => format!("{} in {}", import.name, file.display()),
            _ => import.name.clone(),
        };
        graph.entry(importer).or_default().entry(entry_holding(&import.definer)).or_default().insert(name);
    }
    describe_cycles(&graph)
}

/// Describes each strongly connected component: a set of nodes of which each can reach every other.
fn describe_cycles(graph: &Graph) -> Vec<String> {
    let reachable: BTreeMap<_, _> = graph.keys().map(|node| (node, reachable_from(graph, node))).collect();
    let mut components = BTreeSet::new();
    for (node, others) in &reachable {
        let leads_back = |other: &&PathBuf| reachable.get(other).is_some_and(|nodes| nodes.contains(node));
        let component: Vec<&PathBuf> = others.iter().copied().filter(leads_back).collect();
        if !component.is_empty() {
            components.insert(component);
        }
    }
    components.iter().map(|component| describe(graph, component)).collect()
}

fn reachable_from<'a>(graph: &'a Graph, start: &'a PathBuf) -> BTreeSet<&'a PathBuf> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(node) = pending.pop() {
        let Some(definers) = graph.get(node) else { continue };
        for definer in definers.keys() {
            if reached.insert(definer) {
                pending.push(definer);
            }
        }
    }
    reached
}

/// Writes one line for each member of the cycle, with what it imports from the other members.
fn describe(graph: &Graph, members: &[&PathBuf]) -> String {
    let folder = common_folder(members);
    let short = |path: &Path| path.strip_prefix(&folder).unwrap().display().to_string();
    let mut text = format!("cycle in {}/:", folder.display());
    for &member in members {
        let mut edges = Vec::new();
        for (definer, names) in &graph[member] {
            if members.contains(&definer) {
                edges.push(format!("{} ({})", short(definer), list_names(names)));
            }
        }
        text += &format!("\n  {} -> {}", short(member), edges.join(", "));
    }
    text
}

fn list_names(names: &BTreeSet<String>) -> String {
    let mut shown: Vec<String> = names.iter().take(NAMES_SHOWN).cloned().collect();
    if names.len() > NAMES_SHOWN {
        shown.push(format!("{} more", names.len() - NAMES_SHOWN));
    }
    shown.join(", ")
}

/// The deepest folder that holds all of two or more different paths.
fn common_folder(paths: &[&PathBuf]) -> PathBuf {
    let holds_all = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder));
    paths[0].ancestors().find(holds_all).unwrap().to_owned()
}
