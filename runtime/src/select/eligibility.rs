//! Whether a variant can compute a problem on a device, and if not, why. Selection, `explain`, the error for a problem that no
//! variant can compute, and the check of a plan all ask [`Requirements::check`].

use std::collections::BTreeSet;

use super::verified;
use crate::device::DeviceDescription;
use crate::error::Error;
use crate::{Accumulation, Compiled, DType, GroupAxis, ScaleBlock, Side, TileSpec, WeightFormat};

/// What a variant of any operation offers.
#[derive(Clone, Copy)]
pub struct Capabilities<'a> {
    pub name: &'static str,
    pub inputs: (DType, DType),
    pub accumulation: Accumulation,
    pub groups: Option<GroupAxis>,
    pub tile: &'a TileSpec,
    pub compiled: Option<&'static Compiled>,
}

/// What a problem asks of a variant.
#[derive(Clone, Copy)]
pub struct Requirements {
    pub inputs: (DType, DType),
    /// The least exact accumulation that the caller accepts. Promoted accumulation always serves.
    pub accumulation: Accumulation,
    pub groups: Option<GroupAxis>,
    /// The format of B, if B is quantised.
    pub weights: Option<WeightFormat>,
    /// The granularity of B's scales, if the operands are block-scaled.
    pub blocks: Option<ScaleBlock>,
    /// The operand whose rows are read through an index tensor.
    pub gather: Option<Side>,
    /// Whether there is a bias, an activation or another option of the standard epilogue.
    pub fuses: bool,
    /// Whether only `sm_80` variants will do.
    pub portable: bool,
    /// Whether the caller, or a plan, has chosen the variant. It then need not have been verified on the card.
    pub is_chosen: bool,
}

/// The first requirement that a variant fails. A variant with a later reason came closer to being eligible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ineligible {
    Groups,
    Gather,
    Inputs,
    BlockScales,
    NoRoomToFuse,
    NotPortable,
    Accumulation,
    NotCompiled,
    Architecture,
    SharedMemory,
    Unverified,
}

impl Requirements {
    #[inline]
    pub(crate) fn check(&self, variant: Capabilities<'_>, device: &DeviceDescription) -> Result<(), Ineligible> {
        let require = |holds: bool, reason| if holds { Ok(()) } else { Err(reason) };
        let tile = variant.tile;
        require(variant.groups == self.groups, Ineligible::Groups)?;
        require(tile.gather == self.gather, Ineligible::Gather)?;
        require(variant.inputs == self.inputs && tile.weights == self.weights, Ineligible::Inputs)?;
        // A kernel that takes a scale per column of B can also take a scale per 128 x 128 block.
        let takes_any_blocks = tile.scales == Some(ScaleBlock::Line) && self.blocks == Some(ScaleBlock::Square);
        require(tile.scales == self.blocks || takes_any_blocks, Ineligible::BlockScales)?;
        require(!self.fuses || tile.has_room_to_fuse(), Ineligible::NoRoomToFuse)?;
        require(!self.portable || tile.is_portable(), Ineligible::NotPortable)?;
        require([self.accumulation, Accumulation::Promoted].contains(&variant.accumulation), Ineligible::Accumulation)?;
        let compiled = variant.compiled.ok_or(Ineligible::NotCompiled)?;
        require(device.runs(compiled.arch), Ineligible::Architecture)?;
        require(compiled.shared_bytes <= device.shared_bytes_per_block, Ineligible::SharedMemory)?;
        require(self.is_chosen || verified::allows(device, compiled), Ineligible::Unverified)
    }

    /// The error for a problem that none of `variants` can compute. It gives the reason of the variant that came closest.
    ///
    /// `operands` is what the operation calls its inputs, such as `A and B`.
    #[cold]
    pub(super) fn refusal(
        &self,
        family: &'static str,
        operands: &str,
        variants: &[Capabilities<'_>],
        device: &DeviceDescription,
    ) -> Option<Error> {
        let failures = variants.iter().map(|&variant| Some((self.check(variant, device).err()?, variant)));
        let failures = failures.collect::<Option<Vec<_>>>()?;
        let &(reason, closest) = failures.iter().rev().max_by_key(|(reason, _)| reason)?;
        let subject = if let [only] = variants { format!("`{}`", only.name) } else { "it".to_owned() };
        let (kernel, inputs) = (closest.name, describe_inputs(self.inputs, self.weights));
        let is_microscaled = matches!(self.blocks, Some(ScaleBlock::Mx | ScaleBlock::Nv));
        let reason = match (reason, closest.compiled) {
            (Ineligible::NotCompiled, _) => return Some(Error::NotCompiled { kernel }),
            (Ineligible::Architecture, Some(&Compiled { arch, .. })) => {
                let DeviceDescription { name, compute_capability, .. } = device.clone();
                return Some(Error::WrongArch { kernel, arch, device: name, compute_capability });
            }
            (Ineligible::Inputs, _) => {
                let suited = variants.iter().filter(|variant| variant.groups == self.groups);
                let pairs: BTreeSet<_> = suited.map(|variant| (variant.inputs, variant.tile.weights)).collect();
                let pairs: Vec<_> = pairs.into_iter().map(|(types, weights)| describe_inputs(types, weights)).collect();
                let has_f32 = self.inputs.0 == DType::F32 || self.inputs.1 == DType::F32;
                let advice = if has_f32 { "; f32 is never rounded unasked, so convert it" } else { "" };
                format!("{operands} are {inputs}, and {subject} takes only {}{advice}", pairs.join(", "))
            }
            _ => {
                let advice = match reason {
                    Ineligible::Groups => format!(", and this GEMM {}", describe_groups(self.groups)),
                    Ineligible::Gather => match self.gather {
                        Some(side) => format!("; choose a `grouped_gemm!` family whose tiles have `gather: {side:?}`"),
                        None => "; give the indices with `gather_x` or `gather_dy`".to_owned(),
                    },
                    Ineligible::BlockScales if self.blocks.is_none() => ", and none were given".to_owned(),
                    Ineligible::BlockScales if is_microscaled => {
                        "; it needs `inputs` of mxfp8, mxfp4 or nvfp4".to_owned()
                    }
                    Ineligible::Unverified => {
                        "; `tilewright doctor --verify` tests the stock variants, and `FamilyTest::verify` your own"
                            .to_owned()
                    }
                    Ineligible::BlockScales => "; a tile with `scales: Line` takes any".to_owned(),
                    Ineligible::NotPortable => "; portable code comes from a tile with `arch: sm_80`".to_owned(),
                    Ineligible::Accumulation => "; set `accumulation` to allow it".to_owned(),
                    _ => "; choose a smaller tile".to_owned(),
                };
                format!("for {inputs}, {subject} {}{advice}", self.describe(reason, closest, device))
            }
        };
        Some(Error::NoVariant { family, reason })
    }

    /// `reason` as a predicate whose subject is the variant, such as `takes f16 x f16`.
    pub(crate) fn describe(&self, reason: Ineligible, variant: Capabilities<'_>, device: &DeviceDescription) -> String {
        let (major, minor) = device.compute_capability;
        match reason {
            Ineligible::Groups => describe_groups(variant.groups).to_owned(),
            Ineligible::Gather => match variant.tile.gather {
                Some(side) => format!("gathers the rows of operand {side:?}"),
                None => "gathers no rows".to_owned(),
            },
            Ineligible::Inputs => format!("takes {}", describe_inputs(variant.inputs, variant.tile.weights)),
            Ineligible::BlockScales if variant.tile.scales.is_none() => "takes no block scales".to_owned(),
            Ineligible::BlockScales if self.blocks.is_none() => "needs block scales".to_owned(),
            Ineligible::BlockScales => "takes other block scales".to_owned(),
            Ineligible::NoRoomToFuse => "has no registers left for a bias or any other option".to_owned(),
            Ineligible::NotPortable => "is not portable, as was required".to_owned(),
            Ineligible::Accumulation if variant.accumulation == Accumulation::Tf32 => {
                "rounds f32 to tf32, which was not asked for".to_owned()
            }
            Ineligible::Accumulation => "uses fast accumulation, which was not asked for".to_owned(),
            Ineligible::NotCompiled => "was not compiled for the device".to_owned(),
            Ineligible::Architecture => {
                let arch = variant.compiled.map_or("", |compiled| compiled.arch.name());
                format!("is compiled for {arch}, which compute capability {major}.{minor} does not run")
            }
            Ineligible::Unverified => "has not passed verification on this card".to_owned(),
            Ineligible::SharedMemory => {
                format!("needs more shared memory than a block's {} bytes", device.shared_bytes_per_block)
            }
        }
    }

    /// Refuses to launch a plan whose variant fails these requirements. `is_offered` says whether the caller's family, or the
    /// variant that the caller named, includes it.
    #[inline]
    pub(crate) fn check_plan(
        &self,
        variant: Capabilities<'_>,
        is_offered: bool,
        device: &DeviceDescription,
    ) -> Result<(), Error> {
        let fault = match self.check(variant, device) {
            Ok(()) if is_offered => return Ok(()),
            Err(reason) if is_offered => self.describe(reason, variant, device),
            _ => "is not the family or the variant asked for".to_owned(),
        };
        Err(Error::WrongPlan { reason: format!("it launches `{}`, which {fault}", variant.name) })
    }
}

fn describe_groups(groups: Option<GroupAxis>) -> &'static str {
    match groups {
        None => "has no groups",
        Some(GroupAxis::M) => "has groups along M, as in the forward pass and dgrad",
        Some(_) => "has groups along K, as in wgrad",
    }
}

/// The input types as text, such as `bf16 x q4_0`.
fn describe_inputs((a, b): (DType, DType), weights: Option<WeightFormat>) -> String {
    format!("{a} x {}", weights.map_or(b.name(), WeightFormat::name))
}
