//! Reports the import cycles of the crates whose folders are its arguments.
//!
//! Among the children of a module, each taken with everything below it, imports must form no cycle. A parent and its
//! children may use each other. Re-exports are followed to the defining module, and `#[cfg(test)]` items are left out.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

type ItemPath = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` binds.
    imports: BTreeMap<String, ItemPath>,
    globs: Vec<ItemPath>,
    /// Every path that the module's text holds.
    mentions: Vec<ItemPath>,
    defined: Vec<String>,
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn read(&mut self, name: ItemPath, folder: &Path, items: Vec<Item>) {
        let mut module = Module::default();
        for item in items.into_iter().filter(|item| !is_test_only(item)) {
            match item {
                Item::Use(import) => module.import(Vec::new(), &import.tree),
                Item::Mod(child) => {
                    let child_name = child.ident.to_string();
                    let folder = folder.join(&child_name);
                    let files = [folder.with_extension("rs"), folder.join("mod.rs")];
                    let items = child.content.map_or_else(|| parse_first(&files), |(_, items)| items);
                    self.read([&name[..], &[child_name]].concat(), &folder, items);
                }
                other => module.scan(other.into_token_stream()),
            }
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` means in module `from`, if that lies in this crate.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<ItemPath> {
        const MAX_REEXPORTS: usize = 12;
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let module = self.0.get(from).filter(|_| depth < MAX_REEXPORTS)?;
        let child = [from, &path[..1]].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(from, rest, depth),
            "super" => self.resolve(from.split_last()?.1, rest, depth),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, depth).or(Some(child)),
            _ if module.defined.contains(first) => Some(from.to_vec()),
            _ => match module.imports.get(first) {
                Some(target) => self.resolve(from, &[target, rest].concat(), depth + 1),
                None => (module.globs.iter().filter(|glob| glob[0] != *first))
                    .find_map(|glob| self.resolve(from, &[glob, path].concat(), depth + 3)),
            },
        }
    }

    /// Each cycle, as lines that give an example of every import between its members.
    fn cycles(&self) -> Vec<String> {
        let mut imports = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.mentions {
                let Some(to) = self.resolve(from, path, 0) else { continue };
                if let Some(fork) = from.iter().zip(&to).position(|(left, right)| left != right) {
                    let example = format!("{} uses {}", from.join("::"), path.join("::"));
                    imports.entry((from[..=fork].join("::"), to[..=fork].join("::"))).or_insert(example);
                }
            }
        }
        let graph: DiGraphMap<&String, ()> = imports.keys().map(|(from, to)| (from, to)).collect();
        let describe = |members: Vec<&String>| {
            let inside = imports.iter().filter(|((from, to), _)| members.contains(&from) && members.contains(&to));
            inside.map(|((from, to), example)| format!("  {from} -> {to}: {example}\n")).collect()
        };
        tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1).map(describe).collect()
    }
}

impl Module {
    fn import(&mut self, prefix: ItemPath, tree: &UseTree) {
        let extended = |name: &syn::Ident| [&prefix[..], &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(it) => return self.import(extended(&it.ident), &it.tree),
            UseTree::Group(it) => return it.items.iter().for_each(|tree| self.import(prefix.clone(), tree)),
            UseTree::Glob(_) => {
                self.mentions.push(prefix.clone());
                return self.globs.push(prefix);
            }
            UseTree::Name(it) if it.ident == "self" => (prefix[prefix.len() - 1].clone(), prefix.clone()),
            UseTree::Name(it) => (it.ident.to_string(), extended(&it.ident)),
            UseTree::Rename(it) => (it.rename.to_string(), extended(&it.ident)),
        };
        self.mentions.push(path.clone());
        self.imports.insert(name, path);
    }

    /// Reads tokens and not syntax, so that paths inside macros count too.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = ItemPath::new();
        let mut colons = 0;
        for token in tokens.into_iter().map(Some).chain([None]) {
            match token {
                Some(TokenTree::Punct(it)) if it.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                Some(TokenTree::Ident(it)) if colons == 2 => path.push(it.to_string()),
                other => {
                    let before = std::mem::take(&mut path);
                    let defines = ["struct", "enum", "trait", "type", "fn", "const", "static"].map(|it| vec![it]);
                    match other {
                        Some(TokenTree::Ident(it)) if defines.iter().any(|keyword| before == *keyword) => {
                            self.defined.push(it.to_string());
                        }
                        Some(TokenTree::Ident(it)) => path.push(it.to_string()),
                        Some(TokenTree::Group(it)) => self.scan(it.stream()),
                        _ => {}
                    }
                    // A single word in lower case is far more often a variable than a module.
                    if before.len() > 1 || before.first().is_some_and(|word| word.starts_with(char::is_uppercase)) {
                        self.mentions.push(before);
                    }
                }
            }
            colons = 0;
        }
    }
}

fn is_test_only(item: &Item) -> bool {
    let text = item.to_token_stream().to_string();
    text.split('{').next().is_some_and(|head| head.contains("# [cfg (test)]"))
}

fn parse_first(files: &[std::path::PathBuf]) -> Vec<Item> {
    let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok());
    syn::parse_file(&text.unwrap_or_else(|| panic!("none of {files:?} can be read"))).expect("it is valid Rust").items
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for folder in std::env::args().skip(1) {
        let source = Path::new(&folder).join("src");
        let mut modules = Crate::default();
        modules.read(Vec::new(), &source, parse_first(&[source.join("lib.rs"), source.join("main.rs")]));
        for cycle in modules.cycles() {
            eprint!("error: modules of {folder} import each other in a circle:\n{cycle}");
            status = ExitCode::FAILURE;
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_cycles(source: &str) -> usize {
        let mut modules = Crate::default();
        modules.read(Vec::new(), Path::new(""), syn::parse_file(source).unwrap().items);
        modules.cycles().len()
    }

    #[test]
    fn a_cycle_is_found_however_it_is_spelled() {
        for back in ["use crate::a::A;", "use crate::A;", "use super::*; type C = A;", "m!(crate::a::f());"] {
            let source =
                format!("use a::A; mod a {{ use super::b::B; struct A; }} mod b {{ mod c {{}} struct B; {back} }}");
            assert_eq!(count_cycles(&source), 1, "{back}");
        }
    }

    #[test]
    fn parents_and_tests_may_import_back() {
        assert_eq!(count_cycles("struct P; use a::A; mod a { use super::P; struct A; }"), 0);
        assert_eq!(count_cycles("mod a { use crate::b; } mod b { #[cfg(test)] mod t { use crate::a; } }"), 0);
    }
}
