//! The hot loop: a warp's 16 rows of A against columns of B, written so that the rows fill vector lanes.
//!
//! While exponents are moderate, a product of two narrow floats is exact in f32, aligning it is a multiplication by a
//! power of two, and truncating it is a conversion to an integer. Columns with any other value go to [`Datapath::dot`].

use super::arithmetic::{Accumulator, Datapath, Generation, f16_result};
use super::{LINE_BYTES, Line, WARP_ROWS};
use crate::numeric::narrow::{Format, power_of_two};

/// Operands within 2^±50 and accumulators within 2^±100 keep every product, scale and result a normal f32.
const MODERATE_EXPONENT: i32 = 50;

/// An i32 holds the sum of this many aligned products.
const RUN: usize = 16;

const EXPONENT_MASK: u32 = 0x7F80_0000;

/// One value for each of a warp's 16 rows.
pub(crate) type Column = [f32; WARP_ROWS];

/// A warp's rows of A, decoded and indexed by K first.
pub(super) struct DecodedA {
    datapath: Datapath,
    generation: Generation,
    values: [Column; LINE_BYTES],
    binades: [Column; LINE_BYTES],
    moderate: bool,
}

impl DecodedA {
    pub fn new(datapath: Datapath, generation: Generation, rows: &[Line; WARP_ROWS], negate: bool) -> Self {
        let zeros = [[0.0; WARP_ROWS]; LINE_BYTES];
        let mut decoded = Self { datapath, generation, values: zeros, binades: zeros, moderate: true };
        let (depth, sign) = (decoded.depth(), if negate { -1.0 } else { 1.0 });
        let mut group = Group::EMPTY;
        for (half, lines) in rows.as_chunks().0.iter().enumerate() {
            group.decode(datapath.a, lines);
            decoded.moderate &= group.moderate;
            for (row, (values, binades)) in (8 * half..WARP_ROWS).zip(group.lines(depth)) {
                for (column, value) in decoded.values.iter_mut().zip(values) {
                    column[row] = sign * value;
                }
                for (column, &binade) in decoded.binades.iter_mut().zip(binades) {
                    column[row] = binade;
                }
            }
        }
        decoded
    }

    /// Adds the products with each column of `b` to the same column of `d`.
    pub fn accumulate(&self, b: &[Line; 8], d: &mut [Column; 8]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the function needs only AVX2, which the line above has detected.
            return unsafe { self.accumulate_avx2(b, d) };
        }
        self.accumulate_portable(b, d);
    }

    /// As [`accumulate`](Self::accumulate), with each product times 2 to the sum of its row's and its column's `scales`.
    ///
    /// Scaling the accumulator the other way, and the result back, gives the same bits while both stay moderate.
    pub fn accumulate_scaled(
        &self,
        b: &[Line; 8],
        (rows, columns): (&[i32; WARP_ROWS], &[i32; 8]),
        d: &mut [Column; 8],
    ) {
        let is_moderate = |value: f64| {
            value == 0.0
                || (power_of_two(-2 * MODERATE_EXPONENT)..=power_of_two(2 * MODERATE_EXPONENT)).contains(&value.abs())
        };
        let unscaled =
            |column: usize, row: usize| f64::from(d[column][row]) * power_of_two(-rows[row] - columns[column]);
        let unscaled: [[f64; WARP_ROWS]; 8] =
            std::array::from_fn(|column| std::array::from_fn(|row| unscaled(column, row)));
        let mut sums = unscaled.map(|column| column.map(|c| if is_moderate(c) { c as f32 } else { 0.0 }));
        self.accumulate(b, &mut sums);
        let mut decoded = None;
        for (column, row) in (0..8).flat_map(|column| (0..WARP_ROWS).map(move |row| (column, row))) {
            let (c, scale) = (&mut d[column][row], rows[row] + columns[column]);
            let sum = f64::from(sums[column][row]) * power_of_two(scale);
            // With tiny scales, the alignment's floor would take bits that the unscaled sum has kept.
            if scale >= -MODERATE_EXPONENT && [unscaled[column][row], sum, (*c).into()].into_iter().all(is_moderate) {
                *c = sum as f32;
                continue;
            }
            let group = decoded.get_or_insert_with(|| {
                let mut group = Group::EMPTY;
                group.decode(self.datapath.b, b);
                group
            });
            let (a, b) = (self.values.each_ref().map(|a| a[row]), &group.values[LINE_BYTES * column..]);
            *c = self.datapath.block(self.generation, [&a, b], scale, *c);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn accumulate_avx2(&self, b: &[Line; 8], d: &mut [Column; 8]) {
        self.accumulate_portable(b, d);
    }

    #[inline(always)]
    fn accumulate_portable(&self, b: &[Line; 8], d: &mut [Column; 8]) {
        let mut group = Group::EMPTY;
        group.decode(self.datapath.b, b);
        let moderate = self.moderate && group.moderate && all_within(d.as_flattened(), 2 * MODERATE_EXPONENT);
        for ((values, binades), column) in group.lines(self.depth()).zip(d) {
            let len = self.datapath.block_len(self.generation);
            for first in (0..values.len()).step_by(len) {
                // An earlier block may have made a sum overflow.
                if moderate && (first == 0 || all_within(column, 2 * MODERATE_EXPONENT)) {
                    self.moderate_block(first, [&values[first..][..len], &binades[first..][..len]], column);
                } else {
                    self.any_block(first, &values[first..][..len], column);
                }
            }
        }
    }

    #[inline(always)]
    fn depth(&self) -> usize {
        LINE_BYTES / self.datapath.a.bytes()
    }

    #[cold]
    fn any_block(&self, first: usize, b: &[f32], column: &mut Column) {
        for (row, c) in column.iter_mut().enumerate() {
            *c = self.datapath.dot(self.generation, &self.values.each_ref().map(|a| a[row])[first..][..b.len()], b, *c);
        }
    }

    /// Adds the block of products that starts at index `first` of K. Every operand and all of `column` must be moderate.
    #[inline(always)]
    fn moderate_block(&self, first: usize, [b_values, b_binades]: [&[f32]; 2], column: &mut Column) {
        let Self { datapath, generation, .. } = *self;
        let floor = power_of_two(datapath.accumulator.alignment_floor(generation).max(-2 * MODERATE_EXPONENT)) as f32;
        let min_normal = power_of_two(datapath.accumulator.min_exponent()) as f32;
        let mut top = [0.0; WARP_ROWS];
        for row in 0..WARP_ROWS {
            top[row] = larger(binade(column[row], min_normal), floor);
        }
        for (a, b) in self.binades[first..].iter().zip(b_binades) {
            for row in 0..WARP_ROWS {
                top[row] = larger(top[row], a[row] * b);
            }
        }

        // 2^aligned_bits / top, by subtracting exponent fields.
        let numerator = ((254 + datapath.aligned_bits(generation)) as u32) << 23;
        let mut scale = [0.0; WARP_ROWS];
        for row in 0..WARP_ROWS {
            scale[row] = f32::from_bits(numerator.wrapping_sub(top[row].to_bits()));
        }
        // SAFETY: each term is finite and below 4 * `top` in magnitude, so the scaled term is below 2^27 and fits i32.
        let align = |term: f32, row: usize| unsafe { (term * scale[row]).to_int_unchecked::<i32>() };

        let mut sums = [0.0; WARP_ROWS];
        for row in 0..WARP_ROWS {
            sums[row] = f64::from(align(column[row], row));
        }
        for (a_values, b_values) in self.values[first..].chunks(RUN).zip(b_values.chunks(RUN)) {
            let mut products = [0i32; WARP_ROWS];
            for (a, b) in a_values.iter().zip(b_values) {
                // Left alone, LLVM vectorises along K with gathers, which is several times slower than along the rows.
                std::hint::black_box(());
                for row in 0..WARP_ROWS {
                    products[row] = products[row].wrapping_add(align(a[row] * b, row));
                }
            }
            for row in 0..WARP_ROWS {
                sums[row] += f64::from(products[row]);
            }
        }
        let quantum = power_of_two(-datapath.aligned_bits(generation));
        for row in 0..WARP_ROWS {
            sums[row] *= quantum * f64::from(top[row]);
        }

        match datapath.accumulator {
            Accumulator::F16 => {
                for row in 0..WARP_ROWS {
                    column[row] = f16_result(sums[row]);
                }
            }
            Accumulator::F32 => {
                let kept = u64::MAX << (52 - datapath.result_bits(generation));
                for row in 0..WARP_ROWS {
                    column[row] = f64::from_bits(sums[row].to_bits() & kept) as f32;
                }
            }
        }
    }
}

/// Eight decoded lines, end to end.
struct Group {
    values: [f32; 8 * LINE_BYTES],
    binades: [f32; 8 * LINE_BYTES],
    moderate: bool,
}

impl Group {
    const EMPTY: Self = Self { values: [0.0; 8 * LINE_BYTES], binades: [0.0; 8 * LINE_BYTES], moderate: false };

    #[inline(always)]
    fn decode(&mut self, format: Format, lines: &[Line; 8]) {
        let bytes = lines.as_flattened();
        let (halves, words) = (bytes.as_chunks().0, bytes.as_chunks().0);
        // One loop for each format, as a loop over a variable format is not vectorised.
        match format {
            Format::F16 => self.fill(format, halves, |bits| Format::F16.widen(u16::from_le_bytes(bits).into())),
            Format::Bf16 => self.fill(format, halves, |bits| Format::Bf16.widen(u16::from_le_bytes(bits).into())),
            Format::Tf32 => self.fill(format, words, |bits| Format::Tf32.widen(u32::from_le_bytes(bits))),
            Format::E4m3 => self.fill(format, bytes, |bits| Format::E4m3.widen(bits.into())),
            Format::E5m2 => self.fill(format, bytes, |bits| Format::E5m2.widen(bits.into())),
            Format::E2m3 | Format::E3m2 => self.fill(format, bytes, |bits| format.widen(bits.into())),
            // In a byte of its own, an e2m1 lies in bits 2 to 5.
            Format::E2m1 => self.fill(format, bytes, |bits| Format::E2m1.widen((bits >> 2).into())),
        }
    }

    #[inline(always)]
    fn fill<T: Copy>(&mut self, format: Format, elements: &[T], widen: impl Fn(T) -> f32) {
        let min_normal = power_of_two(format.min_exponent()) as f32;
        for (index, &bits) in elements.iter().enumerate() {
            self.values[index] = widen(bits);
            self.binades[index] = binade(self.values[index], min_normal);
        }
        self.moderate = all_within(&self.values[..elements.len()], MODERATE_EXPONENT);
    }

    /// The values and the binades of each line.
    #[inline(always)]
    fn lines(&self, depth: usize) -> impl Iterator<Item = (&[f32], &[f32])> {
        self.values.chunks_exact(depth).zip(self.binades.chunks_exact(depth)).take(8)
    }
}

/// Whether each value is zero or has a magnitude within 2^±`exponent`.
#[inline(always)]
fn all_within(values: &[f32], exponent: i32) -> bool {
    let (low, high) = (power_of_two(-exponent) as f32, power_of_two(exponent) as f32);
    let mut all = true;
    for value in values {
        all &= (*value == 0.0) | ((value.abs() >= low) & (value.abs() <= high));
    }
    all
}

/// Two to the exponent by which `value` is aligned, or zero for a zero, which takes no part in alignment.
#[inline(always)]
fn binade(value: f32, min_normal: f32) -> f32 {
    let own = f32::from_bits(value.to_bits() & EXPONENT_MASK);
    if value == 0.0 { 0.0 } else { larger(own, min_normal) }
}

/// One vector instruction, where `f32::max` takes three to deal with NaN.
#[inline(always)]
fn larger(x: f32, y: f32) -> f32 {
    if x > y { x } else { y }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::narrow::{Cvt, Format::*};
    use proptest::{prelude::*, sample::select};

    fn datapaths() -> impl Strategy<Value = Datapath> {
        let types = [(F16, F16), (Bf16, Bf16), (Tf32, Tf32), (E4m3, E4m3), (E4m3, E5m2), (E5m2, E4m3), (E5m2, E5m2)];
        let all = types
            .into_iter()
            .flat_map(|(a, b)| [Accumulator::F32, Accumulator::F16].map(|accumulator| Datapath { a, b, accumulator }));
        select(all.filter(|datapath| datapath.check().is_ok()).collect::<Vec<_>>())
    }

    /// Values of one scale: subnormal, ordinary, about the fast path's limits, overflowing, or anything at all.
    fn values(count: usize, stretch: i32) -> impl Strategy<Value = Vec<f32>> {
        let scales = select(vec![-128, -52, -48, -20, -12, -7, 0, 0, 0, 4, 48, 52, 126]);
        let scaled = (scales, select(vec![0, 1, 10])).prop_flat_map(move |(scale, spread)| {
            let value = (any::<u32>(), 0..=spread, 0..8u32).prop_map(move |(bits, offset, zero)| {
                let significand = f64::from(f32::from_bits(bits & 0x807F_FFFF | 0x3F80_0000));
                (significand * power_of_two(scale * stretch + offset) * f64::from(zero.min(1))) as f32
            });
            prop::collection::vec(value, count)
        });
        prop_oneof![7 => scaled, 1 => prop::collection::vec(any::<u32>().prop_map(f32::from_bits), count)]
    }

    /// Rounds `values` to the format, in place, and returns them as stored.
    fn quantise(format: Format, values: &mut [f32]) -> Line {
        let mut line = [0; LINE_BYTES];
        for (element, value) in line.chunks_mut(format.bytes()).zip(values) {
            let bits = format.narrow(*value, Cvt::default());
            element.copy_from_slice(&bits.to_le_bytes()[..format.bytes()]);
            *value = format.widen(bits);
        }
        line
    }

    fn assert_matches_the_definition(
        datapath: Datapath,
        generation: Generation,
        mut a: Vec<f32>,
        mut b: Vec<f32>,
        c: [Column; 8],
    ) {
        let c = c.map(|column| column.map(|c| datapath.accumulator.nearest(c.into())));
        let rows = std::array::from_fn(|row| quantise(datapath.a, &mut a[32 * row..]));
        let columns = std::array::from_fn(|column| quantise(datapath.b, &mut b[32 * column..]));
        let decoded = DecodedA::new(datapath, generation, &rows, false);
        let (mut dispatched, mut portable) = (c, c);
        decoded.accumulate(&columns, &mut dispatched);
        decoded.accumulate_portable(&columns, &mut portable);
        for (row, column) in (0..WARP_ROWS).flat_map(|row| (0..8).map(move |column| (row, column))) {
            let expected =
                datapath.dot(generation, &a[32 * row..][..decoded.depth()], &b[32 * column..], c[column][row]);
            assert_eq!([dispatched, portable].map(|d| d[column][row].to_bits()), [expected.to_bits(); 2]);
        }
        if (generation, datapath.a.bytes(), datapath.accumulator) != (Generation::Blackwell, 1, Accumulator::F32) {
            return;
        }
        let (of_rows, of_columns) =
            (std::array::from_fn(|row| 16 * row as i32 - 127), [-127, -40, -9, 0, 1, 20, 77, 127]);
        let mut scaled = c;
        decoded.accumulate_scaled(&columns, (&of_rows, &of_columns), &mut scaled);
        for (row, column) in (0..WARP_ROWS).flat_map(|row| (0..8).map(move |column| (row, column))) {
            let lines = [&a[32 * row..][..32], &b[32 * column..]];
            let expected = datapath.block(generation, lines, of_rows[row] + of_columns[column], c[column][row]);
            assert_eq!(scaled[column][row].to_bits(), expected.to_bits());
        }
    }

    #[test]
    fn the_largest_terms_do_not_overflow_the_integer_sum() {
        for (sign, format, largest) in [(1.0, F16, 1.999), (-1.0, F16, 1.999), (1.0, E4m3, 1.875), (-1.0, E4m3, 1.875)]
        {
            let datapath = Datapath { a: format, b: format, accumulator: Accumulator::F32 };
            let c = [[1.999 * sign; WARP_ROWS]; 8];
            assert_matches_the_definition(
                datapath,
                Generation::Blackwell,
                vec![largest * sign; 512],
                vec![largest; 256],
                c,
            );
        }
    }

    #[test]
    fn an_f16_sum_that_overflows_in_the_first_block_stays_infinite() {
        let datapath = Datapath { a: F16, b: F16, accumulator: Accumulator::F16 };
        let b = (0..256).map(|k| if k % 16 < 8 { 256.0 } else { -256.0 }).collect();
        assert_matches_the_definition(datapath, Generation::Ampere, vec![256.0; 512], b, [[0.0; WARP_ROWS]; 8]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn the_fast_path_matches_the_definition(
            datapath in datapaths(),
            generation in select(&[Generation::Ampere, Generation::Hopper, Generation::Blackwell]),
            a in values(512, 1),
            b in values(256, 1),
            c in values(8 * WARP_ROWS, 2),
        ) {
            assert_matches_the_definition(datapath, generation, a, b, c.as_chunks().0.try_into().unwrap());
        }
    }
}
