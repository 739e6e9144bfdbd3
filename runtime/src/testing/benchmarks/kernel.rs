//! The benchmark of a `#[kernel]`.

use criterion::Throughput;
use tilewright_dsl::SafeKernel;
use tilewright_dsl::parameter::Kind;

use super::subject::{Benchmark, Contender, Prepared, Subject};
use crate::device::Device;
use crate::error::Result;
use crate::launch::AnyKernel;
use crate::ops::operator::Given;
use crate::testing::operands::{Signature, index_bound, integer_range, tensor_of};
use crate::testing::timed::draw_data;
use crate::testing::values::Values;
use crate::{Arch, DType, Order};

/// The marker of a kernel's [`Benchmark`].
pub enum OfKernel {}

impl<K: SafeKernel> Benchmark<OfKernel> for K {
    fn subject() -> Subject {
        let kernel = AnyKernel::of::<K>();
        let arch = K::compiled().map_or(Arch::Sm80, |compiled| compiled.arch);
        let contenders =
            vec![Contender { name: K::NAME, arch, prepare: Box::new(|device, shape| prepare(kernel, device, shape)) }];
        if K::TILE.is_some() {
            return Subject {
                name: K::NAME,
                shape_form: "[M, N, K]",
                shape_lens: 3..=3,
                usual_shapes: &[&[4096, 4096, 4096], &[1024, 1024, 1024], &[16, 4096, 4096]],
                simulated_shape: &[24, 32, 64],
                throughput: |shape| Throughput::Elements(2 * shape.iter().product::<usize>() as u64),
                contenders,
            };
        }
        Subject {
            name: K::NAME,
            shape_form: "[rows, columns]",
            shape_lens: 2..=2,
            usual_shapes: &[&[65536, 1024], &[16384, 4096], &[1024, 50257]],
            simulated_shape: &[8, 64],
            throughput: |shape| Throughput::BytesDecimal(bytes_moved(AnyKernel::of::<K>(), shape)),
            contenders,
        }
    }
}

/// The type and the shape of each argument that is a tensor.
fn tensors(kernel: &AnyKernel, shape: &[usize]) -> Vec<Option<(DType, Vec<usize>)>> {
    let of = |&kind: &Kind| {
        let (dtype, shape) =
            tensor_of(&Signature::of_kernel(kernel), kind, &shape[..2], shape.get(2).copied().unwrap_or(0))?;
        Some((if kind == Kind::Output { DType::BF16 } else { dtype }, shape))
    };
    kernel.kinds.iter().map(of).collect()
}

/// The size of all the kernel's tensors.
fn bytes_moved(kernel: &AnyKernel, shape: &[usize]) -> u64 {
    tensors(kernel, shape)
        .iter()
        .flatten()
        .map(|(dtype, shape)| (dtype.bytes() * shape.iter().product::<usize>()) as u64)
        .sum()
}

fn prepare(kernel: &'static AnyKernel, device: &Device, shape: &[usize]) -> Result<Prepared> {
    let (tensors, mut values) = (tensors(kernel, shape), Values(1));
    let shapes = kernel.kinds.iter().zip(&tensors).filter_map(|(&kind, tensor)| Some((kind, &tensor.as_ref()?.1[..])));
    let bound = index_bound(shape[1], shapes);
    let mut make = |((&kind, name), tensor): ((&Kind, &&str), Option<(_, Vec<usize>)>)| match (kind, tensor) {
        (Kind::Lhs(_, Order::ColMajor) | Kind::Rhs(_, Order::ColMajor), Some((dtype, shape))) => {
            Ok(Given::Tensor(device.random(dtype, [shape[1], shape[0]], 1)?.t()))
        }
        (_, Some((dtype, shape))) if dtype.is_float() && dtype != DType::F64 => {
            Ok(Given::Tensor(device.random(dtype, shape, values.below(1 << 20) as u64)?))
        }
        (_, Some((dtype, shape))) => {
            let words = values.within(dtype, &integer_range(dtype, bound), shape.iter().product());
            let bytes: Vec<u8> =
                words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.bytes())).collect();
            Ok(Given::Tensor(device.upload_bytes(dtype, &bytes, shape)?))
        }
        _ => draw_data(kernel.name, name, kind),
    };
    let arguments = kernel.kinds.iter().zip(kernel.names).zip(tensors).map(&mut make).collect::<Result<Vec<_>>>()?;
    kernel.load_all(device)?;
    let stream = device.stream();
    let queue = move || kernel.run(&stream, None, &arguments.iter().map(Given::value).collect::<Vec<_>>());
    Ok(Prepared { input_bytes: bytes_moved(kernel, shape) / 2, queue: Box::new(queue) })
}
