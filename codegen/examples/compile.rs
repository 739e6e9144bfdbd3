//! Compiles the kernels of a file or crate, and writes their PTX to a folder: `compile SOURCE FOLDER`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [source, folder]: [String; 2] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "usage: compile SOURCE FOLDER")?;
    for kernel in tilewright_codegen::Builder::new(source).copy_to(folder).build()? {
        println!("{}: {} bytes of shared memory", kernel.name, kernel.shared_bytes);
    }
    Ok(())
}
