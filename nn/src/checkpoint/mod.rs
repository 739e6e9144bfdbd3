//! Saving a run, and resuming it.

mod file;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use tilewright::recipe::Quantizer;
use tilewright::{Tensor, bf16};

use self::file::{Facts, Stored, Tensors};
use crate::adamw::State;
use crate::{AdamW, Error, Module, Result};

/// The suffixes of the optimiser's tensors, which are stored as `parameter:suffix`.
const STATE_NAMES: [&str; 3] = ["master", "exp_avg", "exp_avg_sq"];

/// A module's parameters and scales, and its optimiser's state, on the host. On disk it is a safetensors file in which each
/// parameter has its own name.
///
/// Take a checkpoint between steps, on each rank. It holds no gradients, no quantised weights, and no settings of the
/// module, the recipe or the optimiser; keep the settings in its [notes](Self::with_note).
pub struct Checkpoint {
    path: PathBuf,
    /// The version of the file format that `tensors` follow.
    version: u64,
    facts: Facts,
    tensors: Tensors,
}

/// A delayed quantiser's tensors, with their names.
fn scales<'a>(name: &str, quantizer: &'a Quantizer) -> impl Iterator<Item = (String, &'a Tensor<f32>)> {
    let both = [("scale", quantizer.scale()), ("amax_history", quantizer.amax_history())];
    both.into_iter().filter_map(move |(part, tensor)| Some((format!("{name}:{part}"), tensor?)))
}

fn shares(module: &(impl Module + ?Sized)) -> BTreeMap<String, Vec<Range<usize>>> {
    module.parameters().into_iter().filter_map(|(name, it)| Some((name, it.share()?.ranges.clone()))).collect()
}

fn dtype_of<T>(tensor: &Tensor<T>) -> Dtype {
    if tensor.dtype() == tilewright::DType::BF16 { Dtype::BF16 } else { Dtype::F32 }
}

impl Checkpoint {
    /// Copies the module's parameters and scales, and the optimiser's state, from the device.
    pub fn of(module: &(impl Module + ?Sized), optimizer: Option<&AdamW>) -> Result<Self> {
        let mut this =
            Self { path: "in memory".into(), version: file::VERSION, facts: Facts::default(), tensors: Tensors::new() };
        module.parameters().into_iter().try_for_each(|(name, parameter)| this.add(name, parameter.value()))?;
        this.facts.shares = shares(module);
        for (name, quantizer) in module.quantizers() {
            scales(&name, &quantizer).try_for_each(|(name, tensor)| this.add(name, tensor))?;
            this.facts.calls.extend(quantizer.calls()?.map(|calls| (name.clone(), calls)));
            this.facts.recipes.insert(name, quantizer.recipe().name().to_owned());
        }
        for (name, state) in optimizer.iter().flat_map(|optimizer| &optimizer.states) {
            if this.find(name, Dtype::BF16, state.tensors[0].shape()).is_err() {
                let reason = format!("the optimiser's `{name}` is not the module's; give the module that it steps");
                return Err(this.refusal("take", reason));
            }
            for (part, tensor) in STATE_NAMES.iter().zip(&state.tensors) {
                this.add(format!("{name}:{part}"), tensor)?;
            }
        }
        this.facts.steps =
            optimizer.map(|it| it.states.iter().map(|(name, state)| (name.clone(), state.steps)).collect());
        Ok(this)
    }

    fn add<T>(&mut self, name: String, tensor: &Tensor<T>) -> Result<()> {
        let stored = Stored { dtype: dtype_of(tensor), shape: tensor.shape().to_vec(), bytes: tensor.to_bytes()? };
        match self.tensors.insert(name.clone(), stored) {
            Some(_) => Err(self.refusal("take", format!("two tensors are named `{name}`"))),
            None => Ok(()),
        }
    }

    /// Stores a note of your own under `key`.
    #[must_use]
    pub fn with_note(mut self, key: &str, text: impl Into<String>) -> Self {
        self.facts.notes.insert(key.to_owned(), text.into());
        self
    }

    /// The note stored under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.facts.notes.get(key).map(String::as_str)
    }

    /// Writes the file atomically. The same state always gives the same bytes.
    ///
    /// It is an error to overwrite another rank's checkpoint.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, own) = (path.as_ref(), &self.facts.shares);
        let failure = |reason| Error::Checkpoint { action: "write", path: path.into(), reason };
        let existing = if own.is_empty() { None } else { file::facts_at(path) };
        let is_other = |(name, ranges): &(String, _)| own.get(name).is_some_and(|own| own != ranges);
        if let Some((name, ranges)) = existing.into_iter().flat_map(|facts| facts.shares).find(is_other) {
            return Err(failure(format!(
                "it holds another rank's share, {ranges:?} of `{name}`; give each rank its own file, or delete this one"
            )));
        }
        file::write(path, self.version, &self.facts, &self.tensors).map_err(failure)
    }

    /// Reads a file, and checks all of it against its checksums.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        match file::read(&path) {
            Ok((version, facts, tensors)) => Ok(Self { path, version, facts, tensors }),
            Err(reason) => Err(Error::Checkpoint { action: "open", path, reason }),
        }
    }

    /// Restores only the parameters, under any recipe, and resets their delayed scales. If any parameter does not match
    /// the checkpoint, none is changed.
    pub fn restore_weights(&self, module: &(impl Module + ?Sized)) -> Result<()> {
        let parameters = module.parameters();
        let mut stored = self.tensors.iter().filter(|(_, tensor)| tensor.dtype == Dtype::BF16);
        if let Some((name, _)) = stored.find(|(name, _)| parameters.iter().all(|(known, _)| known != *name)) {
            return Err(self.refusal("restore", format!("it has the parameter `{name}`, which the module lacks")));
        }
        let own = shares(module);
        if let Some(name) =
            own.keys().chain(self.facts.shares.keys()).find(|name| own.get(*name) != self.facts.shares.get(*name))
        {
            let [then, now] =
                [&self.facts.shares, &own].map(|all| all.get(name).map_or("all".to_owned(), |it| format!("{it:?}")));
            return Err(self.refusal(
                "restore",
                format!("it has {then} of `{name}`, and this rank {now}; give each rank its own file"),
            ));
        }
        let found = parameters.iter().map(|(name, it)| self.find(name, dtype_of(it.value()), it.value().shape()));
        for (bytes, (_, parameter)) in found.collect::<Result<Vec<_>>>()?.into_iter().zip(&parameters) {
            let values: Vec<_> =
                bytes.as_chunks().0.iter().map(|&pair| bf16::from_bits(u16::from_le_bytes(pair))).collect();
            parameter.replace(&values)?;
        }
        Ok(())
    }

    /// Restores the parameters, the scales and the optimiser, and clears the gradients. The module must have the recipe
    /// that it was saved with. If anything does not match, nothing is changed.
    pub fn restore(&self, module: &(impl Module + ?Sized), optimizer: &mut AdamW) -> Result<()> {
        let quantizers = module.quantizers();
        self.check_recipes(&quantizers)?;
        let scales = quantizers.iter().map(|(name, quantizer)| self.delayed_state(name, quantizer));
        let (scales, states) = (scales.collect::<Result<Vec<_>>>()?, self.states(module)?);
        self.restore_weights(module)?;
        scales.iter().flatten().try_for_each(|(tensor, values)| tensor.write(values))?;
        for (name, quantizer) in &quantizers {
            self.facts.calls.get(name).map(|&calls| quantizer.set_calls(calls)).transpose()?;
        }
        module.clear_gradients();
        optimizer.states = states;
        Ok(())
    }

    /// A delayed quantiser's scale and history, each with the values to write to it.
    fn delayed_state<'a>(&self, name: &str, quantizer: &'a Quantizer) -> Result<Vec<(&'a Tensor<f32>, Vec<f32>)>> {
        let groups = quantizer.scale().map_or(1, Tensor::len);
        let mut state = Vec::new();
        for (name, tensor) in scales(name, quantizer) {
            // In version 1 all experts shared one scale and one history. Each now starts from those.
            let shared = [tensor.len() / groups];
            let (shape, copies) = if self.version == 1 { (&shared[..], groups) } else { (tensor.shape(), 1) };
            let words = self.find(&name, Dtype::F32, shape)?.as_chunks().0;
            state.push((tensor, words.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>().repeat(copies)));
        }
        // In version 1 a scale that had seen no data was 1.
        if let (1, [(_, scales), (_, history)]) = (self.version, &mut state[..])
            && scales[0] == 1.0
            && history.iter().all(|&amax| amax == 0.0)
        {
            scales.fill(0.0);
        }
        Ok(state)
    }

    fn check_recipes(&self, quantizers: &[(String, Quantizer)]) -> Result<()> {
        let wanted: BTreeMap<_, _> = quantizers.iter().map(|(name, it)| (name, it.recipe().name())).collect();
        for name in self.facts.recipes.keys().chain(wanted.keys().copied()) {
            let (then, now) =
                (self.facts.recipes.get(name).map_or("bf16", String::as_str), wanted.get(name).unwrap_or(&"bf16"));
            if then != *now {
                let reason = format!(
                    "`{name}` was saved in {then}, and is now in {now}; set that recipe, or restore the weights alone"
                );
                return Err(self.refusal("restore", reason));
            }
        }
        Ok(())
    }

    /// Uploads the optimiser's state into new device tensors.
    fn states(&self, module: &(impl Module + ?Sized)) -> Result<BTreeMap<String, State>> {
        let missing =
            || self.refusal("restore", "it was saved without an optimiser; restore the weights alone".to_owned());
        let (all, mut states) = (self.facts.steps.as_ref().ok_or_else(missing)?, BTreeMap::new());
        for (name, parameter) in module.parameters() {
            let (Some(&steps), value) = (all.get(&name), parameter.value()) else { continue };
            let upload = |index: usize| -> Result<Tensor<f32>> {
                let bytes = self.find(&format!("{name}:{}", STATE_NAMES[index]), Dtype::F32, value.shape())?;
                Ok(value.device().upload_bytes(tilewright::DType::F32, bytes, value.shape())?.typed()?)
            };
            self.find(&name, Dtype::BF16, value.shape())?;
            let tensors = [upload(0)?, upload(1)?, upload(2)?];
            states.insert(name, State { steps, tensors });
        }
        Ok(states)
    }

    fn find(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<&[u8]> {
        let reason = match self.tensors.get(name) {
            Some(tensor) if tensor.dtype == dtype && tensor.shape == shape => return Ok(&tensor.bytes),
            Some(tensor) => {
                format!("its `{name}` is {} {:?}, and the module's is {dtype} {shape:?}", tensor.dtype, tensor.shape)
            }
            None => format!("it has no `{name}`"),
        };
        Err(self.refusal("restore", reason))
    }

    fn refusal(&self, action: &'static str, reason: String) -> Error {
        Error::Checkpoint { action, path: self.path.clone(), reason }
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).field("tensors", &self.tensors.len()).finish()
    }
}
