//! The cargo package that a kernel crate belongs to: its declared dependencies, and the workspace that locks them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use jzon::{JsonValue, stringify as quote};
use toml::de::{DeTable, DeValue};

use crate::cache::build_script_out_dir;
use crate::error::{Doing, Error, Result};
use crate::toolchain::cargo;
use crate::toolchain::rustc::run;

pub(crate) struct Package {
    pub manifest: PathBuf,
    /// The folder of the `Cargo.lock` that the host is built with.
    pub workspace: PathBuf,
    /// The package's entry in `cargo metadata`, in which workspace inheritance is already resolved.
    metadata: JsonValue,
    /// The package's cargo features that are on.
    features: Vec<String>,
}

/// The folder of the package that holds `file`.
pub(crate) fn folder_of(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    file.ancestors().find(|folder| folder.join("Cargo.toml").is_file()).map(Path::to_owned)
}

/// The root of the workspace that is building the package `name`, which lies in `folder`.
///
/// Cargo does not tell a build script, and the package may be a dependency from outside that workspace. So this takes
/// the first workspace that locks the package: the one where cargo was started, or the one around the target folder.
/// Failing those, it takes the package's own.
pub(crate) fn workspace_of(name: &str, folder: &Path) -> PathBuf {
    let around = |folder: &Path| {
        let mut locate = cargo::command("locate-project");
        locate.args(["--workspace", "--message-format=plain"]).current_dir(folder);
        Path::new(run(&mut locate, "find the workspace").ok()?.trim_end()).parent().map(Path::to_owned)
    };
    let locks_package = |root: &PathBuf| {
        let lock = fs::read_to_string(root.join("Cargo.lock")).unwrap_or_default();
        lock.lines().any(|line| line == format!("name = \"{name}\""))
    };
    let hints = build_script_out_dir().map(|out_dir| [env::var_os("PWD").map(PathBuf::from), Some(out_dir)]);
    let outer = hints.into_iter().flatten().flatten().filter_map(|hint| around(&hint)).find(locks_package);
    outer.or_else(|| around(folder)).unwrap_or_else(|| folder.to_owned())
}

impl Package {
    /// The package whose build script this is, or else the one that holds the crate root `root`.
    pub fn find(root: &Path, features: Vec<String>) -> Result<Option<Self>> {
        let of_script = build_script_out_dir().and(env::var_os("CARGO_MANIFEST_DIR")).map(PathBuf::from);
        let Some(folder) = of_script.or_else(|| folder_of(root)) else { return Ok(None) };
        let manifest = folder.join("Cargo.toml");
        // With dependencies, this command would download every crate in the lock file.
        let mut command = cargo::command("metadata");
        command.args(["--no-deps", "--offline", "--format-version=1", "--manifest-path"]).arg(&manifest);
        let purpose = format!("read the dependencies in {}", manifest.display());
        let metadata = jzon::parse(&run(&mut command, &purpose)?)
            .map_err(|cause| Error::new(format!("cannot {purpose}: {cause}")))?;
        let real = fs::canonicalize(&manifest).doing("find", &manifest)?;
        let is_this =
            |package: &&JsonValue| fs::canonicalize(text(&package["manifest_path"])).is_ok_and(|it| it == real);
        let Some(metadata) = metadata["packages"].members().find(is_this).cloned() else { return Ok(None) };
        Ok(Some(Self { workspace: workspace_of(text(&metadata["name"]), &folder), manifest, metadata, features }))
    }

    /// Whether the package's code can name a dependency `name`.
    pub fn depends_on(&self, name: &str) -> bool {
        self.declarations(name).next().is_some()
    }

    /// The manifest of a package that has only the dependencies `names`. It takes this package's name and version, so
    /// that this package's entry in the lock file applies to it.
    pub fn manifest_with<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<String> {
        let (name, version) = (self.metadata["name"].dump(), self.metadata["version"].dump());
        let mut manifest = format!("[package]\nname = {name}\nversion = {version}\nedition = '2024'\n[workspace]\n");
        for declaration in names.flat_map(|name| self.declarations(name)) {
            manifest += &self.table(declaration);
        }
        Ok(manifest + &self.patches()?)
    }

    /// A dependency has one declaration for each platform that lists it.
    fn declarations(&self, name: &str) -> impl Iterator<Item = &JsonValue> {
        let is_on = |declaration: &JsonValue| {
            let key = key(declaration);
            let turns_on =
                |value: &str| value.strip_prefix("dep:").or(value.split_once('/').map(|it| it.0)) == Some(key);
            declaration["optional"] == false || self.feature_values().any(turns_on)
        };
        let declarations = self.metadata["dependencies"].members();
        declarations.filter(move |it| it["kind"].is_null() && crate_name(it) == name && is_on(it))
    }

    /// What the package's active features turn on, such as `dep:glam` and `glam?/libm`.
    fn feature_values(&self) -> impl Iterator<Item = &str> {
        self.features.iter().flat_map(|feature| self.metadata["features"][feature.as_str()].members()).map(text)
    }

    /// A declaration as TOML. A JSON string or list of strings is valid TOML too.
    fn table(&self, declaration: &JsonValue) -> String {
        let key = key(declaration);
        let forwarded = self.feature_values().filter_map(|value| value.split_once('/'));
        let forwarded = forwarded.filter(|(to, _)| to.trim_end_matches('?') == key).map(|(_, feature)| feature);
        let features: Vec<_> = declaration["features"].members().map(text).chain(forwarded).collect();
        let mut fields = vec![("features", quote(features))];
        for (field, from) in
            [("default-features", "uses_default_features"), ("path", "path"), ("registry-index", "registry")]
        {
            fields.extend((!declaration[from].is_null()).then(|| (field, declaration[from].dump())));
        }
        if declaration["rename"].is_string() {
            fields.push(("package", declaration["name"].dump()));
        }
        let git = text(&declaration["source"]).strip_prefix("git+");
        if let Some(source) = git {
            let (url, reference) = source.split_once('?').unwrap_or((source, ""));
            fields.push(("git", quote(url)));
            fields.extend(reference.split_once('=').map(|(kind, name)| (kind, quote(name))));
        }
        // `*` stands for a missing requirement too, but does not match a prerelease.
        if declaration["req"] != "*" || (git.is_none() && declaration["path"].is_null()) {
            fields.push(("version", declaration["req"].dump()));
        }
        let platform = declaration["target"].as_str().map(|it| format!("target.{}.", quote(it))).unwrap_or_default();
        let lines: String = fields.iter().map(|(field, value)| format!("{field} = {value}\n")).collect();
        format!("[{platform}dependencies.{key}]\n{lines}")
    }

    /// The workspace's `[patch]` tables, with absolute paths. `cargo metadata` does not report them.
    fn patches(&self) -> Result<String> {
        let path = self.workspace.join("Cargo.toml");
        let manifest = fs::read_to_string(&path).doing("read", &path)?;
        let manifest = DeTable::parse(&manifest).map_err(|cause| Error::new(format!("{}: {cause}", path.display())))?;
        let mut patches = String::new();
        for (source, crates) in manifest.get_ref().get("patch").into_iter().flat_map(|it| entries(it.get_ref())) {
            for (name, patch) in entries(crates) {
                let _ = writeln!(patches, "[patch.{}.{name}]", quote(source));
                for (field, value) in entries(patch).filter_map(|(field, value)| Some((field, value.as_str()?))) {
                    let value = if field == "path" { self.workspace.join(value) } else { value.into() };
                    let _ = writeln!(patches, "{field} = {}", quote(value.to_string_lossy().as_ref()));
                }
            }
        }
        Ok(patches)
    }
}

/// A JSON string's text, or nothing.
pub(crate) fn text(json: &JsonValue) -> &str {
    json.as_str().unwrap_or_default()
}

fn entries<'a>(table: &'a DeValue<'a>) -> impl Iterator<Item = (&'a str, &'a DeValue<'a>)> {
    table.as_table().into_iter().flatten().map(|(key, value)| (key.get_ref().as_ref(), value.get_ref()))
}

/// A dependency's name in the manifest.
fn key(declaration: &JsonValue) -> &str {
    declaration["rename"].as_str().unwrap_or(text(&declaration["name"]))
}

/// A dependency's name in source code. A path crate's `[lib]` table may set it.
fn crate_name(declaration: &JsonValue) -> String {
    let of_library = || {
        let folder = declaration["path"].as_str().filter(|_| declaration["rename"].is_null())?;
        let manifest = fs::read_to_string(Path::new(folder).join("Cargo.toml")).ok()?;
        let manifest = DeTable::parse(&manifest).ok()?;
        Some(manifest.get_ref().get("lib")?.get_ref().get("name")?.get_ref().as_str()?.to_owned())
    };
    of_library().unwrap_or_else(|| key(declaration).replace('-', "_"))
}
