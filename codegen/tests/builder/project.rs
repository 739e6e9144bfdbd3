//! A file of kernels with a cache of its own. Every path has a space in it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use tilewright_codegen::{Arch, Builder, Error, Kernel};

pub const FILL: &str = "use tilewright_dsl::prelude::*;

#[kernel]
fn fill(mut values: DisjointSlice<u32>) {
    values.iter_mut().for_each(|(_, value)| *value = 12345);
    thread::sync_threads();
}
";

/// Shell commands that take the builder's flag against jump threading out of rustc's arguments.
pub const WITH_JUMP_THREADING: &str =
    r#"for flag; do shift; case $flag in *JumpThreading) ;; *) set -- "$@" "$flag";; esac; done"#;

/// Names the project that a child process builds.
pub const CHILD: &str = "BUILDER_TEST_PROJECT";

pub const DSL: &str = env!("DEP_TILEWRIGHT_DSL_SOURCE");

/// A cache with `core`, the macros and the DSL, which take too long to build for each test.
static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, cache) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernel cache"));
    fs::write(folder.path().join("empty.rs"), "").unwrap();
    for arch in [Arch::Sm80, Arch::Sm90a] {
        Builder::new(folder.path().join("empty.rs")).arch(arch).cache(&cache).build().unwrap();
    }
    cache
});

pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new(kernels: &str) -> Self {
        if let Some(folder) = env::var_os(CHILD) {
            let built = builder(Path::new(&folder)).build().inspect_err(|error| eprintln!("{error}"));
            std::process::exit(built.is_err().into());
        }
        let project = Self(tempfile::Builder::new().prefix("my project").tempdir().unwrap());
        fs::create_dir(project.path("the cache")).unwrap();
        for library in fs::read_dir(&*LIBRARIES).unwrap().map(Result::unwrap) {
            if ["core-", "macros-", "dsl-"].iter().any(|kind| library.file_name().to_string_lossy().starts_with(kind)) {
                symlink(library.path(), project.path("the cache").join(library.file_name())).unwrap();
            }
        }
        project.write(kernels);
        project.before_rustc("");
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, kernels: &str) {
        fs::write(self.path("my kernels.rs"), kernels).unwrap();
    }

    pub fn file(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Makes the project a cargo package, with this after `[dependencies]` in its manifest.
    pub fn manifest(&self, dependencies: &str) {
        // Cargo would take two tests' packages of one name, in one target folder, for the same package.
        let name = std::thread::current().name().unwrap().replace(':', "_");
        let tables = "[lib]\nname = 'mine'\npath = 'my kernels.rs'\n[workspace]\n[dependencies]";
        self.file("Cargo.toml", &format!("[package]\nname = '{name}'\nedition = '2024'\n{tables}\n{dependencies}"));
    }

    /// Locks the package to this repository's versions, which cargo has already fetched.
    pub fn lock(&self) {
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../Cargo.lock"), self.path("Cargo.lock")).unwrap();
    }

    pub fn script(&self, name: &str, commands: &str) {
        // A file that this process holds open while another thread forks cannot be run, so a child writes it.
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#]).arg(self.path(name)).arg(commands);
        assert!(shell.status().unwrap().success());
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Has the builder's rustc run these shell commands first.
    pub fn before_rustc(&self, commands: &str) {
        let log = self.path("passes");
        self.script(
            "device rustc",
            &format!("echo \"$TILEWRIGHT_DEVICE_PASS\" >> {log:?}\n{commands}\nexec rustc \"$@\""),
        );
    }

    /// How often rustc has been started on an entry point.
    pub fn compilations(&self) -> usize {
        fs::read_to_string(self.path("passes")).unwrap().matches("entry:").count()
    }

    pub fn builder(&self) -> Builder {
        builder(self.0.path())
    }

    /// A builder whose cache outlives the test, for dependencies that are slow to compile.
    pub fn lasting_builder(&self) -> Builder {
        Builder::new(self.path("my kernels.rs")).cache(&*LIBRARIES)
    }

    pub fn build(&self) -> Result<Vec<Kernel>, Error> {
        self.builder().build()
    }

    pub fn ptx(&self) -> String {
        self.build().unwrap().remove(0).ptx
    }

    /// The same build in a process of its own: the current test again, which gets no further than [`Project::new`].
    pub fn child(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        // With one thread, the harness would print the test's name before the builder's first line.
        command
            .args(["--exact", "--nocapture", "--test-threads=2", std::thread::current().name().unwrap()])
            .env(CHILD, self.0.path());
        command
    }

    /// The cache's folders whose names begin so.
    pub fn cached(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("the cache")).unwrap().map(Result::unwrap);
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        named.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }
}

fn builder(folder: &Path) -> Builder {
    Builder::new(folder.join("my kernels.rs"))
        .cache(folder.join("the cache"))
        .rustc(folder.join("device rustc"))
        .prebuilt(folder.join("prebuilt"))
}
