//! Passes the optimisation level to the crate, which warns if it is 0. No `cfg` option gives the level.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=OPT_LEVEL={}", std::env::var("OPT_LEVEL").unwrap_or_default());
}
