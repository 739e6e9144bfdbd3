//! Float arithmetic: scalar, half and packed.

use super::{Decoded, Statement, unknown};
use crate::numeric::directed::Directed;
use crate::numeric::float::{Float, Unrounded, extreme, single_bits};
use crate::numeric::narrow::{Cvt, Rounding};
use crate::numeric::types::Type;
use crate::tma::OOB_NAN;

/// The modifiers that say how operands are read and a result is written.
#[derive(Clone, Copy)]
struct Mode {
    ty: Type,
    float: Float,
    cvt: Cvt,
    flush: bool,
    saturate: bool,
}

impl Mode {
    #[inline(always)]
    fn read(self, word: u64) -> f64 {
        self.float.value(self.float.flushed(word, self.flush))
    }

    #[inline]
    fn write(self, result: Unrounded) -> u64 {
        let result = self.float.round_flushing(result, self.cvt, self.flush);
        if self.saturate { self.float.saturated(result) } else { result }
    }

    fn compute(
        self,
        s: &Statement,
        count: usize,
        function: impl Fn([f64; 3]) -> Unrounded + Send + Sync + 'static,
    ) -> Decoded {
        s.compute_each(count, self.ty, move |[a, b, c, _]| {
            self.write(function([self.read(a), self.read(b), self.read(c)]))
        })
    }

    /// The hardware's approximations are not modelled: these are the exact functions, rounded.
    fn approximate(self, s: &Statement, function: fn(f64) -> f64) -> Decoded {
        self.compute(s, 1, move |[a, ..]| Unrounded::exact(function(a)))
    }
}

fn single(word: u64) -> f32 {
    f32::from_bits(word as u32)
}

/// `add`, `sub` and `fma` into f32, where all operands but the last have 16 bits.
fn mixed_precision(s: &mut Statement, ty: Type) -> Decoded {
    let (Some(float), Some(narrow)) = (ty.float(), s.ty()?.float()) else { return unknown() };
    let rounding = s.rounding().unwrap_or_default();
    let mode = Mode { ty, float, cvt: Cvt { rounding, ..Cvt::default() }, flush: false, saturate: s.take("sat") };
    let sign = if s.name == "sub" { -1.0 } else { 1.0 };
    match s.name {
        "add" | "sub" => s.compute(2, ty, move |[a, c, ..]| {
            mode.write(Unrounded::sum(narrow.value(a), sign * mode.read(c), rounding))
        }),
        "fma" => s.compute(3, ty, move |[a, b, c, _]| {
            mode.write(Unrounded::fused(narrow.value(a), narrow.value(b), mode.read(c), rounding))
        }),
        _ => unknown(),
    }
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let ty = s.ty()?;
    if s.is_float() {
        return mixed_precision(s, ty);
    }
    let Some(float) = ty.float() else { return unknown() };
    let rounding = s.rounding().unwrap_or_default();
    let cvt = Cvt { rounding, satfinite: false, relu: ty.bits == 16 && s.take("relu") };
    let mode = Mode { ty, float, cvt, flush: s.take("ftz"), saturate: s.take("sat") };
    let is_plain =
        float == Float::Single && ty.count == 1 && rounding == Rounding::NearestEven && !mode.flush && !mode.saturate;
    let sign = 1 << (ty.bits - 1);
    s.ignore(&["approx", "full"]);
    let checks_outside = s.name == "fma" && ty.bits == 16 && s.take("oob");
    if let Some(directed) = Directed::new(rounding).filter(|_| float == Float::Double && !mode.flush && !mode.saturate)
    {
        match s.name {
            "mul" => return s.compute(2, ty, move |[a, b, ..]| directed.product(a, b)),
            "div" => return s.compute(2, ty, move |[a, b, ..]| directed.quotient(a, b)),
            "rcp" => return s.compute(1, ty, move |[a, ..]| directed.quotient(1f64.to_bits(), a)),
            "fma" | "mad" => return s.compute(3, ty, move |[a, b, c, _]| directed.fused(a, b, c)),
            _ => {}
        }
    }
    match s.name {
        "add" if is_plain => s.compute(2, ty, |[a, b, ..]| single_bits(single(a) + single(b))),
        "sub" if is_plain => s.compute(2, ty, |[a, b, ..]| single_bits(single(a) - single(b))),
        "mul" if is_plain => s.compute(2, ty, |[a, b, ..]| single_bits(single(a) * single(b))),
        "fma" if is_plain => s.compute(3, ty, |[a, b, c, _]| single_bits(single(a).mul_add(single(b), single(c)))),
        "add" => mode.compute(s, 2, move |[a, b, _]| Unrounded::sum(a, b, rounding)),
        "sub" => mode.compute(s, 2, move |[a, b, _]| Unrounded::sum(a, -b, rounding)),
        "mul" => mode.compute(s, 2, |[a, b, _]| Unrounded::product(a, b)),
        // The NaN that TMA fills in outside a tensor forces the result to zero.
        "fma" if checks_outside => s.compute_each(3, ty, move |[a, b, c, _]| {
            let is_outside = [a, b].iter().any(|&word| word as u16 & 0x7FFF == OOB_NAN);
            let result = Unrounded::fused(mode.read(a), mode.read(b), mode.read(c), rounding);
            if is_outside { 0 } else { Mode { flush: false, ..mode }.write(result) }
        }),
        "fma" | "mad" => mode.compute(s, 3, move |[a, b, c]| Unrounded::fused(a, b, c, rounding)),
        "div" => mode.compute(s, 2, |[a, b, _]| Unrounded::quotient(a, b)),
        "rcp" => mode.compute(s, 1, |[a, ..]| Unrounded::quotient(1.0, a)),
        "sqrt" => mode.compute(s, 1, |[a, ..]| Unrounded::root(a)),
        "rsqrt" => mode.approximate(s, |a| a.sqrt().recip()),
        "ex2" => mode.approximate(s, f64::exp2),
        "lg2" => mode.approximate(s, f64::log2),
        "sin" => mode.approximate(s, f64::sin),
        "cos" => mode.approximate(s, f64::cos),
        "tanh" => mode.approximate(s, f64::tanh),
        "abs" => mode.compute(s, 1, |[a, ..]| Unrounded::exact(a.abs())),
        "neg" => mode.compute(s, 1, |[a, ..]| Unrounded::exact(-a)),
        "copysign" => s.compute(2, ty, move |[a, b, ..]| a & sign | b & !sign),
        "min" | "max" => {
            let (greater, keeps_nan) = (s.name == "max", s.take("NaN"));
            if s.operands.len() == 4 {
                let by_magnitude = s.take("abs");
                return mode.compute(s, 3, move |values| {
                    let values = values.map(|value| if by_magnitude { value.abs() } else { value });
                    let is_nan = keeps_nan && values.iter().any(|value| value.is_nan());
                    let first = extreme(values[0], values[1], greater);
                    Unrounded::exact(if is_nan { f64::NAN } else { extreme(first, values[2], greater) })
                });
            }
            let by_magnitude = s.take("xorsign") && s.take("abs");
            s.compute_each(2, ty, move |[a, b, ..]| {
                // From the bits, because a NaN's sign counts and widening may lose it.
                let xor_sign = if (a ^ b) & sign == 0 { 1.0 } else { -1.0 };
                let (a, b) = (mode.read(a), mode.read(b));
                mode.write(Unrounded::exact(if keeps_nan && (a.is_nan() || b.is_nan()) {
                    f64::NAN
                } else if by_magnitude {
                    extreme(a.abs(), b.abs(), greater).copysign(xor_sign)
                } else {
                    extreme(a, b, greater)
                }))
            })
        }
        _ => unknown(),
    }
}
