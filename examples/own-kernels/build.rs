fn main() -> Result<(), tilewright_codegen::Error> {
    tilewright_codegen::Builder::new(".").build()?;
    Ok(())
}
