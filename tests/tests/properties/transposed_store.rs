//! GEMMs with swapped operands, whose tiles store along the columns of what they compute.

use tilewright::{DType, Gemm, Result, bf16};

use crate::fixtures::{assert_exact, integers, small_device};

#[test]
fn an_aligned_16_bit_output_takes_the_transposed_store_and_nothing_beside_it_is_written() -> Result<()> {
    let device = small_device()?;
    // The type, the columns, the row pitch and the offset of D, and whether they allow the transposed store.
    let outputs = [
        (DType::BF16, 136, 144, 0, true),
        (DType::F16, 8, 16, 8, true),
        (DType::BF16, 132, 144, 0, false),
        (DType::BF16, 136, 140, 0, false),
        (DType::F16, 136, 144, 4, false),
        (DType::F32, 136, 144, 0, false),
    ];
    let variants = ["dense_bf16_rc_128x96_s7", "dense_bf16_rc_128x176_s5_pp", "dense_bf16_rc_64x16_s10"];
    for ((dtype, n, pitch, offset, is_transposed), variant) in
        outputs.into_iter().flat_map(|it| variants.map(|name| (it, name)))
    {
        let (m, k) = (181, 24);
        let (a, b) = (integers::<bf16>(&device, [m, k], 1), integers::<bf16>(&device, [n, k], 2).t());
        let whole = device.upload_bytes(dtype, &vec![0xFF; (m + 1) * pitch * dtype.bytes()], [m + 1, pitch])?;
        let d = whole.as_strided([m, n], [pitch, 1], offset)?;
        let gemm = Gemm::new(&a, &b).variant(variant).swap_operands(true).split(1);
        let plan = gemm.plan(&d)?;
        assert_eq!(plan.notes().concat().contains("which is slower"), !is_transposed, "{plan:?}");
        gemm.launch(&plan, &d)?;
        assert_exact(&a, &b, &d);
        assert_eq!(whole.to_f64()?.iter().filter(|value| !value.is_nan()).count(), m * n, "{plan:?}");
    }
    Ok(())
}
