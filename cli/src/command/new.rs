//! `tilewright new`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Global, Verdict, console};

macro_rules! templates {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../template/", $name, ".in"))),)* (".gitignore", "/target\n")]
    };
}

const FILES: [(&str, &str); 8] = templates!(
    "Cargo.toml",
    "build.rs",
    "src/kernels.rs",
    "src/lib.rs",
    "src/main.rs",
    "tests/kernels.rs",
    "benches/kernels.rs"
);

/// The packages that the new crate depends on, each with its folder in a Tilewright checkout.
const PACKAGES: [(&str, &str); 3] =
    [("tilewright", "runtime"), ("tilewright-dsl", "kernel-dsl"), ("tilewright-codegen", "codegen")];

/// Names that a new crate cannot have: Rust's keywords, crates that it would shadow, and cargo's own folders.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen \
    if impl in let loop macro match mod move mut override priv pub ref return self Self static struct super trait true try type \
    typeof unsafe unsized use virtual where while yield alloc core proc_macro std test tilewright tilewright_codegen \
    tilewright_dsl build deps examples incremental";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to create. Its last path component names the crate
    name: PathBuf,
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
    for (name, text) in FILES {
        let text =
            values.iter().fold(text.to_owned(), |text, (key, value)| text.replace(&format!("{{{{{key}}}}}"), value));
        let path = folder.join(name);
        let written =
            fs::create_dir_all(path.parent().expect("it is in the folder")).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    if global.json {
        console::print_json(
            &json!({ "package": package, "folder": folder.to_string_lossy(), "files": FILES.map(|(name, _)| name) }),
        )?;
    } else {
        console::print(format_args!(
            "Made {shown}. Its kernels are in src/kernels.rs; try `cargo test`, `cargo run` and `cargo bench` there.\n\
             The first build takes a few minutes."
        ))?;
    }
    Ok(Verdict::Passed)
}
