//! Checks that a model fits its devices, and streams its weights to them, a layer at a time.

use anyhow::ensure;
use tilewright::Device;
use tilewright::collective::Connector;
use tilewright::simulator_cost::SimulatorCost;

use super::files::ModelFiles;
use super::layer::{Blueprint, HostLayer};
use super::linear::Weights;
use super::options::DecoderOptions;
use super::rank::{Head, Rank};
use super::share::{Share, Split};
use super::stored::Entry;
use crate::{Context, Result};

const MAX_RANKS: usize = 64;
const GIB: f64 = (1 << 30) as f64;
/// For each token of a chunk, about this many bytes of activations are alive for each of a layer's widest features.
const BYTES_A_FEATURE: f64 = 16.0;
/// Simulating a weight's upload takes about as long as that of an element of any other kernel, over this.
const WEIGHTS_AN_ELEMENT: usize = 16;

fn check(files: &ModelFiles, devices: &[Device], options: &DecoderOptions) -> anyhow::Result<Vec<Share>> {
    let (ModelFiles { config, catalogue, .. }, ranks, context) = (files, devices.len(), options.context);
    ensure!((1..=MAX_RANKS).contains(&ranks), "it can be split over 1 to {MAX_RANKS} devices, not {ranks}");
    let (layers, longest) = (config.layers.len(), files.max_context());
    ensure!(
        options.split == Split::Tensor || ranks <= layers,
        "its {layers} layers cannot be divided among {ranks} devices; use the tensor split"
    );
    ensure!((1..=longest).contains(&context), "a context of {context} tokens is not within its limit, 1 to {longest}");
    let shares: Vec<_> = (0..ranks).map(|rank| Share::new(config, options.split, rank, ranks)).collect();

    let of_experts = config.layers.iter().filter_map(|it| it.experts).map(|it| it.top_k * it.width.max(config.hidden));
    let widest =
        of_experts.chain([config.mlp_width, config.hidden, config.heads * config.head_size]).max().unwrap_or(0);
    let activations = (options.chunk.min(context) * widest) as f64 * BYTES_A_FEATURE;
    // A tensor is on the device twice while it is rearranged.
    let largest = catalogue.layers.iter().map(|layer| 2.0 * layer.down.weight.device_bytes());
    let staging = largest.fold(catalogue.embedding.device_bytes(), f64::max);
    for device in devices {
        let own = || shares.iter().zip(devices).filter(|(_, it)| *it == device).map(|(share, _)| share);
        let weights: f64 = own().map(|share| share.weight_bytes(config, catalogue)).sum();
        let (a_token, free): (f64, _) =
            (own().map(|share| share.cache_bytes(config)).sum(), device.free_bytes()? as f64);
        let fixed = weights + staging + own().count() as f64 * activations;
        let (name, free_gib) = (&device.description().name, free / GIB);
        ensure!(
            fixed + a_token <= free,
            "it needs {:.2} GiB on a device, and the {name} has {free_gib:.2} GiB free; use more GPUs, or narrower weights",
            fixed / GIB
        );
        let (cache, room) = (a_token * context as f64, ((free - fixed) / a_token) as usize);
        ensure!(
            context <= room,
            "the KV cache for {context} tokens needs {:.2} GiB, and the {name} has room for {room} tokens beside the weights",
            cache / GIB
        );
    }
    let weights = |entry: &Entry| entry.shape.iter().product::<usize>();
    let projections =
        catalogue.layers.iter().flat_map(|it| it.qkv.iter().chain(&it.gate_and_up).chain([&it.output, &it.down]));
    let count = projections.map(|it| weights(&it.weight)).sum::<usize>() + weights(&catalogue.embedding);
    devices[0].admit_work(SimulatorCost::elementwise(&[count / WEIGHTS_AN_ELEMENT]))?;
    Ok(shares)
}

pub fn load(files: &ModelFiles, devices: &[Device], options: &DecoderOptions) -> Result<Vec<Rank>> {
    let refuse = |cause: anyhow::Error| files.refusal(&cause);
    let (ModelFiles { config, catalogue, .. }, shares) = (files, check(files, devices, options).map_err(refuse)?);
    let contexts: Vec<_> = if options.split == Split::Tensor && devices.len() > 1 {
        Connector::new().threads(devices)?.iter().map(Context::among).collect::<Result<_>>()?
    } else {
        devices.iter().map(|device| Ok(Context::new(device)?.on(&device.new_stream()?))).collect::<Result<_>>()?
    };
    let mut ranks: Vec<_> =
        contexts.into_iter().map(|it| Rank::new(it.portable(options.portable))).collect::<Result<_>>()?;

    let whole = |entry: &Entry, device| Weights::upload(device, entry.read().map_err(refuse)?, false);
    for ((rank, share), device) in ranks.iter_mut().zip(&shares).zip(devices) {
        rank.embedding = share.has_embedding.then(|| whole(&catalogue.embedding, device)).transpose()?;
        if share.has_head {
            let weights = match (&catalogue.head, &rank.embedding) {
                (None, Some(tied)) => tied.clone(),
                (own, _) => whole(own.as_ref().unwrap_or(&catalogue.embedding), device)?,
            };
            let norm = device.upload(&catalogue.norm.values().map_err(refuse)?, [config.hidden])?;
            rank.head = Some(Head { norm, epsilon: config.epsilon, weights });
        }
    }
    for (index, entries) in catalogue.layers.iter().enumerate() {
        let host = HostLayer::read(entries).map_err(refuse)?;
        for ((rank, share), device) in
            ranks.iter_mut().zip(&shares).zip(devices).filter(|it| it.0.1.layers.contains(&index))
        {
            let blueprint = Blueprint { device, config, share, capacity: options.context };
            rank.layers.push(blueprint.layer(&host, config.layers[index], share.features(entries))?);
        }
    }
    devices.iter().try_for_each(Device::synchronize)?;
    Ok(ranks)
}
