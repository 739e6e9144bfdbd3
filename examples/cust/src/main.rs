//! Computes ReLU(A B + bias) on memory and a stream that `cust` owns, and checks it on the host.

use std::error::Error;

use cust::memory::{CopyDestination, DeviceBuffer};
use cust::stream::StreamFlags;
use tilewright::{Activation, DType, Device, Gemm, Stream, Tensor};

const M: usize = 300;
const N: usize = 200;
const K: usize = 520;

/// Small integers, whose sums are exact.
fn integers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * 31 + seed) % 257 % 5) as f32 - 2.0).collect()
}

/// The bf16 of a small integer is the upper half of its `f32`.
fn bf16_bits(values: &[f32]) -> Vec<u16> {
    values.iter().map(|value| (value.to_bits() >> 16) as u16).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let _context = cust::quick_init()?;
    let their_stream = cust::stream::Stream::new(StreamFlags::NON_BLOCKING, None)?;
    let (a, b, bias) = (integers(M * K, 0), integers(K * N, 1), integers(N, 2));
    let (their_a, their_b) = (DeviceBuffer::from_slice(&bf16_bits(&a))?, DeviceBuffer::from_slice(&bf16_bits(&b))?);
    let (their_bias, their_d) = (DeviceBuffer::from_slice(&bias)?, DeviceBuffer::from_slice(&vec![f32::NAN; M * N])?);
    // A copy from pageable memory may return before it has ended, and the stream does not wait for it.
    cust::context::CurrentContext::synchronize()?;

    let device = Device::cuda(0)?;
    // SAFETY: all of these are in GPU 0's primary context. They are dropped after the views, and after the wait below.
    let (stream, a_view, b_view, bias_view, d_view) = unsafe {
        (
            Stream::from_cust(&device, &their_stream)?,
            Tensor::from_cust(&device, DType::BF16, &their_a, [M, K])?,
            Tensor::from_cust(&device, DType::BF16, &their_b, [K, N])?,
            Tensor::from_cust(&device, DType::F32, &their_bias, [N])?,
            Tensor::from_cust(&device, DType::F32, &their_d, [M, N])?,
        )
    };
    Gemm::new(&a_view, &b_view).bias(&bias_view).activation(Activation::Relu).on(&stream).run_into(&d_view)?;
    their_stream.synchronize()?;

    let mut d = vec![0.0; M * N];
    their_d.copy_to(&mut d)?;
    for (index, &found) in d.iter().enumerate() {
        let (row, col) = (index / N, index % N);
        let sum: f32 = (0..K).map(|k| a[row * K + k] * b[k * N + col]).sum();
        assert_eq!(found, (sum + bias[col]).max(0.0), "D[{row}, {col}]");
    }
    println!("D[{M}, {N}] is right, in cust's buffer on {}", device.description().name);
    Ok(())
}
