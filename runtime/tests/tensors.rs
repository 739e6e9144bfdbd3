//! Views, copies and memory, on whichever device is chosen.

use tilewright::{DType, Device, DeviceName, Error, SimulatorOptions, Tensor, bf16};

/// A tensor whose elements are their own offsets.
fn counting(shape: &[usize]) -> Tensor<u32> {
    let values: Vec<u32> = (0..shape.iter().product::<usize>() as u32).collect();
    Device::best().unwrap().upload(&values, shape).unwrap()
}

#[test]
fn views_read_in_logical_order() {
    let matrix = counting(&[3, 4]);
    assert_eq!(matrix.t().narrow(0, 1..3).unwrap().to_vec().unwrap(), [1, 5, 9, 2, 6, 10]);
    assert_eq!(matrix.narrow(1, 2..).unwrap().to_f64().unwrap(), [2.0, 3.0, 6.0, 7.0, 10.0, 11.0]);
    assert_eq!(matrix.as_strided([2, 3], [0, 2], 1).unwrap().to_vec().unwrap(), [1, 3, 5, 1, 3, 5]);
    assert_eq!(matrix.as_strided([], [], 7).unwrap().to_bytes().unwrap(), [7, 0, 0, 0]);
    let deep = matrix.reshape([1, 2, 1, 3, 2]).unwrap().t();
    assert_eq!(deep.to_vec().unwrap(), [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]);
}

#[test]
fn writing_a_view_leaves_its_gaps_alone() {
    for cols in [4, 40_000] {
        let matrix = counting(&[3, cols]);
        let column = matrix.narrow(1, 1..2).unwrap();
        column.write(&[70, 80, 90]).unwrap();
        let mut expected: Vec<u32> = (0..3 * cols as u32).collect();
        [expected[1], expected[cols + 1], expected[2 * cols + 1]] = [70, 80, 90];
        assert_eq!(matrix.to_vec().unwrap(), expected);
        assert_eq!(column.to_vec().unwrap(), [70, 80, 90]);
    }
}

#[test]
fn views_cannot_leave_their_allocation() {
    let matrix = counting(&[3, 4]);
    let refused = [
        matrix.as_strided([3, 4], [4, 1], 1),
        matrix.as_strided([2, 2], [usize::MAX, 2], 0),
        matrix.as_strided([usize::MAX, 2], [0, 0], 0),
        matrix.as_strided([1], [1], usize::MAX),
        matrix.as_strided([2, 2], [1], 0),
        matrix.narrow(0, 2..).unwrap().as_strided([5], [1], 0),
        matrix.narrow(0, ..4),
        matrix.narrow(2, ..),
        matrix.reshape([5, 2]),
        matrix.reshape([1, 1, 1, 1, 3, 4]),
        matrix.t().reshape([12]),
    ];
    for (index, view) in refused.into_iter().enumerate() {
        assert!(matches!(view, Err(Error::InvalidShape { .. })), "view {index}: {view:?}");
    }
}

#[test]
fn empty_tensors_work() {
    let device = Device::best().unwrap();
    let empty = device.zeros::<bf16>([usize::MAX, usize::MAX, 0]).unwrap();
    assert!(empty.t().narrow(0, 5..9).unwrap().to_vec().unwrap().is_empty());
    assert_eq!(device.upload::<f32>(&[], [0, 7]).unwrap().reshape([7, 0]).unwrap().shape(), [7, 0]);
    assert!(counting(&[3, 4]).narrow(0, 3..).unwrap().to_f64().unwrap().is_empty());
}

#[test]
fn types_and_lengths_are_checked() {
    let erased = counting(&[2]).erase();
    assert_eq!(erased.typed::<u32>().unwrap().to_vec().unwrap(), [0, 1]);
    assert!(matches!(erased.typed::<f32>(), Err(Error::WrongDType { found: DType::U32, .. })));
    let message = erased.device().upload(&[1.0f32; 5], [2, 3]).unwrap_err().to_string();
    assert_eq!(message, "shape [2, 3] holds 6 values of f32, but 5 were given");
}

#[test]
fn absurd_sizes_are_out_of_memory() {
    for shape in [[1 << 20, 1 << 20, 1], [usize::MAX; 3]] {
        let refusal = Device::best().unwrap().empty(DType::F32, shape);
        assert!(matches!(refusal, Err(Error::OutOfMemory { .. })), "{refusal:?}");
    }
}

#[test]
fn memory_is_freed_with_its_last_view() {
    let device = Device::simulator_with(SimulatorOptions::default().memory_bytes(1000));
    let view = device.zeros::<u8>([600]).unwrap().narrow(0, 599..).unwrap();
    let message = device.zeros::<u8>([600]).unwrap_err().to_string();
    assert!(message.contains("600 bytes are needed") && message.contains("400 bytes available"), "{message}");
    assert_eq!(view.to_vec().unwrap(), [0]);
    drop(view);
    assert_eq!(device.free_bytes().unwrap(), 1000);
}

#[test]
fn borrowed_memory_is_shared_and_not_freed() {
    let owner = counting(&[4]);
    // SAFETY: the view lies within `owner`, which outlives it.
    let view = unsafe { Tensor::from_raw_parts(owner.device(), DType::U32, owner.address() + 4, [2], [2]) };
    view.unwrap().typed::<u32>().unwrap().write(&[8, 9]).unwrap();
    assert_eq!(owner.to_vec().unwrap(), [0, 8, 2, 9]);
}

#[test]
fn devices_are_named() {
    assert_eq!("cuda:3".parse::<DeviceName>().unwrap(), DeviceName::Cuda(3));
    assert!(matches!("cuda:x".parse::<DeviceName>(), Err(Error::UnknownDevice { .. })));
    assert!(matches!(Device::cuda(4096), Err(Error::NoGpu { .. })));
    assert_eq!(std::thread::spawn(Device::best).join().unwrap().unwrap(), Device::best().unwrap());
}
