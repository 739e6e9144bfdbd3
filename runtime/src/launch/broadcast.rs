//! Inputs that broadcast to the shape of the output.

use tilewright_dsl::parameter::{Format, Writer};

use crate::DType;
use crate::device::Tensor;

/// The reason, if any, that `spread` cannot broadcast to `output`, which is the output tensor and the batch size.
pub(super) fn fault(spread: &Tensor, output: Option<(&Tensor, usize)>) -> Option<String> {
    if !matches!(spread.dtype(), DType::F32 | DType::F16 | DType::BF16) {
        return Some(format!("holds {}, but must hold f32, f16 or bf16", spread.dtype()));
    }
    let Some((output, batch)) = output else {
        return Some("takes its shape from an `Output`, and the kernel has none".to_owned());
    };
    let (shape, whole, [_, m, n]) = (spread.shape(), output.shape(), output.extents());
    let fits = shape.len() <= 3 && spread.extents().iter().zip([batch, m, n]).all(|(&n, of)| n == 1 || n == of);
    (!fits && spread.len() != 1).then(|| {
        format!(
            "has shape {shape:?}, which does not broadcast to the output's {whole:?}; a value for each column has \
             shape [1, {n}], and one for each row [{m}, 1]"
        )
    })
}

/// Whether `spread` is the same view as `output`. That is safe, as a thread reads each element before writing it.
pub(super) fn is_in_place(spread: &Tensor, output: &Tensor) -> bool {
    let view = |tensor: &Tensor| (tensor.address(), tensor.dtype(), tensor.extents(), tensor.steps());
    view(spread) == view(output)
}

/// Encodes a broadcast operand. `swapped` says that the kernel computes Dᵀ, while `spread` was checked against D.
pub(super) fn encode(spread: &Tensor, swapped: bool, writer: &mut Writer) {
    let [planes, rows, cols] = spread.steps().map(|step| step as u64);
    let strides = if swapped { [cols, rows, planes] } else { [rows, cols, planes] };
    writer.spread(spread.address(), Format::of(spread.dtype()).expect("the call was checked"), strides);
}
