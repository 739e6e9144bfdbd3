//! Branches, calls, returns, exits and traps.

use super::{Decoded, Operand, Statement};
use crate::numeric::types::Type;
use crate::program::{Control, Op, Source};

pub(super) fn decode(s: &mut Statement) -> Decoded {
    s.ignore(&["uni", "idx", "b32", "u32"]);
    // The reader has taken a branch's label, and fills in its targets at the end of the function.
    Ok(Op::Control(match s.name {
        "bra" => s.expect_operands(0).map(|()| Control::Branch { index: None, targets: Vec::new() })?,
        "brx" => Control::Branch { index: Some(s.source(0)?), targets: Vec::new() },
        "call" => {
            let at = usize::from(matches!(s.operands.first(), Some(Operand::List(_))));
            let list = |index| s.sources(index, s.items(index).len(), Type::U32);
            let results = if at == 1 { list(0)? } else { Vec::new() };
            if !results.iter().all(|result| matches!(result, Source::Frame(_))) {
                return Err("results must be `.param` variables".to_owned());
            }
            Control::Call { callee: s.source(at)?, arguments: list(at + 1)?, results }
        }
        "ret" => Control::Return,
        "exit" => Control::Exit,
        "activemask" => Control::ActiveMask(s.register(0)?),
        _ => Control::Trap,
    }))
}
