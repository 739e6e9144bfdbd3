//! The flags that place a pretrained model on devices.

use anyhow::Result;
use tilewright::Device;
use tilewright_nn::decoder::{Decoder, DecoderOptions, ModelFiles, Split};

use crate::choice::one_of;
use crate::{Global, console};

#[derive(clap::Args)]
pub struct DecoderFlags {
    /// Split the model over this many GPUs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    gpus: Option<u8>,
    /// layer: each GPU has whole layers. tensor: each has some heads and MLP features of every layer [default: layer]
    #[arg(long, value_parser = one_of([("layer", Split::Layer), ("tensor", Split::Tensor)]))]
    split: Option<Split>,
}

impl DecoderFlags {
    pub fn are_given(&self) -> bool {
        self.gpus.is_some() || self.split.is_some()
    }

    pub fn ranks(&self) -> usize {
        self.gpus.unwrap_or(1).into()
    }

    /// The GPUs from `first` on. Ranks share them if there are too few, and all share a simulator.
    fn devices(&self, first: &Device) -> Vec<Device> {
        let mut found = vec![first.clone()];
        if let Some(ordinal) = first.description().ordinal {
            found.extend((ordinal + 1..ordinal + self.ranks()).map_while(|ordinal| Device::cuda(ordinal).ok()));
            if found.len() < self.ranks() {
                let (ranks, gpus) = (self.ranks(), found.len());
                console::tell(format_args!("note: {ranks} ranks share the {gpus} GPU(s) from cuda:{ordinal} on"));
            }
        }
        found.into_iter().cycle().take(self.ranks()).collect()
    }

    pub fn load(
        &self,
        files: &ModelFiles,
        first: &Device,
        options: DecoderOptions,
        global: &Global,
    ) -> Result<Decoder> {
        let options = options.split(self.split.unwrap_or_default()).portable(global.portable);
        Ok(Decoder::load(files, &self.devices(first), options)?)
    }
}
