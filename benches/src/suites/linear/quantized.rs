//! A linear layer under one recipe.

use tilewright::Result;
use tilewright::recipe::{Copies, Pass, Quantized, Quantizer, Recipe, Role, ScaledGemm};

use super::operands::Operands;

/// The quantisers of x, W and dy, and the rowwise and columnwise copies of each.
pub(super) struct QuantizedLinear<'a> {
    pub operands: &'a Operands,
    recipe: Recipe,
    quantizers: [Quantizer; 3],
    copies: [Quantized; 3],
}

impl<'a> QuantizedLinear<'a> {
    /// Quantises the operands, twice under delayed scaling so that its scales have seen the data.
    pub fn new(operands: &'a Operands, recipe: Recipe) -> Result<Self> {
        let stream = &operands.stream;
        let quantizer = |role| Quantizer::new(stream.device(), recipe, role).map(|it| it.on(stream));
        let quantizers =
            [quantizer(Role::Input)?, quantizer(Role::Weight)?.ignoring_history(), quantizer(Role::Gradient)?];
        let allocate = |which: usize| quantizers[which].allocate(operands.inputs[which].shape(), Copies::Both);
        let copies = [allocate(0)?, allocate(1)?, allocate(2)?];
        let linear = Self { operands, recipe, quantizers, copies };
        for _ in 0..if matches!(recipe, Recipe::Delayed(_)) { 2 } else { 1 } {
            linear.quantize(Pass::Fprop)?;
            linear.quantize(Pass::Dgrad)?;
        }
        Ok(linear)
    }

    /// Queues the quantisation of the tensors that this pass is the first to need, and the update of their scales.
    pub fn quantize(&self, pass: Pass) -> Result<()> {
        let first_needed = match pass {
            Pass::Fprop => 0..2,
            Pass::Dgrad => 2..3,
            Pass::Wgrad => return Ok(()),
        };
        for which in first_needed.clone() {
            self.quantizers[which].quantize_into(&self.operands.inputs[which], &self.copies[which])?;
        }
        Quantizer::update_all(&self.quantizers[first_needed].iter().collect::<Vec<_>>())
    }

    pub fn multiply(&self, pass: Pass) -> Result<()> {
        let ([x, w, dy], operands) = (&self.copies, self.operands);
        let factors = match pass {
            Pass::Fprop => x.rowwise().zip(w.rowwise()),
            Pass::Dgrad => dy.rowwise().zip(w.columnwise()),
            Pass::Wgrad => dy.columnwise().zip(x.columnwise()),
        };
        let (a, b) = factors.expect("both copies were allocated");
        let gemm = ScaledGemm::new(a, b).accumulation(self.recipe.accumulation(pass));
        let gemm = gemm.portable(operands.case.portable).on(&operands.stream);
        match &operands.sizes {
            None => gemm,
            Some(sizes) if pass == Pass::Wgrad => {
                gemm.grouped_sums(sizes).sizes_are_multiples_of_16(operands.case.rows.is_multiple_of(16))
            }
            Some(sizes) => gemm.grouped_rows(sizes),
        }
        .run_into(operands.output(pass))
    }
}
