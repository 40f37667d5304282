//! Parses a crate into its modules, with the names that each defines and the paths that each mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::fold::{self, Fold};
use syn::{Attribute, Item, UseTree};

/// The text of each source file, by its path in the repository.
pub type Sources = BTreeMap<PathBuf, String>;

/// The segments of a Rust path, such as `crate`, `sys` and `View`.
pub type Segments = Vec<String>;

/// An index into [`Crate::modules`].
pub type ModuleId = usize;

pub const ROOT: ModuleId = 0;

/// The modules of a crate, without the code under `#[cfg(test)]`.
pub struct Crate {
    pub modules: Vec<Module>,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: BTreeMap<String, ModuleId>,
    /// The names of the items that the module defines, other than modules.
    pub definitions: BTreeSet<String>,
    /// The names that `use` declarations bring in. Those within a function count for the whole module.
    pub aliases: Vec<Alias>,
    /// The paths before `::*` in `use` declarations.
    pub globs: Vec<Segments>,
    /// Every path in the module's `use` declarations, code and macros.
    pub paths: BTreeSet<Segments>,
}

pub struct Alias {
    pub name: String,
    pub path: Segments,
}

impl Crate {
    pub fn parse(sources: &Sources, root_file: &str) -> Crate {
        let mut parsed = Crate { modules: Vec::new() };
        let root_file = Path::new(root_file);
        parsed.add_module(sources, None, root_file, root_file.parent().unwrap(), parse_file(sources, root_file));
        parsed
    }

    /// Adds a module and its descendants. `folder` is where the files of its children are.
    fn add_module(
        &mut self,
        sources: &Sources,
        parent: Option<ModuleId>,
        file: &Path,
        folder: &Path,
        items: Vec<Item>,
    ) -> ModuleId {
        let id = self.modules.len();
        self.modules.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            if is_test_only(attributes(&item)) {
                continue;
            }
            let Item::Mod(child) = item else {
                self.modules[id].add_definitions(&item);
                self.modules[id].fold_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let child_id = if let Some((_, items)) = child.content {
                self.add_module(sources, Some(id), file, &folder.join(&name), items)
            } else {
                let child_file = match path_attribute(&child.attrs) {
                    Some(relative) => without_dots(&file.with_file_name(relative)),
                    None => module_file(sources, &folder.join(&name)),
                };
                let items = parse_file(sources, &child_file);
                self.add_module(sources, Some(id), &child_file, &folder_of_children(&child_file), items)
            };
            self.modules[id].children.insert(name, child_id);
        }
        id
    }
}

impl Module {
    fn add_definitions(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => &item.ident,
            Item::Enum(item) => &item.ident,
            Item::Fn(item) => &item.sig.ident,
            Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => name,
            Item::Static(item) => &item.ident,
            Item::Struct(item) => &item.ident,
            Item::Trait(item) => &item.ident,
            Item::Type(item) => &item.ident,
            Item::Union(item) => &item.ident,
            _ => return,
        };
        self.definitions.insert(name.to_string());
    }

    fn add_use_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |last: &syn::Ident| {
            let mut path = prefix.to_vec();
            if last != "self" || path.is_empty() {
                path.push(last.to_string());
            }
            path
        };
        match tree {
            UseTree::Path(tree) => self.add_use_tree(&extended(&tree.ident), &tree.tree),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use_tree(prefix, tree);
                }
            }
            UseTree::Glob(_) => self.globs.push(prefix.to_vec()),
            UseTree::Name(tree) => {
                let path = extended(&tree.ident);
                self.add_alias(path.last().unwrap().clone(), path);
            }
            UseTree::Rename(tree) => self.add_alias(tree.rename.to_string(), extended(&tree.ident)),
        }
    }

    fn add_alias(&mut self, name: String, path: Segments) {
        self.paths.insert(path.clone());
        self.aliases.push(Alias { name, path });
    }

    /// The body of a macro need not be Rust, so every run of names joined by `::` counts as a path.
    fn add_paths_in_macro(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) => {
                    if punctuation != "::" {
                        path.clear();
                    }
                    let is_field_or_method = punctuation == ".";
                    if !is_field_or_method {
                        path.push(name.to_string());
                        self.paths.insert(path.clone());
                    }
                }
                TokenTree::Group(group) => {
                    // In `use a::{b, c};` the path so far is the prefix of each name in the braces.
                    let braces = TokenStream::from(TokenTree::Group(group.clone()));
                    match syn::parse2::<UseTree>(braces) {
                        Ok(tree) if punctuation == "::" => self.add_use_tree(&path, &tree),
                        _ => self.add_paths_in_macro(group.stream()),
                    }
                    path.clear();
                }
                TokenTree::Literal(_) => path.clear(),
            }
            punctuation.clear();
        }
    }
}

/// Collects the paths. `Fold` serves as the visitor because cbindgen's build of syn has it, and lacks `Visit`.
impl Fold for Module {
    fn fold_path(&mut self, path: syn::Path) -> syn::Path {
        if path.leading_colon.is_none() {
            self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        fold::fold_path(self, path)
    }

    fn fold_item_use(&mut self, item: syn::ItemUse) -> syn::ItemUse {
        if item.leading_colon.is_none() {
            self.add_use_tree(&[], &item.tree);
        }
        item
    }

    fn fold_macro(&mut self, call: syn::Macro) -> syn::Macro {
        self.add_paths_in_macro(call.tokens.clone());
        fold::fold_macro(self, call)
    }

    fn fold_attribute(&mut self, attribute: Attribute) -> Attribute {
        attribute
    }

    fn fold_visibility(&mut self, visibility: syn::Visibility) -> syn::Visibility {
        visibility
    }

    fn fold_field(&mut self, field: syn::Field) -> syn::Field {
        if is_test_only(&field.attrs) { field } else { fold::fold_field(self, field) }
    }

    fn fold_field_value(&mut self, field: syn::FieldValue) -> syn::FieldValue {
        if is_test_only(&field.attrs) { field } else { fold::fold_field_value(self, field) }
    }

    fn fold_variant(&mut self, variant: syn::Variant) -> syn::Variant {
        if is_test_only(&variant.attrs) { variant } else { fold::fold_variant(self, variant) }
    }

    fn fold_arm(&mut self, arm: syn::Arm) -> syn::Arm {
        if is_test_only(&arm.attrs) { arm } else { fold::fold_arm(self, arm) }
    }

    fn fold_impl_item_fn(&mut self, method: syn::ImplItemFn) -> syn::ImplItemFn {
        if is_test_only(&method.attrs) { method } else { fold::fold_impl_item_fn(self, method) }
    }

    fn fold_stmt(&mut self, statement: syn::Stmt) -> syn::Stmt {
        if is_test_only(statement_attributes(&statement)) { statement } else { fold::fold_stmt(self, statement) }
    }
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn statement_attributes(statement: &syn::Stmt) -> &[Attribute] {
    use syn::{Expr, Stmt};
    match statement {
        Stmt::Item(item) => attributes(item),
        Stmt::Local(local) => &local.attrs,
        Stmt::Macro(call) => &call.attrs,
        Stmt::Expr(Expr::Block(block), _) => &block.attrs,
        Stmt::Expr(Expr::Call(call), _) => &call.attrs,
        Stmt::Expr(Expr::If(branch), _) => &branch.attrs,
        Stmt::Expr(Expr::MethodCall(call), _) => &call.attrs,
        Stmt::Expr(Expr::Return(exit), _) => &exit.attrs,
        _ => &[],
    }
}

/// True for `#[cfg(test)]` and `#[cfg(all(test, ..))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        syn::Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string().replace(' ', "");
            condition == "test" || condition.starts_with("all(test,")
        }
        _ => false,
    })
}

/// The value of a `#[path = ".."]` attribute.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}

/// Chooses between `name.rs` and `name/mod.rs`.
fn module_file(sources: &Sources, stem: &Path) -> PathBuf {
    let plain = stem.with_extension("rs");
    if sources.contains_key(&plain) { plain } else { stem.join("mod.rs") }
}

fn folder_of_children(file: &Path) -> PathBuf {
    if file.ends_with("mod.rs") { file.parent().unwrap().to_owned() } else { file.with_extension("") }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            result.pop();
        } else {
            result.push(component);
        }
    }
    result
}

fn parse_file(sources: &Sources, file: &Path) -> Vec<Item> {
    let text = sources.get(file).unwrap_or_else(|| panic!("{} is missing", file.display()));
    syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}
