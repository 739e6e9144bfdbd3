//! Edge cases of float instructions, against the bits that an H200 gave.

use tilewright_sim::Module;

use crate::kernel::Kernel;

/// Each line is `opcode operands = result`, in hexadecimal.
const RECORDED: &str = include_str!("recorded.txt");

fn bits(ty: &str) -> u32 {
    match ty {
        "f16" | "bf16" => 16,
        "f64" => 64,
        _ => 32,
    }
}

fn check(line: &str) {
    let (instruction, wanted) = line.split_once(" = ").unwrap();
    let (opcode, operands) = instruction.split_once(' ').unwrap();
    let from = bits(opcode.rsplit('.').next().unwrap());
    let to = bits(opcode.rsplit('.').nth(opcode.starts_with("cvt").into()).unwrap());
    let (mut moves, mut names) = (String::new(), String::new());
    for (index, operand) in operands.split(' ').enumerate() {
        moves += &format!("mov.b{from} x{index}, 0x{operand}; ");
        names += &format!(", x{index}");
    }
    let body = format!(".reg .b{from} x<3>; .reg .b{to} d; {moves}{opcode} d{names}; st.global.b{to} [out+8], d;");
    let words = Kernel::new(&body).shape(1, 1).words(4);
    assert_eq!(format!("{:x}", u64::from(words[3]) << 32 | u64::from(words[2])), wanted, "{instruction}");
}

#[test]
fn edge_cases_give_the_recorded_bits() {
    RECORDED.lines().for_each(check);
}

/// These follow from the rules, and were not recorded.
#[test]
fn the_rules_reach_beyond_the_recorded_cases() {
    [
        "fma.rn.ftz.f32 800000 80800000 800000 = 800000",
        "fma.rz.ftz.f32 800000 80800000 800000 = 0",
        "cvt.rn.f32.f64 fff4000020000000 = ffe00001",
        "cvt.rn.sat.f32.f64 7ff8000000000000 = 0",
        "fma.rm.f64 3ff0000000000000 3ff0000000000000 bff0000000000000 = 8000000000000000",
        "fma.rm.f64 0 3ff0000000000000 8000000000000000 = 8000000000000000",
        "fma.rm.f64 1 1 0 = 0",
        "fma.rp.f64 8000000000000001 1 0 = 8000000000000000",
        "fma.rz.f64 8000000000000001 1 0 = 8000000000000000",
        "fma.rp.f64 8000000000000001 1 1 = 1",
        "fma.rz.f64 1 1 8000000000000001 = 8000000000000000",
        "mul.rz.f64 7fefffffffffffff 4000000000000000 = 7fefffffffffffff",
        "sqrt.rp.f64 1 = 1e60000000000000",
    ]
    .into_iter()
    .for_each(check);
}

#[test]
fn saturating_into_a_part_of_a_word_is_refused() {
    let mut kernel = Kernel::new("vsub.s32.s32.s32.sat %r0.b1, %r0.h0, %r0.b3, %r0;");
    assert!(Module::parse(&kernel.text()).is_ok());
    assert!(kernel.finding().to_string().contains("`.sat` into a part"));
}
