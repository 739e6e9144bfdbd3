//! Records where the DSL's source is. Cargo allows one copy of the DSL in a build, so the host uses this same copy.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for name in ["DEP_TILEWRIGHT_DSL_SOURCE", "DEP_TILEWRIGHT_DSL_MACROS"] {
        println!("cargo::rustc-env={name}={}", std::env::var(name).expect("the DSL's build script sets it"));
    }
}
