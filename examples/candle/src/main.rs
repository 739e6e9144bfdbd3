//! Runs a linear layer's two passes in candle, with Tilewright's GEMM and with candle's own, and compares them.

mod matmul;

use candle_core::{DType, Device, Result, Tensor, Var};

/// Values from -1 to 1, whose sums are exact.
fn integers([rows, cols]: [usize; 2], seed: usize, dtype: DType, device: &Device) -> Result<Tensor> {
    let values = (0..rows * cols).map(|index| ((index * 31 + seed) % 257 % 3) as f32 - 1.0).collect();
    Tensor::from_vec(values, (rows, cols), &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

/// y = x Wᵀ for all but x's first row, and the gradients of x and W.
fn passes(multiply: fn(&Tensor, &Tensor) -> Result<Tensor>, [x, w]: [&Var; 2], dy: &Tensor) -> Result<Vec<Vec<f32>>> {
    let y = multiply(&x.narrow(0, 1, dy.dim(0)?)?, &w.t()?)?;
    let gradients = (&y * dy)?.sum_all()?.backward()?;
    let results = [Some(&y), gradients.get(x), gradients.get(w)].map(|it| it.expect("both are variables"));
    results.iter().map(|it| it.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()).collect()
}

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    for (dtype, [m, n, k]) in
        [(DType::BF16, [200, 136, 248]), (DType::F16, [3, 64, 2040]), (DType::F32, [77, 129, 1001])]
    {
        let x = Var::from_tensor(&integers([m + 1, k], 0, dtype, &device)?)?;
        let (w, dy) = (Var::from_tensor(&integers([n, k], 1, dtype, &device)?)?, integers([m, n], 2, dtype, &device)?);
        let (found, expected) = (passes(matmul::matmul, [&x, &w], &dy)?, passes(Tensor::matmul, [&x, &w], &dy)?);
        assert!(found == expected && found.iter().all(|it| it.iter().any(|&value| value != 0.0)), "{dtype:?} differs");
        println!("{m}x{n}x{k} in {dtype:?}: y, dx and dW equal candle's");
    }
    Ok(())
}
