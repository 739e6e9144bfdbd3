//! Sizes, threads and repeats that only a GPU can afford. The simulator runs each scaled down, and says so.
//!
//! They have a process of their own and run one at a time, as one of them watches the device's free memory, and
//! another leaves an error on the default stream, which all threads share.

use std::io::Write;
use std::sync::{Mutex, MutexGuard};

use tilewright::reference::GemmCheck;
use tilewright::{Activation, DType, Device, Error, Gemm, GroupedGemm, Result, Tensor, bf16};

/// The device, and the turn to use it.
fn take_turn() -> Result<(Device, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = tilewright::lock(&TURN);
    Ok((Device::best()?, turn))
}

fn effort(device: &Device, what: &str, simulated: usize, real: usize) -> usize {
    if !device.description().is_simulated {
        return real;
    }
    // The test harness would hide `eprintln!`.
    let _ = writeln!(std::io::stderr(), "SCALED DOWN on the simulator: {simulated} {what}, where a GPU runs {real}");
    simulated
}

#[track_caller]
fn assert_right(check: &GemmCheck<'_>, d: &Tensor) {
    let report = check.check(d).unwrap();
    assert!(report.passed, "{report}");
}

#[test]
fn an_operand_and_an_output_may_have_over_two_to_the_31_elements() -> Result<()> {
    const WIDTH: usize = 256;
    const EDGE: usize = 40;
    let (device, _turn) = take_turn()?;
    let rows = effort(&device, "rows of 256 elements", 200, (1 << 23) + 300);
    let (memory, b) =
        (device.random(DType::BF16, [rows + 1, WIDTH], 1)?, device.random(DType::BF16, [WIDTH, WIDTH], 2)?);
    let (bias, d) = (device.random(DType::F32, [rows, 1], 3)?, device.zeros::<bf16>([rows, WIDTH])?.erase());
    // The first is read in place and stored by TMA. The second is copied first, and stored element by element.
    for (offset, fuses) in [(0, false), (1, true)] {
        let a = memory.as_strided([rows, WIDTH], [WIDTH, 1], offset)?;
        if fuses { Gemm::new(&a, &b).bias(&bias) } else { Gemm::new(&a, &b) }.run_into(&d)?;
        // On a GPU the third range lies across element 2^31, and the second across byte 2^31.
        for start in
            [0, rows.saturating_sub(300) / 2, rows.saturating_sub(300), rows].map(|at| at.saturating_sub(EDGE / 2))
        {
            let part = |tensor: &Tensor| tensor.narrow(0, start..rows.min(start + EDGE));
            let (a, bias) = (part(&a)?, part(&bias)?);
            let gemm = if fuses { Gemm::new(&a, &b).bias(&bias) } else { Gemm::new(&a, &b) };
            assert_right(&GemmCheck::of(&gemm)?, &part(&d)?);
        }
    }
    Ok(())
}

/// On a GPU the last of these experts is the first to start beyond element 2^31.
#[test]
fn an_expert_may_lie_beyond_two_to_the_31_elements() -> Result<()> {
    const EXPERTS: usize = 38;
    let (device, _turn) = take_turn()?;
    let k = effort(&device, "inputs to each of 38 experts, and 3.5 times as many outputs", 16, 4096);
    let n = k * 7 / 2;
    let (w, ones) = (device.zeros::<bf16>([EXPERTS, n, k])?, vec![bf16::from_f32(1.0); n * k]);
    let expert = |index: usize| w.narrow(0, index..=index);
    expert(EXPERTS - 1)?.write(&ones)?;
    let sizes = device.upload(&std::array::from_fn::<_, EXPERTS, _>(|at| i32::from(at == EXPERTS - 1)), [EXPERTS])?;
    let (x, dy) = (device.upload(&ones[..k], [1, k])?, device.upload(&ones[..n], [1, n])?);
    for portable in [false, true] {
        assert!(GroupedGemm::forward(&x, &w, &sizes).portable(portable).run::<f32>()?.to_vec()? == vec![k as f32; n]);
        assert!(GroupedGemm::dgrad(&dy, &w, &sizes).portable(portable).run::<f32>()?.to_vec()? == vec![n as f32; k]);
    }
    GroupedGemm::wgrad(&dy, &x, &sizes).add_to_output(true).run_into(&w)?;
    for (index, value) in [(0, 0.0), (EXPERTS - 2, 0.0), (EXPERTS - 1, 2.0)] {
        let expected = bf16::from_f32(value).to_bits().to_le_bytes().repeat(n * k);
        assert!(expert(index)?.to_bytes()? == expected, "the gradient of expert {index}");
    }
    Ok(())
}

#[test]
fn a_bad_group_size_on_the_default_stream_is_reported_by_the_next_read_or_wait() -> Result<()> {
    let (device, _turn) = take_turn()?;
    let ones = |shape: &[usize]| device.upload(&vec![bf16::from_f32(1.0); shape.iter().product()], shape);
    let (x, w, sizes) = (ones(&[3, 8])?, ones(&[2, 1, 8])?, device.upload(&[2, -1], [2])?);
    let waits: [&dyn Fn() -> Result<()>; 3] =
        [&|| x.to_vec().map(drop), &|| device.synchronize(), &|| device.stream().synchronize()];
    for wait in waits {
        let y = GroupedGemm::forward(&x, &w, &sizes).run::<f32>()?;
        assert!(matches!(wait(), Err(Error::BadGroupSize { group: 1, is_negative: true, .. })));
        assert_eq!(y.to_vec()?, [8.0, 8.0, 0.0]);
    }
    Ok(())
}

#[test]
fn eight_threads_on_their_own_streams_get_right_answers() -> Result<()> {
    let (device, _turn) = take_turn()?;
    let rounds = effort(&device, "launches a thread", 2, 300);
    let work = |thread: usize| -> Result<()> {
        let (stream, seed, [m, n, k]) = (device.new_stream()?, 4 * thread as u64, [40 + 9 * thread, 72, 512 + thread]);
        let dtype = [DType::BF16, DType::E4M3][thread % 2];
        let (a, b) = (device.random(dtype, [m, k], seed)?, device.random(dtype, [n, k], seed + 1)?.t());
        let bias = device.random(DType::BF16, [n], seed + 2)?;
        // Copies and cut tiles use each stream's workspace and counters.
        let gemm = Gemm::new(&a, &b).bias(&bias).activation(Activation::Silu).split(3).on(&stream);
        let outputs = (0..rounds).map(|_| gemm.run::<f32>()).collect::<Result<Vec<_>>>()?;
        assert_right(&GemmCheck::of(&gemm)?, outputs[0].as_any());
        let first = outputs[0].to_bytes()?;
        assert!(outputs.iter().all(|d| d.to_bytes().unwrap() == first), "thread {thread} got other bits");
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn ten_thousand_launches_give_the_same_bits_and_leak_nothing() -> Result<()> {
    let (device, _turn) = take_turn()?;
    let (launches, laps) = (effort(&device, "launches", 8, 10_000), 4);
    let (a, b) = (device.random(DType::BF16, [33, 2049], 1)?, device.random(DType::BF16, [2049, 80], 2)?);
    let gemm = Gemm::new(&a, &b).activation(Activation::Gelu).split(4);
    let first = gemm.run::<f32>()?;
    let plan = gemm.plan(&first)?;
    assert!(plan.split() > 1 && plan.notes().concat().contains("copied"), "{plan:?}");
    assert_right(&GemmCheck::of(&gemm)?, first.as_any());

    let (bits, mut free_bytes) = (first.to_bytes()?, Vec::new());
    for lap in 0..laps {
        let outputs = (0..launches / laps).map(|_| gemm.run::<f32>()).collect::<Result<Vec<_>>>()?;
        assert!(outputs.into_iter().all(|d| d.to_bytes().unwrap() == bits), "lap {lap} got other bits");
        device.synchronize()?;
        free_bytes.push(device.free_bytes()?);
    }
    // The first lap fills the memory pool, which later ones draw from.
    assert!(free_bytes[laps - 1] >= free_bytes[0], "the free memory fell: {free_bytes:?}");
    Ok(())
}
