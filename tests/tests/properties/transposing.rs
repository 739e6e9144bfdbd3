//! The copy that gives an 8-bit operand a contiguous K.

use tilewright::{Device, Gemm, Result, Tensor, e4m3};

use crate::fixtures::{assert_exact, small_device};

/// A batch with contiguous rows and NaN between them. It ends with its allocation, where a stray read is noticed.
fn scattered(device: &Device, [planes, rows, cols]: [usize; 3], offset: usize, gap: usize) -> Result<Tensor<e4m3>> {
    let strides = [rows * (cols + gap) + gap, cols + gap, 1];
    let len = offset + (planes - 1) * strides[0] + (rows - 1) * strides[1] + cols;
    let memory = device.upload(&vec![e4m3::from_f32(f32::NAN); len], [len])?;
    let batch = memory.as_strided([planes, rows, cols], strides, offset)?;
    let palette = [-2.0, -1.0, 0.0, 1.0, 2.0].map(e4m3::from_f32);
    batch.write(&(0..batch.len()).map(|at| palette[(at * at / 7 + at) % 251 % 5]).collect::<Vec<_>>())?;
    Ok(batch)
}

#[test]
fn bytes_are_transposed_at_any_size_alignment_and_batch() -> Result<()> {
    let device = small_device()?;
    let widths = [2, 3, 4, 5, 31, 127, 128, 129, 258];
    let shapes = [2, 15, 16, 17, 127, 129, 260].into_iter().flat_map(|k| widths.map(|width| (k, width)));
    for (turn, (k, width)) in shapes.enumerate() {
        // Whole words are loaded only where the address and the pitch are both multiples of 4.
        let to_words = usize::next_multiple_of(width, 4) - width;
        let (offset, gap) = [(0, to_words), (0, 0), (1, to_words), (2, 1), (7, 3)][turn % 5];
        let planes = [1, 3, 1, 2][turn % 4];
        let (wide, narrow) =
            (scattered(&device, [planes, k, width], offset, gap)?, scattered(&device, [1, k, 8], 0, 0)?);
        let (a, b) = if turn % 2 == 0 { (narrow.t(), wide) } else { (wide.t(), narrow) };
        assert_exact(&a, &b, &Gemm::new(&a, &b).swap_operands(false).run::<f32>()?);
        let copies = device.take_summaries().iter().filter(|(kernel, _)| kernel.contains("transpose")).count();
        assert!(copies == 2 || !device.description().is_simulated, "{copies} transposes for {k}x{width}");
    }
    Ok(())
}
