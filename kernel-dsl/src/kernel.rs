//! What `#[kernel]` and the families implement, and what their entry points call.

use crate::descriptor::{Arch, Compiled, Form, GemmVariant, RegionSpec, TileSpec, WgradVariant};
use crate::epilogue::reference::Reference;
use crate::parameter::Parameters;

/// One instantiation of a `#[kernel]` function, named by a type with the function's name.
///
/// # Safety
///
/// Only `#[kernel]` implements it: a launch trusts that the code takes these parameters and has this tile.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a compiled kernel",
    label = "a generic kernel has only the instantiations that its `#[kernel(for T in [..])]` lists"
)]
pub unsafe trait Kernel {
    /// The kernel's parameters, after any `Row`, `Tile`, `Block`, `Team` or `SharedMemory`.
    type Parameters: Parameters;
    /// The name of the kernel's entry point.
    const NAME: &'static str;
    /// The name of the function, which all its instances share.
    const FUNCTION: &'static str;
    /// The names of its parameters.
    const NAMES: &'static [&'static str];
    /// What one thread group owns, if it takes a `Row` or a `Tile`.
    const REGION: Option<RegionSpec>;
    /// Its tile, if it takes a `Block`.
    const TILE: Option<TileSpec>;
    /// Whether it takes a `Team`.
    const IS_CHAIN: bool;

    /// The kernel's code, or `None` if no build script compiled its crate for the device. For a kernel that lists both
    /// architectures, this is the `sm_80` code.
    fn compiled() -> Option<&'static Compiled>;

    /// The code for `arch` if the kernel lists both architectures, and otherwise its only code.
    fn compiled_for(arch: Arch) -> Option<&'static Compiled> {
        Self::compiled_as(Form::Aligned, arch)
    }

    /// As [`compiled_for`](Self::compiled_for), for any of the kernel's forms.
    fn compiled_as(form: Form, arch: Arch) -> Option<&'static Compiled>;

    /// Each of the kernel's modules once, over both architectures and all forms.
    fn modules() -> [Option<&'static Compiled>; 6] {
        let of = |arch| {
            [Form::Aligned, Form::Skewed, Form::Strided]
                .map(|form| Self::compiled_as(form, arch).filter(|it| it.arch == arch))
        };
        let [[a, b, c], [d, e, f]] = [Arch::Sm80, Arch::Sm90a].map(of);
        [a, b, c, d, e, f]
    }
}

/// A [`Kernel`] whose function is not `unsafe`.
///
/// # Safety
///
/// Only `#[kernel]` implements it: safe code may launch the kernel with any arguments of the right types.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is an unsafe kernel",
    label = "check its safety conditions, and call `launch_unchecked`"
)]
pub unsafe trait SafeKernel: Kernel {}

/// The variants of one `gemm!` or `grouped_gemm!`.
///
/// # Safety
///
/// Only those macros implement it: a launch trusts that each variant's code is as described, and takes these arguments.
pub unsafe trait GemmFamily {
    /// The epilogue's extra arguments.
    type Arguments: Parameters;
    /// The family's name.
    const NAME: &'static str;
    /// The `f64` reference of an `epilogue:`.
    const REFERENCE: Option<Reference> = None;
    /// The description of a `strip_epilogue:`.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    const STRIPS: Option<&'static StripEpilogue> = None;

    /// Every combination of its inputs, layouts, accumulation modes and tiles.
    fn variants() -> &'static [GemmVariant];
}

/// What the host knows of a `strip_epilogue:`.
#[doc(hidden)]
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Debug)]
pub struct StripEpilogue {
    pub region: RegionSpec,
    /// The kinds of its arguments, from D on.
    pub kinds: &'static [crate::parameter::Kind],
    /// The names of all of a variant's parameters, of which those arguments are the last.
    pub names: &'static [&'static str],
    /// Takes the product, and then those arguments.
    pub reference: fn(&mut [crate::array::Hosted]),
}

#[cfg(not(target_arch = "nvptx64"))]
impl StripEpilogue {
    /// The name of each of `kinds`.
    pub fn own_names(&self) -> &'static [&'static str] {
        &self.names[self.names.len() - self.kinds.len()..]
    }
}

/// The variants of one `conv_wgrad!`.
///
/// # Safety
///
/// Only `conv_wgrad!` implements it: a launch trusts that each variant's code matches its descriptor.
pub unsafe trait WgradFamily {
    /// The family's name.
    const NAME: &'static str;

    /// Every combination of its inputs, layouts, accumulation modes and tiles.
    fn variants() -> &'static [WgradVariant];
}
