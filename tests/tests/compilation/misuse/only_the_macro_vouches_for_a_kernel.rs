use tilewright_dsl::prelude::*;

#[kernel]
unsafe fn wild(to: *mut u32) {
    unsafe { *to.add(1 << 40) = 0 }
}

impl tilewright_dsl::SafeKernel for wild {}

struct Forged;

impl tilewright_dsl::Kernel for Forged {
    type Parameters = ();
    const NAME: &'static str = "wild";
    const TILE: Option<tilewright_dsl::descriptor::TileSpec> = None;

    fn compiled() -> Option<&'static tilewright_dsl::descriptor::Compiled> {
        wild::compiled()
    }
}

impl WgradFamily for Forged {
    const NAME: &'static str = "Forged";

    fn variants() -> &'static [tilewright_dsl::descriptor::WgradVariant] {
        &[]
    }
}

impl GemmFamily for Forged {
    type Arguments = ();
    const NAME: &'static str = "Forged";
    const REFERENCE: Option<tilewright_dsl::epilogue::Reference> = None;

    fn variants() -> &'static [tilewright_dsl::descriptor::GemmVariant] {
        &[]
    }
}

fn main() {}
