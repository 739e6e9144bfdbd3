//! Runs a kernel of each level, on a GPU if there is one, and otherwise on the simulator.

use own_kernels::family::BiasGelu;
use own_kernels::threads::axpy;
use own_kernels::tiles::matmul;
use tilewright::{DType, Device, Gemm, bf16};

fn main() -> tilewright::Result<()> {
    let device = Device::best()?;
    let x = device.random(DType::BF16, [256, 192], 1)?;
    let weight = device.random(DType::BF16, [384, 192], 2)?;
    let bias = device.random(DType::BF16, [384], 3)?;

    let hidden = Gemm::new(&x, &weight.t()).family::<BiasGelu>((&bias,)).run::<f32>()?;
    println!("gelu(x w + bias) begins {:?}", &hidden.to_vec()?[..4]);

    let y = device.zeros::<f32>([256, 384])?;
    device.kernel::<matmul<bf16>>()?.run((&x, &weight.t(), &y, None, None))?;
    println!("x w begins {:?}", &y.to_vec()?[..4]);

    device.kernel::<axpy<f32>>()?.run((2.0f32, &hidden, &y))?;
    println!("twice the first plus the second begins {:?}", &y.to_vec()?[..4]);
    Ok(())
}
