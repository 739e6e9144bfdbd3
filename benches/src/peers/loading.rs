//! Finds a vendor's shared library, and loads its functions.

use std::path::PathBuf;

/// The folders to search: the loader's path, the installations that `variables` name, and then `/usr/local/cuda`.
pub(super) fn folders(variables: &[&str]) -> Vec<PathBuf> {
    let homes =
        variables.iter().filter_map(std::env::var_os).map(PathBuf::from).chain([PathBuf::from("/usr/local/cuda")]);
    [PathBuf::new()].into_iter().chain(homes.flat_map(|home| [home.join("lib64"), home.join("lib")])).collect()
}

/// Declares `Api`, a struct of C functions, and `Api::load(path)`. Each signature must match the library's header.
macro_rules! api {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "the header's names")]
        pub(super) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            fn load(path: &std::path::Path) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of the header, and the library is never unloaded.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(path.as_os_str())?);
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}
pub(super) use api;
