//! The instruction forms that compute within a lane or a warp.

const INTEGERS: &str = "{u16|u32|u64|s16|s32|s64}";
const ROUND: &str = "{rn|rz|rm|rp}";

/// Code that sets `d` from `a`, `b`, `c` and `e`. It may use the predicates `p` and `q`, the word `t`, and eight bytes
/// at `[slot]` in global memory and at `[own]` in shared memory.
pub struct Form {
    pub code: String,
    /// The types of `d` and of each operand. `count` is mostly a small number, and `byte` is below 256.
    pub types: Vec<String>,
    /// For an approximation, how many units in the last place the GPU may be from the rounded exact result.
    pub tolerance: u64,
}

/// Every choice of each `{x|y}`. `$n` repeats what was chosen for the `n`th, counting from 1.
pub fn expand(pattern: &str) -> Vec<String> {
    fn from(pattern: &str, number: u32) -> Vec<String> {
        let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
        let (choices, after) = rest.split_once('}').unwrap();
        let chosen = |choice| format!("{before}{choice}{after}").replace(&format!("${number}"), choice);
        choices.split('|').flat_map(|choice| from(&chosen(choice), number + 1)).collect()
    }
    from(pattern, 1)
}

/// A line is `code: types`, and code without operands takes `d, a, b, ...` for as many types as there are.
fn parse(line: &str, tolerance: u64) -> Form {
    let (code, types) = line.rsplit_once(": ").unwrap();
    let types: Vec<_> = types.split(' ').map(str::to_owned).collect();
    let operands = ["d", "a", "b", "c", "e"][..types.len()].join(", ");
    let code = if code.contains(' ') { code.replace('<', "{").replace('>', "}") } else { format!("{code} {operands}") };
    Form { code: code.replace('/', "|"), types, tolerance }
}

const INTEGER: &str = "
    {add|sub|min|max|mul.lo|mul.hi}.INTEGERS: $2 $2 $2
    {mad.lo|mad.hi|sad}.INTEGERS: $2 $2 $2 $2
    setp.ne.INTEGERS p, b, 0; selp.$1 b, b, 1, p; {div|rem}.$1 d, a, b: $1 $1 $1
    {abs|neg}.{s16|s32|s64}: $2 $2
    {add|sub}.sat.s32: s32 s32 s32
    {add|min|max}.{u16x2|s16x2}: u32 u32 u32
    {min|max}.relu.{s16x2|s32}: u32 u32 u32
    mul.wide.{u|s}16: u32 u16 u16
    mul.wide.{u|s}32: u64 u32 u32
    mad.wide.{u|s}16: u32 u16 u16 u32
    mad.wide.{u|s}32: u64 u32 u32 u64
    mul24.{lo|hi}.{u32|s32}: u32 u32 u32
    mad24.{lo|hi}.{u32|s32}: u32 u32 u32 u32
    {mad|mad24}.hi.sat.s32: u32 u32 u32 u32
    {add|sub}.cc.{u32|s32|u64} d, a, b; $1c.cc.$2 d, d, c; $1c.$2 d, d, e: $2 $2 $2 $2 $2
    mad.{lo|hi}.cc.{u32|s32|u64} d, a, b, c; madc.{lo|hi}.$2 d, d, e, a: $2 $2 $2 $2 $2
    {dp4a|dp2a.lo|dp2a.hi}.{u32|s32}.{u32|s32}: u32 u32 u32 u32";

const BITS: &str = "
    {and|or|xor}.b{16|32|64}: u$2 u$2 u$2
    {not|cnot}.b{16|32|64}: u$2 u$2
    {shl.b|shr.u|shr.s}{16|32|64}: u$2 u$2 count
    shf.{l|r}.{clamp|wrap}.b32: u32 u32 u32 count
    {popc|clz}.b{32|64}: u32 u$2
    brev.b{32|64}: u$1 u$1
    bfind{|.shiftamt}.{u32|s32|u64|s64}: u32 $2
    bfe.{u32|s32|u64|s64}: $1 $1 byte byte
    bfi.b{32|64}: u$1 u$1 u$1 byte byte
    bmsk.{clamp|wrap}.b32: u32 count count
    szext.{clamp|wrap}.{u32|s32}: u32 u32 count
    and.b32 b, b, 31; and.b32 c, c, 15; sub.s32 c, c, 8; fns.b32 d, a, b, c: u32 u32 u32 u32
    lop3.b32 d, a, b, c, {0x1A|0x96|0xE8}: u32 u32 u32 u32
    lop3.{and|or}.b32 t/d, a, b, c, 0x80, e: pred u32 u32 u32 pred
    prmt.b32{|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16}: u32 u32 u32 u32";

const FLOAT: &str = "
    {add|sub|mul}.ROUND{|.ftz|.sat}.f32: f32 f32 f32
    fma.ROUND{|.ftz|.sat}.f32: f32 f32 f32 f32
    div.ROUND{|.ftz}.f32: f32 f32 f32
    {rcp|sqrt}.ROUND{|.ftz}.f32: f32 f32
    {add|sub|mul|div}.ROUND.f64: f64 f64 f64
    fma.ROUND.f64: f64 f64 f64 f64
    {rcp|sqrt}.ROUND.f64: f64 f64
    {abs|neg}.{f16|f16x2|bf16|bf16x2|f32|f64}: $2 $2
    {abs|neg}.ftz.{f16|f16x2|f32}: $2 $2
    {copysign|min|max}.{f32|f64}: $2 $2 $2
    {min|max}{.ftz|.NaN|.xorsign.abs|.NaN.xorsign.abs}.{f16|f16x2|f32}: $3 $3 $3
    {min|max}{|.NaN|.xorsign.abs}.{bf16|bf16x2}: $3 $3 $3
    {min|max}.{f16|f16x2}: $2 $2 $2
    {add|sub|mul}.rn{|.ftz|.sat}.{f16|f16x2}: $3 $3 $3
    {add|sub|mul}.rn.{bf16|bf16x2}: $2 $2 $2
    fma.rn{|.ftz|.sat|.relu|.ftz.relu|.oob|.oob.relu}.{f16|f16x2}: $2 $2 $2 $2
    fma.rn{|.relu|.oob}.{bf16|bf16x2}: $2 $2 $2 $2";

const COMPARE: &str = "
    setp.{eq|ne|lt|le|gt|ge}.{u16|s16|s32|u64}: pred $2 $2
    setp.{lo|ls|hi|hs}.u32: pred u32 u32
    setp.{eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan}.{f16|bf16|f32|f64}: pred $2 $2
    setp.{eq|ltu}.ftz.{f16|f32}: pred $2 $2
    setp.lt.{and|or|xor}.{s32|f32|f16x2|bf16x2} p/d, a, b, !c: pred $2 $2 pred
    set.{le|neu}.{u32|f32|f16|bf16}.{f32|f64}: $2 $3 $3
    set.gt.{u32|s32}.{f16|f16x2|bf16|bf16x2|s16}: $1 $2 $2
    set.geu.or.{f16|f16x2|bf16x2}.$1: $1 $1 $1 pred
    selp.{u16|f32|u64}: $1 $1 $1 pred
    slct.u32.{s32|f32}: u32 u32 u32 $1
    slct.ftz.u64.f32: u64 u64 u64 f32
    testp.{finite|infinite|number|notanumber|normal|subnormal}.{f32|f64}: pred $2";

const CONVERT: &str = "
    cvt.{u8|s8|u16|s16|u32|s32|u64|s64}.{s8|u16|s32|u64}: $1 $2
    cvt.sat.{u8|s8|u16|s16}.{u32|s32|s64}: $1 $2
    cvt.sat.{u32|s32}.{u64|s64}: $1 $2
    cvt.sat.{u32|u64}.s32: $1 s32
    cvt.sat.s64.u64: s64 u64
    cvt.ROUNDi.{s8|u16|u32|s32|u64|s64}.{f16|f32|f64}: $2 $3
    cvt.ROUNDi.{s16|u32|s64}.bf16: $2 bf16
    cvt.{rmi|rpi}.ftz.s32.f32: s32 f32
    cvt.ROUND.{f16|bf16|f32|f64}.{s16|u32|s32|u64|s64}: $2 $3
    cvt.ROUNDi.{f16|bf16|f32|f64}.$2: $2 $2
    cvt.ROUND.{f16|bf16}.{f32|f64}: $2 $3
    cvt.ROUND{|.ftz|.sat}.f32.f64: f32 f64
    cvt.{rn|rp}{.ftz|.sat}.f16.f32: f16 f32
    cvt.ROUND.f16.bf16: f16 bf16
    cvt.ROUND.bf16.f16: bf16 f16
    cvt.{f32|f64}.{f16|bf16}: $1 $2
    cvt{|.ftz|.sat}.{f32|f64}.f32: $2 f32
    cvt.ftz.f32.bf16: f32 bf16
    cvt.{rn|rz}{.relu|.satfinite|.relu.satfinite}.{f16|bf16}.f32: $3 f32
    cvt.{rn|rz}{|.relu|.satfinite|.relu.satfinite}.{f16x2|bf16x2}.f32: $3 f32 f32
    cvt.{rna|rna.satfinite|rn|rz|rn.relu|rz.relu}.tf32.f32: u32 f32
    cvt.rn.satfinite{|.relu}.{e4m3x2|e5m2x2}.f32: $2 f32 f32
    cvt.rn.satfinite{|.relu}.{e4m3x2|e5m2x2}.f16x2: $2 f16x2
    cvt.rn{|.relu}.f16x2.{e4m3x2|e5m2x2}: f16x2 $2
    cvt.pack.sat.{u16|s16}.s32: u32 s32 s32
    cvt.pack.sat.{u8|s8|u4|s4|u2|s2}.s32.b32: u32 s32 s32 u32";

const VIDEO: &str = "
    {vadd|vsub|vabsdiff|vavrg|vmin|vmax}{2|4}.{u32.u32.u32|s32.s32.s32.sat|s32.s32.u32.add}: u32 u32 u32 u32
    vset{2|4}.{u32.u32|s32.s32}.{lt|eq.add}: u32 u32 u32 u32
    vadd4.u32.s32.u32.sat d.b20, a.b0716, b.b2345, c: u32 u32 u32 u32
    vsub2.s32.s32.u32 d.h1, a.h02, b.h13, c: u32 u32 u32 u32
    {vadd|vsub|vabsdiff|vmin|vmax}.{u32.u32.s32|s32.s32.s32.sat}: u32 u32 u32
    {vadd|vabsdiff}.s32.s32.u32.{add|min|max} d, a.b2, b.h1, c: u32 u32 u32 u32
    vsub.{u32|s32}.s32.s32 d.b1, a.h0, b.b3, c: u32 u32 u32 u32
    {vshl|vshr}.u32.u32.u32.{clamp|wrap}: u32 u32 count
    vset.s32.u32.le: u32 u32 u32";

const WARP: &str = "
    shfl.sync.{up|down|bfly|idx}.b32 d, a, b, {0|31|0x181F|0x1800}, -1: u32 u32 count
    shfl.sync.{up|down|bfly|idx}.b32 t/d, a, b, c, -1: pred u32 count u32
    vote.sync.{all|any|uni}.pred d, !a, -1: pred pred
    vote.sync.ballot.b32 d, a, -1: u32 pred
    redux.sync.{add.u32|min.u32|max.u32|min.s32|max.s32|and.b32|or.b32|xor.b32} d, a, -1: u32 u32
    match.{any|all}.sync.b{32|64} d, a, -1: u32 u$2
    movmatrix.sync.aligned.m8n8.trans.b16: u32 u32";

/// Atomics, whose result is what they leave in memory. Each runs with `[AT]` in global and in shared memory.
const ATOMIC: &str = "
    {add|min|max}.{u32|s32|u64} d, [AT], b: $2 $2 $2
    {min|max}.s64 d, [AT], b: s64 s64 s64
    {inc|dec}.u32 d, [AT], b: u32 u32 u32
    {and|or|xor|exch}.b{32|64} d, [AT], b: u$2 u$2 u$2
    cas.b{16|32|64} d, [AT], b, c: u$1 u$1 u$1 u$1
    add.{f32|f64} d, [AT], b: $1 $1 $1
    add.noftz.{f16|f16x2|bf16|bf16x2} d, [AT], b: $1 $1 $1";

const VECTOR_ATOMIC: &str = "
    st.global.v2.b32 [slot], <a, b>; red.global.add.v2.f32 [slot], <b, c>; ld.volatile.global.b32 d, [slot+4]: f32 f32 f32 f32
    st.global.v2.b32 [slot], <a, b>; red.global.{add|min|max}.noftz.v2.{f16x2|bf16x2} [slot], <b, c>; \
        ld.volatile.global.b32 d, [slot]: $2 $2 $2 $2";

const APPROXIMATE: &str = "
    {rcp|sqrt|rsqrt|ex2}.approx{|.ftz}.f32: f32 f32
    div.full.f32: f32 f32 f32
    {ex2|tanh}.approx.f16: f16 f16
    {ex2.approx.ftz|tanh.approx}.bf16: bf16 bf16";

fn lines(table: &str) -> impl Iterator<Item = String> {
    table.lines().skip(1).flat_map(|line| expand(&line.trim().replace("INTEGERS", INTEGERS).replace("ROUND", ROUND)))
}

pub fn all() -> Vec<Form> {
    let exact = [INTEGER, BITS, FLOAT, COMPARE, CONVERT, VIDEO, WARP, VECTOR_ATOMIC].into_iter().flat_map(lines);
    let mut forms: Vec<_> = exact.map(|line| parse(&line, 0)).collect();
    forms.extend(lines(APPROXIMATE).map(|line| parse(&line, 3)));
    for (space, at) in [("global", "slot"), ("shared", "own")] {
        forms.extend(lines(ATOMIC).map(|line| {
            let form = parse(&line.replace("AT", at), 0);
            let (bits, atom) = (crate::values::bits(&form.types[0]), &form.code);
            let code =
                format!("st.{space}.b{bits} [{at}], a; atom.{space}.{atom}; ld.volatile.{space}.b{bits} d, [{at}]");
            Form { code, ..form }
        }));
    }
    forms
}
