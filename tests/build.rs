//! Compiles the kernels that only tests use.

fn main() -> Result<(), tilewright_codegen::Error> {
    tilewright_codegen::Builder::new(".").cfg("scripted").build()?;
    Ok(())
}
