//! Follows each path, through `use` declarations, re-exports and globs, to the file that defines its name.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::modules::{Crate, ModuleId, ROOT, Segments};

/// A name that one file mentions and another defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub importer: PathBuf,
    pub definer: PathBuf,
    pub name: String,
}

/// Every import between two files of the crate. A re-export is an import too. To name a module is none.
pub fn imports(parsed: &Crate) -> BTreeSet<Import> {
    let mut resolver = Resolver { parsed, lookups_in_progress: Vec::new() };
    let mut imports = BTreeSet::new();
    for (id, module) in parsed.modules.iter().enumerate() {
        for path in &module.paths {
            for target in resolver.resolve(id, path) {
                let Target::Item { owner, name } = target else { continue };
                let definer = parsed.modules[owner].file.clone();
                if definer != module.file {
                    imports.insert(Import { importer: module.file.clone(), definer, name });
                }
            }
        }
    }
    imports
}

/// The paths that the files in `folder` spell from the crate's root, without their leading `crate` or `super`s.
pub fn paths_from_root(parsed: &Crate, folder: &str) -> BTreeSet<(PathBuf, Segments)> {
    let mut found = BTreeSet::new();
    for (id, module) in parsed.modules.iter().enumerate() {
        if !module.file.starts_with(folder) {
            continue;
        }
        for path in module.paths.iter().chain(&module.globs) {
            let (start, rest) = follow_keywords(parsed, id, path);
            if start == ROOT && !rest.is_empty() {
                found.insert((module.file.clone(), rest.to_vec()));
            }
        }
    }
    found
}

/// Follows the leading `crate`, `super` and `self` of a path. Returns the module they lead to, and the other segments.
fn follow_keywords<'a>(parsed: &Crate, mut module: ModuleId, mut path: &'a [String]) -> (ModuleId, &'a [String]) {
    while let Some((first, rest)) = path.split_first() {
        match first.as_str() {
            "crate" => module = ROOT,
            "super" => module = parsed.modules[module].parent.unwrap_or(ROOT),
            "self" => {}
            _ => break,
        }
        path = rest;
    }
    (module, path)
}

/// What a name stands for. A name can have several targets, since a module and a function may share it.
enum Target {
    Module(ModuleId),
    Item { owner: ModuleId, name: String },
    OutsideCrate,
}

struct Resolver<'a> {
    parsed: &'a Crate,
    /// Stops the recursion where globs lead in a circle, or where `use name;` exports a macro under its own name.
    lookups_in_progress: Vec<(ModuleId, String)>,
}

impl Resolver<'_> {
    fn resolve(&mut self, from: ModuleId, path: &[String]) -> Vec<Target> {
        let (mut module, names) = follow_keywords(self.parsed, from, path);
        for (index, name) in names.iter().enumerate() {
            let targets = self.look_up(module, name);
            if targets.is_empty() {
                // A name that is sought in another module and has no visible definition there is made by a macro.
                let is_made_by_macro = module != from && self.parsed.modules[module].globs.is_empty();
                let item = Target::Item { owner: module, name: name.clone() };
                return vec![if is_made_by_macro { item } else { Target::OutsideCrate }];
            }
            let is_last = index + 1 == names.len();
            match first_module(&targets) {
                Some(next) if !is_last => module = next,
                // Any further segments are variants or associated items.
                _ => return targets,
            }
        }
        vec![Target::Module(module)]
    }

    fn look_up(&mut self, id: ModuleId, name: &str) -> Vec<Target> {
        let module = &self.parsed.modules[id];
        let mut targets = Vec::new();
        if let Some(&child) = module.children.get(name) {
            targets.push(Target::Module(child));
        }
        if module.definitions.contains(name) {
            targets.push(Target::Item { owner: id, name: name.to_owned() });
        }

        let lookup = (id, name.to_owned());
        if self.lookups_in_progress.contains(&lookup) {
            return targets;
        }
        self.lookups_in_progress.push(lookup);
        for alias in module.aliases.iter().filter(|alias| alias.name == name) {
            targets.extend(self.resolve(id, &alias.path));
        }
        if targets.is_empty() {
            for glob in &module.globs {
                if let Some(source) = first_module(&self.resolve(id, glob)) {
                    targets.extend(self.look_up(source, name));
                }
            }
        }
        self.lookups_in_progress.pop();
        targets
    }
}

fn first_module(targets: &[Target]) -> Option<ModuleId> {
    targets.iter().find_map(|target| match target {
        Target::Module(id) => Some(*id),
        _ => None,
    })
}
