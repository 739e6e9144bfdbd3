//! The other crates that device code uses, which cargo builds for the GPU.
//!
//! A dependency is built only once rustc has failed to resolve its name, so host-only dependencies cost nothing. Cargo
//! builds a generated package that has just the named dependencies. In the author's own package, the host's
//! dependencies would turn on their features, such as `std`, for the device too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use jzon::JsonValue;
use tilewright_dsl::descriptor::Arch;

use crate::cache::Key;
use crate::cfg::Cfgs;
use crate::error::{Doing, Error, Result};
use crate::location::Location;
use crate::message::Message;
use crate::package::{Package, text};
use crate::toolchain::rustc::{TARGET, dep_info};
use crate::toolchain::{Toolchain, cargo};

/// The rest of the generated manifest. The profile has its own name so that the author's settings do not reach it.
const LIBRARY_AND_PROFILE: &str = "[lib]\nname = 'dependencies'\npath = 'lib.rs'\n\
    [profile.device]\ninherits = 'release'\nopt-level = 3\ncodegen-units = 1\nlto = false\ndebug = false\n\
    debug-assertions = false\noverflow-checks = false\nincremental = false\n";

const HOST_ONLY: &str = "keep its use under `#[cfg(not(target_arch = \"nvptx64\"))]`";

pub(crate) struct Dependencies<'a> {
    toolchain: &'a Toolchain,
    /// What the locations in `named` are relative to.
    folder: &'a Path,
    package: Option<Package>,
    /// The crates that the source names, and where it first names each.
    named: BTreeMap<String, Location>,
    built: Mutex<Vec<(Arch, Libraries)>>,
}

/// The dependencies, compiled for one architecture.
#[derive(Clone, Default)]
pub(crate) struct Libraries {
    /// Each library's folder is named after a hash of its contents, so these flags can stand for them in a cache key.
    pub flags: Vec<OsString>,
    /// Whether the DSL is among the libraries. If so, the kernel crate must use that copy.
    pub has_dsl: bool,
    pub inputs: Inputs,
}

/// What the dependencies were made from, as far as an author can change it.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    pub files: Vec<PathBuf>,
    pub variables: Vec<String>,
}

impl<'a> Dependencies<'a> {
    pub fn none(toolchain: &'a Toolchain, folder: &'a Path) -> Self {
        Self { toolchain, folder, package: None, named: BTreeMap::new(), built: Mutex::default() }
    }

    /// Adds the dependencies that rustc missed in the crate at `root`, and returns whether any is new.
    pub fn add_missing(&mut self, failure: &Error, root: &Path, conditions: &Cfgs) -> Result<bool> {
        let known = self.named.len();
        for message in failure.messages() {
            for name in message.unresolved_names().filter(|name| *name != "tilewright_dsl") {
                if self.package.is_none() {
                    self.package = Package::find(&self.folder.join(root), conditions.features())?;
                }
                if let (Some(package), Some(location)) = (&self.package, message.location())
                    && package.depends_on(name)
                {
                    self.named.entry(name.to_owned()).or_insert(location);
                }
            }
        }
        self.built = Mutex::default();
        Ok(self.named.len() > known)
    }

    pub fn libraries(&self, arch: Arch) -> Result<Libraries> {
        let Some(package) = self.package.as_ref().filter(|_| !self.named.is_empty()) else {
            return Ok(Libraries::default());
        };
        let mut built = self.built.lock().expect("nothing panics under this lock");
        if let Some((_, libraries)) = built.iter().find(|(other, _)| *other == arch) {
            return Ok(libraries.clone());
        }
        let libraries = self.build(package, arch)?;
        built.push((arch, libraries.clone()));
        Ok(libraries)
    }

    /// The inputs of all that has been built, or `None` if the source names no dependency.
    pub fn into_inputs(self) -> Option<Inputs> {
        let built = self.built.into_inner().expect("nothing panics under this lock");
        built.into_iter().map(|(_, libraries)| libraries.inputs).reduce(|mut all, more| {
            all.files.extend(more.files);
            all.variables.extend(more.variables);
            all
        })
    }

    fn build(&self, package: &Package, arch: Arch) -> Result<Libraries> {
        let flags = [self.toolchain.dependency_flags(arch), Cfgs::of_rustflags().flags()].concat().join("\x1f");
        let (project, _lock) = self.toolchain.cache.working_folder("cargo", &Key::default().with(&flags))?;
        self.write_project(package, &project)?;
        let cargo = || {
            let mut cargo = cargo::build(&project, &self.toolchain.rustc);
            // Cargo reads the author's registries and vendored sources from the working folder's configuration.
            cargo.args(["--profile=device", "--target", TARGET]).current_dir(&package.workspace);
            cargo.env("CARGO_ENCODED_RUSTFLAGS", &flags).env("RUSTC_BOOTSTRAP", "1");
            cargo
        };
        let graph = Graph::plan(cargo)?;
        let output = cargo().args(["--offline", "--message-format=json-diagnostic-rendered-ansi"]).output();
        let output = output.doing("run cargo in", &project)?;
        let events = String::from_utf8_lossy(&output.stdout);
        let events: Vec<_> = events.lines().filter_map(|line| jzon::parse(line).ok()).collect();
        if !output.status.success() {
            return Err(self.explain(&graph, &events, &String::from_utf8_lossy(&output.stderr)));
        }
        let inputs = inputs(package, &project, &events)?;
        Ok(Libraries { inputs, ..self.keep(&graph, &events, &project.join("target").join(TARGET))? })
    }

    fn write_project(&self, package: &Package, project: &Path) -> Result<()> {
        let manifest = package.manifest_with(self.named.keys().map(String::as_str))? + LIBRARY_AND_PROFILE;
        let lock = fs::read_to_string(package.workspace.join("Cargo.lock")).unwrap_or_default();
        for (name, text) in [("Cargo.toml", manifest.as_str()), ("Cargo.lock", &lock), ("lib.rs", "#![no_std]")] {
            fs::write(project.join(name), text).doing("write to", project)?;
        }
        Ok(())
    }

    /// Copies the libraries into the cache, because the next build may overwrite cargo's while they are in use.
    fn keep(&self, graph: &Graph, events: &[JsonValue], device_folder: &Path) -> Result<Libraries> {
        let mut libraries = Libraries::default();
        let artifacts = events.iter().filter(|event| event["reason"] == "compiler-artifact");
        let artifacts = artifacts.filter(|artifact| artifact["package_id"] != graph.root()["pkg_id"]);
        let mut artifacts: Vec<_> = artifacts.collect();
        artifacts.sort_by_key(|artifact| text(&artifact["package_id"]));
        for artifact in artifacts {
            let mut files = artifact["filenames"].members().map(|file| Path::new(text(file)));
            let file = if artifact["target"]["kind"].contains("proc-macro") {
                files.next()
            } else {
                files.find(|file| file.starts_with(device_folder) && file.extension().is_some_and(|it| it == "rlib"))
            };
            let Some((file, name)) = file.and_then(|file| Some((file, file.file_name()?))) else { continue };
            let contents = fs::read(file).doing("read", file)?;
            let key = Key::default().with(name.as_encoded_bytes()).with(&contents);
            let copy = |to: &Path| fs::write(to.join(name), &contents).doing("write to", to);
            let folder = self.toolchain.cache.entry("library", &key, copy)?;
            libraries.flags.push(OsString::from_iter(["-Ldependency=".as_ref(), folder.as_os_str()]));

            let is_dsl = artifact["target"]["name"] == "tilewright_dsl";
            let direct = graph.dependencies(graph.root()).find(|(_, unit)| unit["pkg_id"] == artifact["package_id"]);
            if let Some(crate_name) = direct.map(|(name, _)| name).or(is_dsl.then_some("tilewright_dsl")) {
                libraries.flags.push(OsString::from_iter([
                    format!("--extern={crate_name}=").into(),
                    OsString::from(folder.join(name)),
                ]));
            }
            libraries.has_dsl |= is_dsl;
        }
        Ok(libraries)
    }

    /// Reports a failure of cargo at the line that names the dependency, unless the author's own code is wrong.
    fn explain(&self, graph: &Graph, events: &[JsonValue], log: &str) -> Error {
        let names: Vec<_> = self.named.keys().map(|name| format!("`{name}`")).collect();
        let summary = format!("cannot compile {} for the GPU", names.join(", "));
        let Some(first) = events.iter().find(|event| event["message"]["level"] == "error") else {
            return Error::new(format!("{summary}\n{log}"));
        };
        let of_crate = events.iter().filter(|it| it["package_id"] == first["package_id"] && it["message"].is_object());
        let errors = Message::errors(of_crate.map(|event| Message(event["message"].clone())));
        let blamed = graph.dependencies(graph.root()).find_map(|(name, direct)| {
            Some((name, direct, graph.find_below(direct, &first["package_id"])?, self.named.get(name)?))
        });
        let Some((name, direct, failed, location)) = blamed else { return Error::of_messages(&summary, errors) };

        let culprit = text(&failed["target"]["name"]);
        let subject = if std::ptr::eq(direct, failed) {
            format!("`{name}`")
        } else {
            format!("`{name}` depends on `{culprit}`, which")
        };
        let lacks = |library: &&str| errors.iter().any(|error| error.misses_crate(library));
        if let Some(library) = ["std", "alloc"].into_iter().find(lacks) {
            let fix = if failed["features"].contains(library) {
                format!("turn off the feature `{library}` of `{culprit}`, usually with `default-features = false`")
            } else {
                format!("make `{culprit}` a `#![no_std]` crate without `alloc`")
            };
            let message = format!("{subject} needs `{library}`, and the GPU has only `core`");
            return Error::at(self.folder, location, &message, &format!("{fix}, or {HOST_ONLY}"));
        }
        if errors.iter().any(|error| error.location().is_some()) {
            return Error::of_messages(&summary, errors);
        }
        let message = format!("{subject} does not compile for the GPU: {}", text(&first["message"]["message"]));
        Error::at(self.folder, location, &message, &format!("choose the features that suit `no_std`, or {HOST_ONLY}"))
    }
}

/// Cargo's plan of a build, in which a *unit* is one run of rustc or of a build script.
struct Graph(JsonValue);

impl Graph {
    /// Planning also resolves the versions and fetches the crates.
    fn plan(build: impl Fn() -> Command) -> Result<Self> {
        let plan = || {
            let mut cargo = build();
            cargo.args(["--unit-graph", "-Zunstable-options"]);
            cargo
        };
        let purpose = "resolve the dependencies of device code";
        let graph = cargo::run_fetching(plan, purpose, "the dependencies of device code")?;
        jzon::parse(&graph).map(Self).map_err(|cause| Error::new(format!("cannot {purpose}: {cause}")))
    }

    fn unit(&self, index: &JsonValue) -> &JsonValue {
        &self.0["units"][index.as_usize().unwrap_or(usize::MAX)]
    }

    fn root(&self) -> &JsonValue {
        self.unit(&self.0["roots"][0])
    }

    /// The units that `unit` uses, each with its name in that unit's source.
    fn dependencies<'a>(&'a self, unit: &'a JsonValue) -> impl Iterator<Item = (&'a str, &'a JsonValue)> {
        unit["dependencies"].members().map(|edge| (text(&edge["extern_crate_name"]), self.unit(&edge["index"])))
    }

    /// The device's unit of `package` that `unit` is or needs. The units of build scripts and macros are the host's.
    fn find_below<'a>(&'a self, unit: &'a JsonValue, package: &JsonValue) -> Option<&'a JsonValue> {
        let (mut reached, mut next) = (vec![unit], 0);
        while let Some(&unit) = reached.get(next) {
            if unit["pkg_id"] == *package {
                return Some(unit);
            }
            for (_, below) in self.dependencies(unit) {
                if below["platform"] == TARGET && !reached.iter().any(|other| std::ptr::eq(*other, below)) {
                    reached.push(below);
                }
            }
            next += 1;
        }
        None
    }
}

/// The manifests and the lock file, and all that the path crates and their build scripts read.
fn inputs(package: &Package, project: &Path, events: &[JsonValue]) -> Result<Inputs> {
    // Cargo's own list holds the path crates' sources, and the files that their build scripts watch.
    let list = project.join("target").join(TARGET).join("device/libdependencies.d");
    let list = fs::read_to_string(&list).doing("read", &list)?.replace("\\ ", "\0");
    let mut files: Vec<PathBuf> = list.split_whitespace().skip(1).map(|file| file.replace('\0', " ").into()).collect();
    files.extend([
        package.manifest.clone(),
        package.workspace.join("Cargo.toml"),
        package.workspace.join("Cargo.lock"),
    ]);

    let mut variables = Vec::new();
    for event in events.iter().filter(|event| text(&event["package_id"]).starts_with("path+")) {
        if let Some(manifest) = event["manifest_path"].as_str() {
            files.push(manifest.into());
        }
        for library in event["filenames"].members().map(|file| Path::new(text(file))) {
            let stem = library.file_stem().unwrap_or_default().to_string_lossy();
            let list = library.with_file_name(format!("{}.d", stem.strip_prefix("lib").unwrap_or(&stem)));
            variables.extend(dep_info(&list).into_iter().flat_map(|(_, variables)| variables));
        }
        if let Some(out_dir) = event["out_dir"].as_str() {
            let printed = fs::read_to_string(Path::new(out_dir).with_file_name("output")).unwrap_or_default();
            let watched = printed.lines().filter_map(|line| line.split_once(":rerun-if-env-changed="));
            variables.extend(watched.map(|(_, name)| name.to_owned()));
            if !printed.contains(":rerun-if-") {
                let manifests = events.iter().filter(|other| other["package_id"] == event["package_id"]);
                let manifest = manifests.filter_map(|other| other["manifest_path"].as_str()).next();
                files.extend(manifest.and_then(|it| Path::new(it).parent()).into_iter().flat_map(own_entries));
            }
        }
    }
    // Cargo would run the build script every time for a file that is missing, or that the builder writes.
    files.retain(|file| file.exists() && !file.starts_with(project));
    Ok(Inputs { files, variables })
}

/// What a build script that watches nothing is taken to read: its package's folder, without other packages and builds.
fn own_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let out_dir = env::var_os("OUT_DIR").map(PathBuf::from).unwrap_or_default();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|it| it.path());
    visible.filter(move |path| {
        !out_dir.starts_with(path) && !["Cargo.toml", "CACHEDIR.TAG"].iter().any(|name| path.join(name).exists())
    })
}
