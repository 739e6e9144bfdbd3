//! `tilewright new`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Global, Verdict, console};

/// Each file's path in the new crate, and its text.
macro_rules! templates {
    ($($path:literal $template:literal,)*) => {
        &[$(($path, include_str!(concat!("../../template/", $template, ".in")))),*]
    };
}

const FILES: &[(&str, &str)] = templates! {
    "Cargo.toml" "Cargo.toml",
    "build.rs" "build.rs",
    "src/kernels.rs" "src/kernels.rs",
    "src/lib.rs" "src/lib.rs",
    "src/main.rs" "src/main.rs",
    "tests/kernels.rs" "tests/kernels.rs",
    "benches/kernels.rs" "benches/kernels.rs",
    ".gitignore" "gitignore",
};

/// What `--python` adds. Where a file exists already, the text is appended to it.
const PYTHON_FILES: &[(&str, &str)] = templates! {
    "Cargo.toml" "python/Cargo.toml",
    "src/lib.rs" "python/lib.rs",
    "pyproject.toml" "python/pyproject.toml",
    "python/{{crate}}/__init__.py" "python/__init__.py",
    "tests/test_operators.py" "python/test_operators.py",
};

/// The packages that the new crate depends on, each with its folder in a Tilewright checkout.
const PACKAGES: [(&str, &str); 4] = [
    ("tilewright-pytorch", "pytorch"),
    ("tilewright", "runtime"),
    ("tilewright-dsl", "kernel-dsl"),
    ("tilewright-codegen", "codegen"),
];

/// Names that a new crate cannot have: Rust's keywords, crates that it would shadow, and cargo's own folders.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen \
    if impl in let loop macro match mod move mut override priv pub ref return self Self static struct super trait true try type \
    typeof unsafe unsized use virtual where while yield alloc core proc_macro std test tilewright tilewright_codegen \
    tilewright_dsl tilewright_pytorch torch build deps examples incremental";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to create. Its last path component names the crate
    name: PathBuf,
    /// Also make it a Python package, whose kernels and families are PyTorch operators
    #[arg(long)]
    python: bool,
    /// Depend on Tilewright by this git URL
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Depend on this checkout of Tilewright [default: the one that this command was built from, or else its published version]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

fn is_checkout(folder: &Path) -> bool {
    PACKAGES.iter().all(|(_, part)| folder.join(part).join("Cargo.toml").is_file())
}

impl Arguments {
    /// The `git`, `path` or `version` key for the package in folder `part`. A JSON string is also a valid TOML string.
    fn source(&self, part: &str) -> Result<String> {
        if let Some(url) = &self.git {
            return Ok(format!("git = {}", json!(url)));
        }
        let own = Path::new(env!("CARGO_MANIFEST_DIR")).parent().filter(|it| is_checkout(it));
        let Some(checkout) = self.path.as_deref().or(own) else {
            return Ok(format!("version = {}", json!(env!("CARGO_PKG_VERSION"))));
        };
        ensure!(
            is_checkout(checkout),
            "{} is not a checkout of Tilewright: name the folder that has runtime/",
            checkout.display()
        );
        let folder = fs::canonicalize(checkout)?.join(part);
        Ok(format!(
            "path = {}",
            json!(folder.to_str().context("the checkout's path is not UTF-8, as a manifest must be")?)
        ))
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let folder = std::path::absolute(&arguments.name)?;
    let package = folder.file_name().unwrap_or_default().to_string_lossy();
    let (identifier, shown) = (package.replace('-', "_"), arguments.name.display());
    let is_word = identifier.starts_with(|it: char| it.is_ascii_alphabetic())
        && identifier.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    ensure!(is_word, "`{package}` cannot name a crate: start with a letter, and use only letters, digits, - and _");
    ensure!(
        !RESERVED.split_whitespace().any(|word| word == identifier),
        "the name `{package}` is reserved; choose another"
    );
    let is_free = !folder.exists() || fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{shown} exists, and is not an empty folder; choose another name");

    let mut values = vec![("package", package.to_string()), ("crate", identifier)];
    for (name, part) in PACKAGES {
        values.push((name, arguments.source(part)?));
    }
    let fill = |text: &str| {
        values.iter().fold(text.to_owned(), |text, (key, value)| text.replace(&format!("{{{{{key}}}}}"), value))
    };
    let mut files = BTreeMap::<_, String>::new();
    for (name, text) in FILES.iter().chain(if arguments.python { PYTHON_FILES } else { &[] }) {
        files.entry(fill(name)).or_default().push_str(&fill(text));
    }
    for (name, text) in &files {
        let path = folder.join(name);
        let written =
            fs::create_dir_all(path.parent().expect("it is in the folder")).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    if global.json {
        console::print_json(
            &json!({ "package": package, "folder": folder.to_string_lossy(), "files": files.keys().collect::<Vec<_>>() }),
        )?;
    } else {
        let python = if arguments.python { "For PyTorch, run `pip install .` and `pytest`. " } else { "" };
        console::print(format_args!(
            "Made {shown}. Its kernels are in src/kernels.rs; try `cargo test`, `cargo run` and `cargo bench` there.\n\
             {python}The first build takes a few minutes."
        ))?;
    }
    Ok(Verdict::Passed)
}
