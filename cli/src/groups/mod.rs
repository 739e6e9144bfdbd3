//! A grouped GEMM's flags and shapes, which are validated before any operand is read.

pub mod pass;
mod sizes;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tilewright::recipe::Pass;
use tilewright::{GroupedGemm, QuantizedWeights, Tensor};

use crate::precision::Precision;
use crate::shape::OpenShape;
use crate::tensor_file::TensorFile;

#[derive(clap::Args)]
pub struct GroupFlags {
    /// The pass of a mixture-of-experts layer to compute
    #[arg(long, requires = "sizes", value_parser = pass::names())]
    pub pass: Option<Pass>,
    /// The rows of each group: 3,0,130, or 8x512 for eight of 512, or a tensor of integers
    #[arg(long, requires = "pass", allow_hyphen_values = true)]
    sizes: Option<PathBuf>,
    /// In the forward pass, X is [G,R,K], and --sizes gives the number of valid rows in each group
    #[arg(long, requires = "pass")]
    masked: bool,
    /// W is stored as [G,K,N]
    #[arg(long, requires = "pass")]
    transpose_w: bool,
    /// The rows of a typical group, for the selector [default: T/G, or R if masked]
    #[arg(long, value_name = "ROWS", requires = "pass")]
    expected_rows: Option<usize>,
}

pub struct Groups {
    pub pass: Pass,
    pub sizes: Vec<i32>,
    pub is_masked: bool,
    /// T, or R if the groups are masked.
    pub rows: usize,
    pub n: usize,
    pub k: usize,
    transposes_w: bool,
    expected_rows: Option<usize>,
}

/// Formats axis letters such as `GNK` as `[G, N, K]`.
fn spelled(axes: &str) -> String {
    format!("[{}]", axes.chars().map(String::from).collect::<Vec<_>>().join(", "))
}

impl GroupFlags {
    /// Reads the pass and the sizes, and leaves `rows`, `n` and `k` at 0.
    fn start(&self, is_masked: bool) -> Result<Groups> {
        let (pass, sizes) = self.pass.zip(self.sizes.as_deref()).context("give both --pass and --sizes")?;
        ensure!(!is_masked || pass == Pass::Fprop, "--masked is for the forward pass, not {}", pass.name());
        // One command line may serve all three passes, and wgrad reads no W.
        let (transposes_w, expected_rows) = (self.transpose_w && pass != Pass::Wgrad, self.expected_rows);
        Ok(Groups { pass, sizes: sizes::read(sizes)?, is_masked, rows: 0, n: 0, k: 0, transposes_w, expected_rows })
    }

    pub fn with_shape(&self, OpenShape { rows, n, k }: OpenShape) -> Result<Groups> {
        let groups = self.start(self.masked)?;
        let least_rows = if groups.is_masked { groups.largest().1 } else { groups.used_rows() };
        Groups { rows: rows.unwrap_or(least_rows), n, k, ..groups }.within_rows()
    }

    /// Takes the shape from the files of the pass's two operands.
    pub fn with_files(&self, files: &[TensorFile; 2]) -> Result<Groups> {
        let groups = self.start(self.masked || (self.pass == Some(Pass::Fprop) && files[0].batch().is_some()))?;
        let (names, axes, count) = (pass::tensors(groups.pass), groups.held_axes(), groups.sizes.len());
        let size = |operand: usize, letter: char| Some(files[operand].axes()[axes[operand].find(letter)?]);
        let describe = |at: usize| format!("{} is {} = {:?}", names[at], spelled(axes[at]), files[at].axes());
        for (operand, file) in files.iter().enumerate() {
            let (name, shape, wanted) = (names[operand], file.axes(), spelled(axes[operand]));
            ensure!(shape.len() == axes[operand].len(), "{name} has shape {shape:?}, but must be {wanted}; reshape it");
            if let Some(held) = size(operand, 'G').filter(|&held| held != count) {
                bail!("{}, so G = {held}, but --sizes has {count}; give one size for each group", describe(operand));
            }
        }
        let summed = pass::summed(groups.pass);
        if let [Some(first), Some(second)] = [0, 1].map(|operand| size(operand, summed))
            && first != second
        {
            let would_fit = groups.pass != Pass::Wgrad && files[1].matrix_shape().contains(&first);
            let toggle = if groups.transposes_w { "without" } else { "with" };
            bail!(
                "{} and {}, so {summed} is both {first} and {second}{}",
                describe(0),
                describe(1),
                if would_fit { format!("; they would fit {toggle} --transpose-w") } else { String::new() }
            );
        }
        let [rows, n, k] = [if groups.is_masked { 'R' } else { 'T' }, 'N', 'K']
            .map(|letter| size(0, letter).or(size(1, letter)).expect("the operands have every axis between them"));
        Groups { rows, n, k, ..groups }.within_rows()
    }
}

impl Groups {
    fn within_rows(self) -> Result<Self> {
        let (rows, used, (group, largest)) = (self.rows, self.used_rows(), self.largest());
        if self.is_masked {
            ensure!(largest <= rows, "--sizes gives group {group} {largest} rows, but each has only R = {rows}");
        } else {
            ensure!(used <= rows, "--sizes sum to {used} rows, but there are only T = {rows}");
        }
        Ok(self)
    }

    pub fn used_rows(&self) -> usize {
        self.sizes.iter().fold(0, |sum: usize, &size| sum.saturating_add(size as usize))
    }

    /// The index and the row count of the largest group.
    fn largest(&self) -> (usize, usize) {
        self.sizes.iter().map(|&size| size as usize).enumerate().max_by_key(|&(_, size)| size).unwrap_or_default()
    }

    /// The shape for a string of axis letters, such as `GNK`.
    pub fn shape(&self, axes: &str) -> Vec<usize> {
        let size = |letter| match letter {
            'G' => self.sizes.len(),
            'N' => self.n,
            'K' => self.k,
            _ => self.rows,
        };
        axes.chars().map(size).collect()
    }

    fn held_axes(&self) -> [&'static str; 3] {
        let [first, second, result] = self.pass.grouped_axes(self.is_masked);
        [first, if self.transposes_w { "GKN" } else { second }, result]
    }

    /// The stored shapes of the two operands and the result.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        self.held_axes().map(|axes| self.shape(axes))
    }

    /// Converts the stored operands to the axis order that the library takes.
    pub fn orient(&self, [first, second]: [Tensor; 2]) -> [Tensor; 2] {
        [first, self.orient_one(1, &second)]
    }

    /// Converts a tensor with the stored axes of operand 0 or 1, such as its scales, to the library's axis order.
    pub fn orient_one<T>(&self, operand: usize, held: &Tensor<T>) -> Tensor<T> {
        if operand == 1 && self.transposes_w { held.t() } else { held.clone() }
    }

    /// The index of the reduction axis in each stored operand.
    pub fn summed_axes(&self) -> [Option<usize>; 2] {
        [0, 1].map(|operand| self.held_axes()[operand].find(pass::summed(self.pass)))
    }

    /// Why the second operand cannot be quantised, if it cannot.
    pub fn weights_obstacle(&self) -> Option<&'static str> {
        (self.pass != Pass::Fprop || self.transposes_w)
            .then_some("blocks must lie along the reduction axis, as those of W[G,N,K] do in the forward pass")
    }

    /// Builds the pass's grouped GEMM. Quantised `weights`, if given, replace the second operand.
    pub fn gemm<'a>(
        &self,
        [first, second]: &'a [Tensor; 2],
        weights: Option<&'a QuantizedWeights>,
        sizes: &'a Tensor<i32>,
    ) -> GroupedGemm<'a> {
        let gemm = match (self.pass, weights) {
            (_, Some(weights)) if self.is_masked => GroupedGemm::masked_quantized(first, weights, sizes),
            (_, Some(weights)) => GroupedGemm::forward_quantized(first, weights, sizes),
            (Pass::Fprop, _) if self.is_masked => GroupedGemm::masked(first, second, sizes),
            (Pass::Fprop, _) => GroupedGemm::forward(first, second, sizes),
            (Pass::Dgrad, _) => GroupedGemm::dgrad(first, second, sizes),
            (Pass::Wgrad, _) => GroupedGemm::wgrad(first, second, sizes),
        };
        self.expected_rows.map_or(gemm, |rows| gemm.expected_rows(rows))
    }

    pub fn equation(&self, precision: Precision) -> String {
        let [a, b, d] = self.shapes();
        let equation = precision.equation(pass::tensors(self.pass), [&a, &b, &d]);
        let (count, least, most) = (self.sizes.len(), *self.sizes.iter().min().unwrap_or(&0), self.largest().1);
        let masked = if self.is_masked { " masked" } else { "" };
        let groups = if count == 1 { "group" } else { "groups" };
        let rows = if least as usize == most { least.to_string() } else { format!("{least} to {most}") };
        format!("{equation}, {} of {count}{masked} {groups} of {rows} rows", self.pass.name())
    }
}
