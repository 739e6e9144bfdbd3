//! Tells dependents' build scripts where this crate's source and its macros' are, so that the device build uses the
//! very code that the host build does.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    println!("cargo::metadata=macros={}", std::env::var("DEP_TILEWRIGHT_MACROS_SOURCE").expect("the macros set it"));
}
