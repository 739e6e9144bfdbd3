//! The variants that a weight gradient may choose from.

use tilewright_dsl::WgradFamily;

use super::problem::Problem;
use super::search::obstacle;
use crate::{Accumulation, DeviceDescription, Error, Result, WgradVariant, wgrad_variants};

/// A `conv_wgrad!` as a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub variants: &'static [WgradVariant],
}

impl Family {
    pub fn stock() -> Self {
        Self { name: "ConvWgrad", variants: wgrad_variants() }
    }

    pub fn of<F: WgradFamily>() -> Self {
        Self { name: F::NAME, variants: F::variants() }
    }

    /// All of its variants, or the one of this name.
    pub(super) fn candidates(&self, name: Option<&str>) -> Result<&'static [WgradVariant]> {
        let Some(name) = name else { return Ok(self.variants) };
        self.variants.iter().find(|variant| variant.name == name).map(std::slice::from_ref).ok_or_else(|| {
            let (count, example) = (self.variants.len(), self.variants.first().map_or("", |variant| variant.name));
            let reason = format!("it has no variant named `{name}`; its {count} have names like `{example}`");
            Error::NoVariant { family: self.name, reason }
        })
    }

    /// Why the search found nothing among `candidates`.
    #[cold]
    pub(super) fn refusal(&self, candidates: &[WgradVariant], problem: &Problem, device: &DeviceDescription) -> Error {
        if candidates.iter().any(|variant| obstacle(problem, device, variant).is_none()) {
            let what =
                format!("a weight gradient of x {:?} and dy {:?}", problem.shape.sizes(0), problem.shape.sizes(1));
            let limit = "2^30 sums of dW for each 32 filters, 2^31 boxes of pixels, and copies of 16 GiB".to_owned();
            return Error::TooLarge { what, limit };
        }
        let (x, dy) = problem.inputs;
        let subject = if let [only] = candidates { format!("`{}`", only.name) } else { "it".to_owned() };
        let typed = || candidates.iter().filter(|variant| variant.inputs == (x, dy));
        let portable = || typed().filter(|variant| variant.tile.is_portable() || !problem.portable);
        let allowed =
            portable().find(|variant| [problem.accumulation, Accumulation::Promoted].contains(&variant.accumulation));
        let reason = match (allowed, portable().next()) {
            (Some(WgradVariant { name, compiled: None, .. }), _) => return Error::NotCompiled { kernel: name },
            (Some(WgradVariant { name, compiled: Some(compiled), .. }), _) => {
                let (compute_capability, device) = (device.compute_capability, device.name.clone());
                return Error::WrongArch { kernel: name, arch: compiled.arch, device, compute_capability };
            }
            (_, Some(variant)) if variant.accumulation == Accumulation::Tf32 => {
                format!("{subject} rounds f32 to tf32; ask for that, if it will do")
            }
            (_, Some(_)) => {
                format!("{subject} sums {x} x {dy} only with fast accumulation; ask for that, if it will do")
            }
            _ if candidates.is_empty() => {
                "it has no variants; the stock ones need the cargo feature `wgrad` of `tilewright`".to_owned()
            }
            _ if typed().next().is_some() => {
                format!("{subject} has no portable code for {x} x {dy}; that takes a tile with `arch: sm_80`")
            }
            _ => {
                let mut pairs: Vec<_> = candidates.iter().map(|variant| variant.inputs).collect();
                pairs.sort();
                pairs.dedup();
                let pairs: Vec<_> = pairs.iter().map(|(x, dy)| format!("{x} x {dy}")).collect();
                format!("x and dy are {x} x {dy}, and {subject} takes only {}", pairs.join(", "))
            }
        };
        Error::NoVariant { family: self.name, reason }
    }
}
