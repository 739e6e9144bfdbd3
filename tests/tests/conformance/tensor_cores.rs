//! `mma.sync` and `wgmma` in every type, with one pattern of values in each block.

use std::collections::BTreeMap;

use crate::batch::{Batch, Case, element};
use crate::forms::expand;
use crate::values::{Float, Random, bits};

const PATTERNS: [&str; 12] = [
    "ordinary",
    "wide exponents",
    "any bits",
    "signed zeros",
    "negative zeros",
    "sums that cancel",
    "subnormal A and C",
    "all tiny",
    "zero A and huge B",
    "overflow",
    "a few infinities and NaNs",
    "tiny products and zero C",
];
/// The bytes of one operand for one block: a tile in shared memory, or sixteen words for each of 128 threads.
const TILE_BYTES: usize = 8 << 10;
const WGMMA_N: u32 = 32;

/// `operand` is 0 for A, 1 for B and 2 for C.
fn value(ty: &str, operand: usize, pattern: &str, random: &mut Random) -> u64 {
    let Some(float) = Float::named(ty) else {
        let is_near_limit = operand == 2 && pattern == "overflow";
        return if is_near_limit { 0x8000_0000 - 300 + random.below(600) } else { random.next() };
    };
    let (sign, one, bias) = (float.sign(), float.one(), float.bias());
    match (pattern, operand) {
        ("wide exponents", _) => float.near_one(14, random),
        ("any bits", _) => random.next(),
        ("signed zeros", _) | ("zero A and huge B", 0) | ("tiny products and zero C", 2) => random.pick(&[0, sign]),
        ("negative zeros", 1) => one,
        ("negative zeros", _) => sign,
        ("sums that cancel", _) => random.pick(&[0, sign, one, sign | one]),
        ("subnormal A and C", 0 | 2) | ("all tiny", _) => float.within(0, 1, random),
        ("tiny products and zero C", _) => float.within(bias * 2 / 5, bias / 2, random),
        ("zero A and huge B", 1) | ("overflow", 2) => float.within(2 * bias - 1, 2 * bias, random),
        ("overflow", _) => float.within(bias + bias / 2 - 1, bias + bias / 2, random),
        ("a few infinities and NaNs", _) if random.below(16) == 0 => random.pick(&float.edges()),
        _ => float.near_one(2, random),
    }
}

/// For each type and operand, a tile of each pattern.
struct Tiles {
    bytes: Vec<u8>,
    starts: BTreeMap<(String, usize), usize>,
    random: Random,
}

impl Tiles {
    fn start(&mut self, ty: &str, operand: usize) -> usize {
        let ty = if Float::named(ty).is_some() { ty } else { "s32" };
        *self.starts.entry((ty.to_owned(), operand)).or_insert_with(|| {
            let (start, size) = (self.bytes.len(), bits(ty) as usize / 8);
            for pattern in PATTERNS.iter().flat_map(|pattern| std::iter::repeat_n(pattern, TILE_BYTES / size)) {
                self.bytes.extend(&value(ty, operand, pattern, &mut self.random).to_le_bytes()[..size]);
            }
            start
        })
    }
}

/// Declares a thread's registers of one operand and loads them. Also returns them as a list.
fn load(name: &str, count: u32, width: u32, start: usize) -> (String, String) {
    let load = |index| format!("ld.global.b{width} {name}{index}, [in+{}];\n", start + (index * width / 8) as usize);
    let list: Vec<_> = (0..count).map(|index| format!("{name}{index}")).collect();
    let loads: String = (0..count).map(load).collect();
    (format!(".reg .b{width} {name}<{count}>;\n{loads}"), format!("{{{}}}", list.join(", ")))
}

/// `code` leaves D in the `count` registers `c0`, `c1` and so on.
fn case(name: String, code: &str, threads: u32, [count, width]: [u32; 2], starts: [usize; 3]) -> Case {
    let size = width as usize / 8;
    let stores: String =
        (0..count).map(|at| format!("st.global.b{width} [out+{}], c{at};\n", at as usize * size)).collect();
    let compare = move |input: &[u8], simulated: &[u8], real: &[u8]| {
        let per_block = (threads * count) as usize;
        let results = |index| [simulated, real].map(|output| element(output, size, index));
        let are_nan = |pair: [u64; 2]| size == 8 && pair.iter().all(|&bits| f64::from_bits(bits).is_nan());
        let describe = |(block, pattern): (usize, &&str)| {
            let differs =
                |index: &usize| matches!(results(block * per_block + index), [a, b] if a != b && !are_nan([a, b]));
            let differing: Vec<_> = (0..per_block).filter(differs).collect();
            let first = *differing.first()?;
            let (thread, register) = (first / count as usize, first % count as usize);
            let c = element(&input[starts[2] + block * TILE_BYTES + 64 * thread..], size, register);
            let [here, there] = results(block * per_block + first);
            let place = format!("thread {thread}, register {register}, C {c:#x}");
            Some(format!(
                "\n    {pattern}: {} of {per_block}; {place} gives {here:#x} here and {there:#x} on the GPU",
                differing.len()
            ))
        };
        let patterns: String = PATTERNS.iter().enumerate().filter_map(describe).collect();
        if patterns.is_empty() { Vec::new() } else { vec![format!("`{name}`{patterns}")] }
    };
    Case {
        body: format!(
            "mad.wide.u32 in, cta, {TILE_BYTES}, in; mad.wide.u32 in, tid, 64, in;
            mad.wide.u32 out, index, {}, out;\n{code}\n{stores}",
            count as usize * size
        ),
        blocks: PATTERNS.len() as u32,
        threads,
        output_bytes: PATTERNS.len() * (threads * count) as usize * size,
        map: None,
        compare: Box::new(compare),
    }
}

/// A line is M, K, the types of D, A and B, and any modifiers that come before and after the types.
const MMA: [&str; 10] = [
    "16 {8|16} {f32|f16} f16 f16  ",
    "16 {8|16} f32 bf16 bf16  ",
    "16 {4|8} f32 tf32 tf32  ",
    "16 {16|32} {f32|f16} {e4m3|e5m2} {e4m3|e5m2}  ",
    "{8 16|16 16|16 32} s32 {s8 s8|u8 s8|s8 u8} {|.satfinite} ",
    "{8 32|16 32|16 64} s32 {s4 s4|u4 s4}  ",
    "{8 128|16 128|16 256} s32 b1 b1  .and.popc",
    "16 256 s32 b1 b1  .xor.popc",
    "{8 4|16 4|16 8|16 16} f64 f64 f64  ",
    "8 4 f64 f64 f64  {.rz|.rm|.rp}",
];

fn mma(line: &str, tiles: &mut Tiles) -> Case {
    let [m, k, d, a, b, before, after] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let name = format!("mma.sync.aligned.m{m}n8k{k}.row.col{before}.{d}.{a}.{b}.{d}{after}");
    let ([m, k], width) = ([m, k].map(|size| size.parse::<u32>().unwrap()), bits(d).max(32));
    let counts = [m * k * bits(a), 8 * k * bits(b), 8 * m * bits(d)].map(|warp_bits| warp_bits / 32 / width);
    let starts = [tiles.start(a, 0), tiles.start(b, 1), tiles.start(d, 2)];
    let [(load_a, a), (load_b, b), (load_c, c)] =
        [0, 1, 2].map(|at| load(["a", "b", "c"][at], counts[at], width, starts[at]));
    let code = format!("{load_a}{load_b}{load_c}{name} {c}, {a}, {b}, {c};");
    case(name, &code, 32, [counts[2], width], starts)
}

/// A line is the types of D, A and B, a last modifier, where A is, the swizzle's width, and the operands after B.
const WGMMA: [&str; 12] = [
    "{f32 f16 f16|f16 f16 f16|f32 bf16 bf16}  shared 128 {yes,1,1,0,0|no,1,1,0,0|yes,-1,1,0,0}",
    "{f32 f16 f16|f16 f16 f16|f32 bf16 bf16}  registers 128 yes,1,-1,{0|1}",
    "f32 bf16 bf16  shared {16|32|64} yes,1,1,0,0",
    "f32 bf16 bf16  shared {16|32|64|128} yes,1,1,1,1",
    "f32 tf32 tf32  {shared|registers} {32|128} yes,1,1",
    "{f32|f16} {e4m3|e5m2} {e4m3|e5m2}  shared 128 yes,1,1",
    "f32 e4m3 e5m2  registers {16|64} {yes,-1,1|no,1,1}",
    "s32 {s8|u8} {s8|u8}  shared 128 yes",
    "s32 s8 s8 .satfinite shared 64 yes",
    "s32 u8 s8  registers {16|32} {yes|no}",
    "s32 b1 b1 .and.popc shared 128 yes",
    "s32 b1 b1 .and.popc registers 32 yes",
];

fn wgmma(line: &str, tiles: &mut Tiles) -> Case {
    let [d, a, b, last, a_place, width, rest] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let opcode = format!("wgmma.mma_async.sync.aligned.m64n{WGMMA_N}k{}.{d}.{a}.{b}{last}", 256 / bits(a));
    let (starts, count) = ([tiles.start(a, 0), tiles.start(b, 1), tiles.start(d, 2)], WGMMA_N * bits(d) / 64);
    let [(load_a, a), (load_b, _), (load_c, c)] =
        [(0, "a", 4), (1, "b", 4), (2, "c", count)].map(|(at, name, count)| load(name, count, 32, starts[at]));
    let fill: String = (0..8)
        .map(|piece| (piece / 4, 16 * (piece % 4)))
        .map(|(tile, offset)| {
            let (from, to) = (starts[tile] + offset, tile * TILE_BYTES + offset);
            format!(
                "ld.global.v4.b32 {{b0, b1, b2, b3}}, [in+{from}]; st.shared.v4.b32 [own+{to}], {{b0, b1, b2, b3}};\n"
            )
        })
        .collect();
    let width: u64 = width.parse().unwrap();
    let (leading, stride, mode) =
        if width == 16 { (128, 256, 0) } else { (16 * width, 8 * width, 8 - u64::from(width.ilog2())) };
    let descriptor = mode << 62 | stride >> 4 << 32 | leading >> 4 << 16;
    let a = if a_place == "shared" { "left" } else { &a };
    let code = format!(
        "{load_a}{load_b}{load_c}.reg .b32 own; .reg .b64 left, right; .reg .pred yes, no;
        setp.lt.u32 yes, tid, 128; not.pred no, yes; mad.lo.u32 own, tid, 64, smem;\n{fill}
        fence.proxy.async; bar.sync 0; bfe.u32 own, smem, 4, 14; cvt.u64.u32 left, own;
        or.b64 left, left, {descriptor:#x}; add.u64 right, left, {};
        wgmma.fence.sync.aligned; {opcode} {c}, {a}, right, {rest};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        TILE_BYTES >> 4
    );
    case(format!("{opcode} {rest}, A in {a_place}, rows of {width} bytes"), &code, 128, [count, 32], starts)
}

pub fn batch() -> Batch {
    let mut tiles = Tiles { bytes: Vec::new(), starts: BTreeMap::new(), random: Random(2) };
    let mut cases: Vec<_> = MMA.into_iter().flat_map(expand).map(|line| mma(&line, &mut tiles)).collect();
    cases.extend(WGMMA.into_iter().flat_map(expand).map(|line| wgmma(&line, &mut tiles)));
    Batch { name: "tensor-core instructions", forms: cases.len(), input: tiles.bytes, cases }
}
