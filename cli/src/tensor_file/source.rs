//! An input tensor. Its header is read on opening, and its values on demand.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tilewright::tensor_file::{
    Array, Container, Encoding, Losses, Neighbours, Shards, Span, Storage, StoredScale, cannot_read, reserve,
};
use tilewright::{DType, Device, Float, Tensor, WeightBlocks, rounding, tf32};

use super::spelling::split_name;
use crate::console;

/// A tensor in a file, which has been checked to be long enough for the tensor's data.
pub struct TensorFile {
    pub encoding: Encoding,
    /// The stored scale, which is applied on reading unless `StoredScales::take` has moved it to the kernel.
    pub scale: Option<StoredScale>,
    /// The `FILE[:NAME]` that the user gave.
    pub spelling: PathBuf,
    array: Array,
    /// A note that says why a scale stored with the tensor is ignored.
    unused_scale: Option<String>,
}

/// Copies a tensor to row-major order, unless it has that order already.
pub fn row_major(tensor: Tensor) -> Result<Tensor> {
    if tensor.is_row_major() {
        return Ok(tensor);
    }
    Ok(tensor.device().upload_bytes(tensor.dtype(), &tensor.to_bytes()?, tensor.shape())?)
}

impl TensorFile {
    pub fn open(spelling: &Path) -> Result<Self> {
        Self::open_operand(spelling, None)
    }

    /// `scale_flag` is the flag that gives the tensor's scale, in place of any stored one.
    pub fn open_operand(spelling: &Path, scale_flag: Option<&str>) -> Result<Self> {
        let (path, wanted) = split_name(spelling);
        let shards = Shards::open(path)?;
        let found = shards.as_ref().map(|shards| shards.find(wanted)).transpose().with_context(|| cannot_read(path))?;
        let container = Container::open(found.map_or(path, |(_, file)| file))?;
        let wanted = found.map(|(name, _)| name).or(wanted);
        let array = container.array(wanted)?;
        let encoding = array.header.encoding;
        let mut tensor = Self { encoding, scale: None, spelling: spelling.to_owned(), array, unused_scale: None };
        let Some(name) = wanted.or(container.names().first().copied()).map(str::to_owned) else { return Ok(tensor) };

        let (neighbours, file) = (Neighbours::new(&container, shards, &name), spelling.display());
        // A checkpoint that is only calibrated, or was dequantised, keeps scales that its values no longer need.
        let is_wide = matches!(encoding, Encoding::Float(dtype) if !dtype.is_fp8());
        let reason = match scale_flag {
            Some(flag) => format!("{flag} takes its place"),
            None if is_wide => format!("the tensor holds {encoding}, and so is not quantised"),
            None => {
                let scale = neighbours.scale(&tensor.array.header);
                return Ok(Self { scale: scale.with_context(|| format!("cannot scale {file}"))?, ..tensor });
            }
        };
        let unused = |scale: &String| format!("`{scale}` is not applied to {file}: {reason}");
        tensor.unused_scale = neighbours.scales().first().map(unused);
        Ok(tensor)
    }

    /// Refuses all but a single value, a vector, a matrix or a batch of them.
    pub fn up_to_batch(self) -> Result<Self> {
        let (file, shape) = (self.spelling.display(), self.axes());
        ensure!(
            shape.len() <= 3,
            "{file} has shape {shape:?}, and a matrix has two axes, or three in a batch; reshape it"
        );
        Ok(self)
    }

    /// Refuses all but a matrix, or a batch of them.
    pub fn matrix(self) -> Result<Self> {
        let (file, shape) = (self.spelling.display(), self.axes());
        ensure!(shape.len() >= 2, "{file} has shape {shape:?}, and a matrix has two axes; reshape it");
        self.up_to_batch()
    }

    pub fn axes(&self) -> &[usize] {
        &self.array.header.shape
    }

    /// The sizes of the last two axes. Panics if the tensor has fewer than two.
    pub fn matrix_shape(&self) -> [usize; 2] {
        *self.axes().last_chunk().expect("it is a matrix")
    }

    /// The size of the first axis, if there are three.
    pub fn batch(&self) -> Option<usize> {
        (self.axes().len() == 3).then(|| self.axes()[0])
    }

    /// The values on the host, in the file's order.
    pub fn values(&self) -> Result<Vec<f64>> {
        let bytes = self.read(DType::F64).with_context(|| cannot_read(&self.spelling))?;
        Ok(bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
    }

    /// The tensor on the device, each value rounded once to `dtype`. It keeps the file's order.
    pub fn upload(&self, device: &Device, dtype: DType) -> Result<Tensor> {
        self.upload_changed(device, dtype, |_| {})
    }

    /// Uploads the tensor as `f32` values rounded to tf32, so that the tensor cores' truncation changes nothing.
    pub fn upload_tf32(&self, device: &Device) -> Result<Tensor> {
        self.upload_changed(device, DType::F32, |bytes| {
            for element in bytes.as_chunks_mut().0 {
                *element = tf32::from_f32(f32::from_le_bytes(*element)).to_f32().to_le_bytes();
            }
        })
    }

    /// Reads the quantised blocks, if the tensor is a quantised matrix or batch.
    pub fn blocks(&self) -> Result<Option<WeightBlocks>> {
        match &self.array.storage {
            Storage::Gguf(entry) if entry.format().is_some() => Ok(Some(entry.blocks()?)),
            _ => Ok(None),
        }
    }

    fn upload_changed(&self, device: &Device, dtype: DType, change: impl FnOnce(&mut [u8])) -> Result<Tensor> {
        let (header, file) = (&self.array.header, self.spelling.display());
        let (needed, free) = (header.count().saturating_mul(dtype.bytes()), device.free_bytes()?);
        ensure!(needed as u64 <= free, "out of memory: {file} takes {needed} bytes, and the device has {free} free");
        let mut bytes = self.read(dtype).with_context(|| cannot_read(&self.spelling))?;
        change(&mut bytes);
        let tensor = device.upload_bytes(dtype, &bytes, &header.shape)?;
        Ok(if header.column_major { tensor.as_strided(&header.shape, header.strides(), 0)? } else { tensor })
    }

    fn read(&self, dtype: DType) -> Result<Vec<u8>> {
        let (header, file) = (&self.array.header, self.spelling.display());
        let mut bytes = reserve(header.count().saturating_mul(dtype.bytes()))?;
        let elements = vec![Span::Element; header.shape.len()];
        let scale_at = self.scale.as_ref().map(|scale| scale.lookup(&elements, header.column_major)).transpose()?;
        let mut losses = Losses::new(dtype);
        self.array.for_each_chunk(|chunk| {
            if self.encoding == Encoding::Float(dtype) && scale_at.is_none() {
                return bytes.extend_from_slice(chunk);
            }
            for element in chunk.chunks_exact(self.encoding.bytes()) {
                let (mut word, mut value) = self.encoding.round(rounding::word(element), dtype);
                if let Some(scale_at) = &scale_at {
                    let scaled = value * scale_at(bytes.len() / dtype.bytes());
                    (word, value) = Encoding::Float(DType::F64).round(scaled.to_bits(), dtype);
                }
                losses.count(value, word);
                bytes.extend_from_slice(&word.to_le_bytes()[..dtype.bytes()]);
            }
        })?;
        let scaled = self.scale.iter().map(|scale| format!("{file} is scaled by {scale}, and then rounded to {dtype}"));
        for note in scaled.chain(self.unused_scale.clone()).chain(losses.notes(&file)) {
            console::tell(format_args!("note: {note}"));
        }
        Ok(bytes)
    }
}
