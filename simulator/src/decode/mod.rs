//! The decoder: turns an opcode and its operands into an [`Op`].
//!
//! An instruction that only computes gets its meaning here, as a closure over one lane. Every modifier must be
//! consumed, so a form that is not modelled is refused instead of being run as another.

mod access;
mod bits;
mod compare;
mod control;
mod convert;
mod copy;
mod facts;
mod feature;
mod float;
mod integer;
mod matrix;
mod statement;
mod sync;
mod tcgen05;
mod video;
mod wmma;

pub(crate) use access::combine;
pub(crate) use facts::facts;
pub(crate) use feature::feature;
pub(crate) use statement::{Operand, Statement};

use crate::program::{LaneFunction, Op};

/// The error says why the instruction is not supported.
type Decoded<T = Op> = Result<T, String>;

fn unknown<T>() -> Decoded<T> {
    Err("the simulator does not know this instruction".to_owned())
}

/// A function from one lane's operands to its result.
trait PerLane: Fn([u64; 4]) -> u64 + Send + Sync + 'static {}
impl<F: Fn([u64; 4]) -> u64 + Send + Sync + 'static> PerLane for F {}

/// Lifts a function of one lane's operands to a whole warp.
fn lanes(function: impl PerLane) -> LaneFunction {
    Box::new(move |[a, b, c, d], results| {
        for (lane, result) in results.iter_mut().enumerate() {
            *result = function([a[lane], b[lane], c[lane], d[lane]]);
        }
    })
}

pub(crate) fn decode(mut statement: Statement) -> Decoded {
    let s = &mut statement;
    let op = match s.name {
        "mov" => bits::mov(s),
        "and" | "or" | "xor" | "not" | "cnot" | "shl" | "shr" | "shf" | "lop3" | "prmt" | "popc" | "clz" | "brev"
        | "bfind" | "bfe" | "bfi" | "bmsk" | "szext" | "fns" => bits::decode(s),
        "setp" | "set" | "selp" | "slct" | "testp" => compare::decode(s),
        "cvt" => convert::decode(s),
        "st" if s.has("bulk") => access::zero(s),
        "ld" | "ldu" | "st" | "atom" | "red" if !s.has("async") => access::decode(s),
        "cvta" | "isspacep" | "mapa" | "getctarank" => access::address_arithmetic(s),
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "activemask" => control::decode(s),
        "shfl" | "vote" | "redux" | "match" | "elect" => sync::exchange(s),
        "bar" | "barrier" | "setmaxnreg" => sync::barrier(s),
        "mbarrier" => sync::mbarrier(s),
        "cp" | "st" | "red" | "tensormap" => copy::decode(s),
        "ldmatrix" | "stmatrix" | "movmatrix" | "mma" | "wgmma" => matrix::decode(s),
        "wmma" => wmma::decode(s).map(Op::Matrix),
        "tcgen05" => tcgen05::decode(s).map(|it| Op::Tcgen05(Box::new(it))),
        "clusterlaunchcontrol" => copy::launch_control(s),
        "fence" | "membar" => return Ok(Op::Fence),
        "griddepcontrol" if s.has("wait") => return Ok(Op::WaitForPreviousKernel),
        "griddepcontrol" | "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" => return Ok(Op::Hint),
        "nanosleep" => return Ok(Op::Hint),
        "createpolicy" => return Ok(Op::Compute { inputs: Vec::new(), outputs: vec![(s.register(0)?, lanes(|_| 0))] }),
        name if video::is_video(name) => video::decode(s),
        _ if s.is_float() => float::decode(s),
        _ => integer::decode(s),
    }?;
    statement.finish().map(|()| op)
}
