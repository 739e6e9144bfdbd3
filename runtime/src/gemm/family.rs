//! The variants that a product may choose from.

use tilewright_dsl::GemmFamily;
use tilewright_dsl::parameter::{Kind, Parameters};

use super::select::{self, Problem};
use crate::{
    Accumulation, DType, DeviceDescription, Error, GemmVariant, GroupAxis, Result, block_scaled_variants,
    gemm_variants, grouped_variants,
};

/// A clause about a variant or a product.
pub(super) fn describe_groups(groups: Option<GroupAxis>) -> &'static str {
    match groups {
        None => "has no groups",
        Some(GroupAxis::M) => "has groups along M, as in the forward pass and dgrad",
        Some(_) => "has groups along K, as in wgrad",
    }
}

/// A `gemm!` or a `grouped_gemm!` as a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub variants: &'static [GemmVariant],
    /// Of its epilogue's arguments.
    pub kinds: &'static [Kind],
    /// Whether it has no epilogue, and so treats rows and columns alike.
    pub is_plain: bool,
}

impl Family {
    pub fn stock() -> Self {
        Self { name: "Gemm", variants: gemm_variants(), kinds: &[], is_plain: true }
    }

    pub fn stock_grouped() -> Self {
        Self { name: "GroupedGemm", variants: grouped_variants(), kinds: &[], is_plain: true }
    }

    /// A stock family has other variants for block scales. Any other must have its own.
    pub fn with_block_scales(self) -> Self {
        let (dense, grouped) =
            block_scaled_variants().split_at(block_scaled_variants().partition_point(|it| it.groups.is_none()));
        let is = |stock: Self| self.name == stock.name && std::ptr::eq(self.variants, stock.variants);
        match (is(Self::stock()), is(Self::stock_grouped())) {
            (true, _) => Self { variants: dense, ..self },
            (_, true) => Self { variants: grouped, ..self },
            _ => self,
        }
    }

    pub fn of<F: GemmFamily>() -> Self {
        Self { name: F::NAME, variants: F::variants(), kinds: F::Arguments::KINDS, is_plain: F::REFERENCE.is_none() }
    }

    pub fn has(&self, variant: &GemmVariant) -> bool {
        self.variants.as_ptr_range().contains(&std::ptr::from_ref(variant))
    }

    /// All of its variants, or the one of this name.
    pub(super) fn candidates(&self, name: Option<&str>) -> Result<&'static [GemmVariant]> {
        let Some(name) = name else { return Ok(self.variants) };
        self.variants.iter().find(|variant| variant.name == name).map(std::slice::from_ref).ok_or_else(|| {
            let example = self.variants.first().map_or("", |variant| variant.name);
            let reason =
                format!("it has no variant named `{name}`; its {} have names like `{example}`", self.variants.len());
            Error::NoVariant { family: self.name, reason }
        })
    }

    /// Why selection found nothing among `candidates`.
    #[cold]
    pub(super) fn refusal(&self, candidates: &[GemmVariant], problem: &Problem, device: &DeviceDescription) -> Error {
        let (a, b) = problem.inputs;
        let subject = if let [only] = candidates { format!("`{}`", only.name) } else { "it".to_owned() };
        let suited = || candidates.iter().filter(|variant| variant.groups == problem.groups);
        let mut typed = suited().filter(|variant| variant.inputs == (a, b)).peekable();
        let takes_blocks = |variant: &GemmVariant| select::takes_blocks(variant, problem.blocks.map(|[_, b]| b));
        let reason = if candidates.is_empty() {
            let feature = problem.blocks.map(|_| "scaled").or(problem.groups.map(|_| "grouped")).unwrap_or("dense");
            format!("it has no variants; the stock ones need the cargo feature `{feature}` of `tilewright`")
        } else if let (None, Some(first)) = (suited().next(), candidates.first()) {
            format!("{subject} {}, and this product {}", describe_groups(first.groups), describe_groups(problem.groups))
        } else if typed.peek().is_none() {
            let mut pairs: Vec<_> = suited().map(|variant| variant.inputs).collect();
            pairs.sort();
            pairs.dedup();
            let pairs: Vec<_> = pairs.iter().map(|(a, b)| format!("{a} x {b}")).collect();
            let advice =
                if a == DType::F32 || b == DType::F32 { "; f32 is never rounded unasked, so convert it" } else { "" };
            format!("A and B are {a} x {b}, and {subject} takes only {}{advice}", pairs.join(", "))
        } else if !typed.clone().any(takes_blocks) {
            match problem.blocks {
                None => format!("{subject} needs block scales for {a} x {b}"),
                Some(_) => format!("{subject} takes no such block scales; a tile with `scales: Line` takes any"),
            }
        } else if problem.fuses && typed.clone().all(|variant| !variant.tile.has_room_to_fuse()) {
            format!("{subject} has no registers left for a bias or any other option; choose a smaller tile")
        } else if problem.portable && !typed.clone().any(|variant| variant.tile.is_portable()) {
            format!("{subject} has no portable code for {a} x {b}; that takes a tile with `arch: sm_80`")
        } else {
            let typed =
                typed.filter(|variant| takes_blocks(variant) && (variant.tile.is_portable() || !problem.portable));
            let mut typed = typed.filter(|variant| !problem.fuses || variant.tile.has_room_to_fuse());
            let allowed = [problem.accumulation, Accumulation::Promoted];
            match typed.find(|variant| allowed.contains(&variant.accumulation)).map(|it| (it.name, it.compiled)) {
                None if a == DType::F32 => format!("{subject} rounds f32 to tf32; ask for that, if it will do"),
                None => format!("{subject} sums {a} x {b} only with fast accumulation; ask for that, if it will do"),
                Some((kernel, None)) => return Error::NotCompiled { kernel },
                Some((kernel, Some(compiled))) => {
                    let (compute_capability, device) = (device.compute_capability, device.name.clone());
                    return Error::WrongArch { kernel, arch: compiled.arch, device, compute_capability };
                }
            }
        };
        Error::NoVariant { family: self.name, reason }
    }
}
