//! Whole instructions, with operands laid out as kernels lay them out.

use proptest::prelude::*;

use super::*;
use crate::numeric::narrow::{Cvt, Format, Format::*};

/// Rows of A or columns of B, each as its elements' bits along K.
type Lines = Vec<Vec<u32>>;

const FORMS: [Datapath; 7] = [
    Datapath { a: F16, b: F16, accumulator: Accumulator::F32 },
    Datapath { a: F16, b: F16, accumulator: Accumulator::F16 },
    Datapath { a: Bf16, b: Bf16, accumulator: Accumulator::F32 },
    Datapath { a: Tf32, b: Tf32, accumulator: Accumulator::F32 },
    Datapath { a: E4m3, b: E5m2, accumulator: Accumulator::F32 },
    Datapath { a: E5m2, b: E4m3, accumulator: Accumulator::F32 },
    Datapath { a: E4m3, b: E4m3, accumulator: Accumulator::F16 },
];

fn wgmma(n: usize, form: Datapath) -> Wgmma {
    let (n, k) = (n as u32, 32 / form.a.bytes() as u32);
    let inputs = Inputs::Floats(form);
    Wgmma { n, k, inputs, negate_a: false, negate_b: false, transpose_a: false, transpose_b: false }
}

/// Integers from -3 to 3, whose products every form sums exactly.
fn integers(format: Format, count: usize, depth: usize) -> Lines {
    let value = |line: usize, k: usize| ((line * 131 + k * 17 + count).pow(2) % 1009 % 7) as f32 - 3.0;
    (0..count).map(|line| (0..depth).map(|k| format.narrow(value(line, k), Cvt::default())).collect()).collect()
}

fn product(form: Datapath, a: &[Vec<u32>], b: &[Vec<u32>], factor: f32) -> Vec<Vec<f32>> {
    let dot = |a: &[u32], b: &[u32]| a.iter().zip(b).map(|(&a, &b)| form.a.widen(a) * form.b.widen(b)).sum::<f32>();
    a.iter().map(|a| b.iter().map(|b| factor * dot(a, b)).collect()).collect()
}

/// Appends a tile as TMA boxes `width` bytes wide would write it, and returns a descriptor for each step along K.
fn place(shared: &mut Vec<u8>, format: Format, lines: &Lines, width: usize, mn_major: bool) -> Vec<u64> {
    let (bytes, depth) = (format.bytes(), lines[0].len());
    let (inner, outer) = if mn_major { (lines.len(), depth) } else { (depth, lines.len()) };
    let (start, box_bytes) = (shared.len().next_multiple_of(1024), outer * width);
    shared.resize(start + (inner * bytes).div_ceil(width) * box_bytes, 0xFF);
    for (index, line) in lines.iter().enumerate() {
        for (k, bits) in line.iter().enumerate() {
            let (across, row) = if mn_major { (index * bytes, k) } else { (k * bytes, index) };
            let address = start + across / width * box_bytes + row * width + across % width;
            let address = address ^ (address / 128 % (width / 16) * 16);
            shared[address..][..bytes].copy_from_slice(&bits.to_le_bytes()[..bytes]);
        }
    }
    let (leading, stride) = if mn_major && width == 16 { (128, box_bytes) } else { (box_bytes, 8 * width) };
    let mode = [16, 128, 64, 32].iter().position(|&mode| mode == width).unwrap() as u64;
    let offset = |step| if mn_major { step * 16 * width } else { step * 32 / width * box_bytes + step * 32 % width };
    let encode = |bytes: usize| bytes as u64 >> 4;
    let layout = encode(leading) << 16 | encode(stride) << 32 | mode << 62;
    (0..depth * bytes / 32).map(|step| layout | encode(start + offset(step))).collect()
}

/// The register in which each quad holds 16 bytes of one of the first eight lines, from byte `from` on.
fn register(format: Format, lines: &[Vec<u32>], from: usize) -> Register {
    std::array::from_fn(|lane| {
        let elements = &lines[lane / 4][(from + 4 * (lane % 4)) / format.bytes()..][..4 / format.bytes()];
        elements.iter().enumerate().map(|(index, bits)| bits << (8 * format.bytes() * index)).sum()
    })
}

fn a_register(format: Format, rows: &[Vec<u32>], from: usize, index: usize) -> Register {
    register(format, &rows[8 * (index % 2)..], from + 16 * (index / 2))
}

fn accumulator_rows(accumulator: Accumulator, d: &[Register]) -> Vec<Vec<f32>> {
    let element = |row: usize, column: usize| {
        let (index, lane) = (column / 8 * 4 + row / 8 * 2 + column % 2, row % 8 * 4 + column % 8 / 2);
        match accumulator {
            Accumulator::F32 => f32::from_bits(d[index][lane]),
            Accumulator::F16 => F16.widen(d[index / 2][lane] >> (16 * (index % 2))),
        }
    };
    let columns = 8 * d.len() / accumulator.registers_per_group();
    (0..16).map(|row| (0..columns).map(|column| element(row, column)).collect()).collect()
}

/// Chains `op` along K over accumulators that start as NaN. A is in registers if it has no `a_width`.
fn run_wgmma(op: Wgmma, a: &Lines, b: &Lines, a_width: Option<usize>, b_width: usize) -> Vec<Vec<f32>> {
    op.check().unwrap();
    let Inputs::Floats(types) = op.inputs else { panic!("{op:?} is no float form") };
    let mut shared = vec![0xFF; 16];
    let a_steps = a_width.map(|width| place(&mut shared, types.a, a, width, op.transpose_a));
    let b_steps = place(&mut shared, types.b, b, b_width, op.transpose_b);
    let run_warp = |(warp, rows): (u32, &[Vec<u32>])| {
        let mut d = vec![[u32::MAX; 32]; op.accumulator_registers()];
        for (step, &b) in b_steps.iter().enumerate() {
            let registers = std::array::from_fn(|index| a_register(types.a, rows, 32 * step, index));
            let a = a_steps.as_ref().map_or(OperandA::Registers(&registers), |steps| OperandA::Shared(steps[step]));
            op.run_warp(warp, a, b, &shared, step > 0, &mut d).unwrap();
        }
        accumulator_rows(types.accumulator, &d)
    };
    (0..).zip(a.chunks(16)).flat_map(run_warp).collect()
}

/// Chains instructions of depth `k` along K, for 16 rows and 8 columns.
fn run_mma_sync(k: u32, path: Datapath, a: &[Vec<u32>], b: &[Vec<u32>], c: u32) -> Vec<Vec<f32>> {
    let op = Mma::Narrow { k, path };
    let [a_count, b_count, d_count] = op.registers().unwrap();
    let mut d = vec![[c; 32]; d_count];
    for from in (0..a[0].len() * path.a.bytes()).step_by(16 * b_count) {
        let a: Vec<_> = (0..a_count).map(|index| a_register(path.a, a, from, index)).collect();
        let b: Vec<_> = (0..b_count).map(|index| register(path.b, b, from + 16 * index)).collect();
        op.run(crate::Card::H100, &a, &b, &mut d);
    }
    accumulator_rows(path.accumulator, &d)
}

#[test]
fn wgmma_multiplies_in_every_type_and_layout() {
    for form in FORMS {
        let (a, b) = (integers(form.a, 64, 256 / form.a.bytes()), integers(form.b, 72, 256 / form.b.bytes()));
        let expected = product(form, &a, &b, 1.0);
        for width in [16, 32, 64, 128] {
            for (transpose_a, transpose_b) in [(false, false), (false, true), (true, false), (true, true)] {
                let op = Wgmma { transpose_a, transpose_b, ..wgmma(72, form) };
                if form.a.bytes() == 2 || !(transpose_a || transpose_b) {
                    assert_eq!(run_wgmma(op, &a, &b, Some(width), width), expected, "{op:?}, width {width}");
                }
            }
        }
        assert_eq!(run_wgmma(wgmma(72, form), &a, &b, None, 128), expected, "{form:?} from registers");
    }
}

#[test]
fn wgmma_takes_every_n_and_either_negation() {
    for n in (8..=256).step_by(8) {
        let (a, b) = (integers(Bf16, 64, 32), integers(Bf16, n, 32));
        let op = Wgmma { negate_a: n & 8 != 0, negate_b: n & 16 != 0, ..wgmma(n, FORMS[2]) };
        let sign = if op.negate_a == op.negate_b { 1.0 } else { -1.0 };
        assert_eq!(run_wgmma(op, &a, &b, Some(64), 64), product(FORMS[2], &a, &b, sign));
    }
}

#[test]
fn the_base_offset_follows_a_pattern_that_starts_off_its_boundary() {
    let (op, b) = (wgmma(8, FORMS[2]), integers(Bf16, 8, 64));
    let mut shared = Vec::new();
    let descriptor = place(&mut shared, Bf16, &b, 128, false)[0];
    let run = |descriptor, shared: &[u8]| {
        let mut d = [[0; 32]; 4];
        op.run_warp(0, OperandA::Registers(&[[0x3F80_4000; 32]; 4]), descriptor, shared, false, &mut d).unwrap();
        d
    };
    let moved = [&[0; 3 * 128][..], &shared].concat();
    assert_eq!(run((descriptor + 3 * 8) | 3 << 49, &moved), run(descriptor, &shared));
    assert_ne!(run(descriptor + 3 * 8, &moved), run(descriptor, &shared));
}

#[test]
fn a_footprint_is_only_the_bytes_of_one_step() {
    let (op, swizzled) = (wgmma(8, FORMS[2]), 0x4000_0040_0001_0000);
    let rows = [0..32, 128..160, 288..320, 416..448, 576..608, 704..736, 864..896, 992..1024];
    assert_eq!(op.b_footprint(swizzled), rows);
    assert_eq!(op.a_footprint(1, 0x0000_0008_0040_0000), [256..512, 1280..1536]);
}

#[test]
fn forms_that_ptx_lacks_are_refused() {
    let legal = wgmma(64, FORMS[3]);
    for (op, reason) in [
        (Wgmma { n: 12, ..legal }, "N is 12"),
        (Wgmma { n: 264, ..legal }, "N is 264"),
        (Wgmma { k: 16, ..legal }, "K is 16"),
        (wgmma(8, Datapath { b: F16, ..FORMS[3] }), "cannot be multiplied"),
        (Wgmma { transpose_b: true, ..legal }, "K-major"),
        (wgmma(8, Datapath { accumulator: Accumulator::F16, ..FORMS[3] }), "f32 accumulator"),
    ] {
        assert!(op.check().unwrap_err().contains(reason), "{op:?}");
    }
    assert!(Mma::Narrow { k: 32, path: FORMS[0] }.registers().unwrap_err().contains("K is 32"));
}

#[test]
fn mma_sync_multiplies_in_every_type_and_shape() {
    for form in FORMS {
        let (a, b) = (integers(form.a, 16, 64), integers(form.b, 8, 64));
        let full = 32 / form.a.bytes() as u32;
        for k in if full == 32 { vec![full] } else { vec![full / 2, full] } {
            assert_eq!(run_mma_sync(k, form, &a, &b, 0), product(form, &a, &b, 1.0), "{form:?} with a K of {k}");
        }
    }
}

#[test]
fn fp8_mma_sync_sums_alternate_pairs_and_then_adds_c_to_nearest() {
    let form = Datapath { a: E5m2, b: E5m2, accumulator: Accumulator::F32 };
    let square_sum = |start: [f32; 4], signs: [f32; 4], c: f32| {
        let line = |values: [f32; 4]| (0..32).map(move |k| E5m2.narrow(*values.get(k).unwrap_or(&0.0), Cvt::default()));
        let signed = std::array::from_fn(|k| start[k] * signs[k]);
        run_mma_sync(32, form, &vec![line(start).collect(); 16], &vec![line(signed).collect(); 8], c.to_bits())[0][0]
    };
    assert_eq!(square_sum([32768.0, 32768.0, 1.0, 0.0], [1.0, -1.0, 1.0, 1.0], 0.0), 1.0);
    assert_eq!(square_sum([32768.0, 1.0, 32768.0, 0.0], [1.0, 1.0, -1.0, 1.0], 0.0), 0.0);
    assert_eq!(square_sum([1.0, 1.0, 1.0, 0.0], [1.0; 4], 16_777_216.0), 16_777_220.0);
}

proptest! {
    #[test]
    fn any_descriptor_runs_just_when_its_footprint_fits(bits: u64, transpose_b: bool, small: bool) {
        let descriptor = if small { bits & 0xFFFF_007F_007F_00FF } else { bits };
        let op = Wgmma { transpose_b, ..wgmma(24, FORMS[0]) };
        let end = op.b_footprint(descriptor).last().unwrap().end as usize;
        let run = |bytes| {
            op.run_warp(0, OperandA::Registers(&[[0; 32]; 4]), descriptor, &vec![0; bytes], true, &mut [[0; 32]; 12])
        };
        prop_assert_eq!(run(end), Ok(()));
        prop_assert_eq!(run(end - 1).unwrap_err().address as usize, end - 16);
    }
}
