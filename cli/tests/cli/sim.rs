//! `tilewright sim`.

use serde_json::Value;

use crate::sandbox::{Sandbox, f32_bytes, npy, npy_with};

const HEADER: &str = ".version 8.0\n.target sm_90a\n.address_size 64\n";
const SCALE: &str = ".entry scale(.param .u64 x, .param .f32 by) {
    .reg .b32 i, value, factor; .reg .b64 at;
    ld.param.u64 at, [x]; ld.param.f32 factor, [by]; mov.u32 i, %tid.x; mad.wide.u32 at, i, 4, at;
    ld.global.f32 value, [at]; div.full.f32 value, value, factor; st.global.f32 [at], value;
}";
const LAUNCH: &str = r#"{"ptx": "k.ptx", "entry": "scale", "grid": [1, 1, 1], "block": [4],
    "args": [{"buffer": "x.npy", "expect": "halves.npy"}, {"f32": 2}]}"#;
const RUN: &str = "sim launch.json --out out";

fn floats(values: [f32; 4]) -> Vec<u8> {
    npy("<f4", "(2, 2)", &f32_bytes(&values))
}

fn sandbox(launch: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.ptx", format!("{HEADER}{SCALE}").as_bytes());
    sandbox.write("launch.json", launch.as_bytes());
    sandbox.write("x.npy", &floats([2.0, 4.0, 6.0, 8.0]));
    sandbox.write("halves.npy", &floats([1.0, 2.0, 3.0, 4.0]));
    sandbox
}

#[test]
fn buffers_are_saved_with_their_shape_and_the_launch_is_summarised() {
    let sandbox = sandbox(&format!("\u{feff}{}", LAUNCH.replace('\n', "\r\n")));
    let (table, _) = sandbox.run(RUN, 0);
    assert_eq!(sandbox.read("out/x.npy"), sandbox.read("halves.npy"));
    for part in ["16 bytes read, 16 written", "div.full.f32 (approximation), at PTX line 7", "bit-equal"] {
        assert!(table.contains(part), "{table}");
    }
    let report = sandbox.json(RUN);
    assert_eq!((&report["global"]["read_bytes"], &report["inexact"][0]["ptx_line"]), (&16.into(), &7.into()));
}

#[test]
fn a_strided_access_differs_from_a_coalesced_one() {
    let sandbox = sandbox(&LAUNCH.replace("[4]", "[32]").replace(r#", "expect": "halves.npy""#, ""));
    sandbox.save("x.npy", [32 * 32], |_| 1.0);
    let (table, _) = sandbox.run(RUN, 0);
    assert!(table.contains("8 sectors, coalesced") && !table.contains("uncoalesced"), "{table}");

    sandbox.write("k.ptx", format!("{HEADER}{}", SCALE.replace("i, 4, at", "i, 128, at")).as_bytes());
    let (table, _) = sandbox.run(RUN, 0);
    for part in ["64 sectors, 8.00 times the ideal 8", "64 sectors, not 8, at PTX line 7"] {
        assert!(table.contains(part), "{table}");
    }
    let report = sandbox.json(RUN);
    assert_eq!((&report["sectors"], &report["uncoalesced"][0]["ideal_sectors"]), (&64.into(), &8.into()));
}

#[test]
fn a_buffer_that_is_not_as_expected_fails_the_check_and_is_saved() {
    let sandbox = sandbox(LAUNCH);
    sandbox.write("halves.npy", &floats([1.0, 2.0, 3.5, 4.0]));
    assert!(sandbox.run(RUN, 1).0.contains("1 of 4 elements DIFFER, first at index 2"));
    assert_eq!(sandbox.read("out/x.npy"), floats([1.0, 2.0, 3.0, 4.0]));
}

#[test]
fn a_race_is_a_finding_unless_checks_are_off() {
    let sandbox = sandbox(&LAUNCH.replace("[1, 1, 1]", "2").replace(r#", "expect": "halves.npy""#, ""));
    let (json, report) = sandbox.run(&format!("{RUN} --seed 3 --json"), 1);
    let finding = &serde_json::from_str::<Value>(&json).unwrap()["finding"];
    assert_eq!((&finding["kind"], &finding["ptx_line"], &finding["seed"]), (&"race".into(), &7.into(), &3.into()));
    assert!(report.contains("race") && !sandbox.path("out/x.npy").exists(), "{report}");
    sandbox.run(&format!("{RUN} --no-check"), 0);
}

#[test]
fn an_endless_kernel_stops_at_the_step_limit() {
    let sandbox = sandbox(LAUNCH);
    sandbox.write("k.ptx", format!("{HEADER}{}", SCALE.replace('}', "L: bra L; }")).as_bytes());
    assert!(sandbox.run(&format!("{RUN} --step-limit 500"), 1).1.contains("500"));
}

#[test]
fn a_tensor_map_is_passed_by_value() {
    let sandbox = sandbox(
        r#"{"ptx": "k.ptx", "entry": "store", "grid": 1, "block": 1, "args": [
            {"buffer": "x.npy", "tensor_map": {"type": "f32", "dims": [3], "box": [4]}}]}"#,
    );
    let kernel = ".entry store(.param .align 64 .b8 map[128]) {
        .shared .align 128 .b8 tile[16]; .reg .b64 at;
        st.shared.v4.f32 [tile], {1.0, 1.0, 1.0, 1.0}; fence.proxy.async; mov.b64 at, map; cvta.param.u64 at, at;
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [at, {0}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
    }";
    sandbox.write("k.ptx", format!("{HEADER}{kernel}").as_bytes());
    sandbox.run(RUN, 0);
    assert_eq!(sandbox.read("out/x.npy"), floats([1.0, 1.0, 1.0, 8.0]));
}

#[test]
fn bad_input_gets_one_message_and_changes_nothing() {
    let sandbox = sandbox(LAUNCH);
    sandbox.run(RUN, 0);
    sandbox.write("out/x.npy", b"precious");
    sandbox.write("short.npy", &npy("<f4", "(4,)", &[0; 15]));
    sandbox.write("huge.npy", &npy("<f4", "(4000000000000, 9)", &[0; 16]));
    sandbox.write("torn.ptx", format!("{HEADER}{}", &SCALE[..70]).as_bytes());
    sandbox.write("new.ptx", format!("{HEADER}{}", SCALE.replace("div.full", "tcgen05")).as_bytes());
    for (from, to, message) in [
        (LAUNCH, "", "line 1"),
        (LAUNCH, "[]", "expected an object"),
        ("2}]", "2},]", "trailing comma at line 2"),
        (r#""entry": "scale","#, "", "missing field `entry`"),
        (r#""scale""#, r#""scales""#, "`scales`"),
        ("[4]", "[4.5]", "`block` is [4.5]"),
        ("[4]", "[-4]", "`block` is [-4]"),
        ("[4]", "[4096]", "not a legal launch"),
        ("[4]", "[0]", "not a legal launch"),
        ("[4]", r#"[4], "shared_bytes": 4000000000"#, "not a legal launch"),
        ("[1, 1, 1]", "[2147483647, 65535, 65535]", "--step-limit"),
        (r#", {"f32": 2}"#, "", "not a legal launch"),
        ("f32", "f64", "not a legal launch"),
        ("f32", "float", "`args[1]`: `float` is not a kind of argument"),
        (r#""f32": 2"#, r#""u32": 5000000000"#, "expected u32"),
        ("expect", "expected", "a buffer has no `expected`"),
        ("x.npy", "y.npy", "cannot read y.npy"),
        ("x.npy", "short.npy", "truncated"),
        ("x.npy", "huge.npy", "truncated"),
        ("x.npy", "k.ptx", "no .npy file"),
        ("halves.npy", "eye.npy", "x.npy holds 16 bytes, but eye.npy holds 9"),
        (r#"{"f32": 2}"#, r#"{"buffer": "out/x.npy"}"#, "two files are named x.npy"),
        ("k.ptx", "none.ptx", "cannot read none.ptx"),
        ("k.ptx", "torn.ptx", "PTX line 5"),
        ("k.ptx", "new.ptx", "cannot run line 7 of new.ptx: `tcgen05.f32`"),
    ] {
        sandbox.write("launch.json", LAUNCH.replace(from, to).as_bytes());
        let (stdout, stderr) = sandbox.run(RUN, 2);
        assert!(stdout.is_empty() && stderr.lines().count() == 1 && stderr.contains(message), "{to}: {stderr}");
        assert_eq!(sandbox.read("out/x.npy"), b"precious");
    }
}

#[test]
fn an_input_is_never_replaced() {
    let sandbox = sandbox(LAUNCH);
    sandbox.assert_fails("sim launch.json --out .", "would replace an input");
    assert_eq!(sandbox.read("x.npy"), floats([2.0, 4.0, 6.0, 8.0]));
}

#[test]
fn no_misspelling_lets_a_launch_pass_unchecked() {
    let sandbox = sandbox(LAUNCH);
    let map = r#""tensor_map": {"type": "f32", "dims": [4], "box": [4], "swizle": 32}, "expect""#;
    for (from, to, message) in [
        ("halves.npy", "halfs.npy", "`expect`: cannot read halfs.npy"),
        (r#""grid""#, r#""expect": "halves.npy", "grid""#, "unknown field `expect`"),
        (r#""grid""#, r#""shared_byte": 16, "grid""#, "unknown field `shared_byte`"),
        (r#""expect""#, map, "unknown field `swizle`"),
        (r#""f32": 2"#, r#""f32": 2, "expect": "halves.npy""#, "one buffer or one value"),
        (r#"{"f32": 2}"#, r#"{"buffer": "x.npy", "expect": "x.npy"}"#, "another `expect` for x.npy"),
    ] {
        sandbox.write("launch.json", LAUNCH.replace(from, to).as_bytes());
        let (stdout, stderr) = sandbox.run(&format!("{RUN} --json"), 2);
        assert!(stdout.is_empty() && stderr.contains(message), "{to}: {stderr}");
    }
    sandbox.write("launch.json", LAUNCH.replace('{', r#"{"about": "halving", "#).as_bytes());
    assert_eq!(sandbox.run(RUN, 0).1, "");
}

#[test]
fn buffers_and_expectations_have_their_arrays_logical_order_and_values() {
    // Only the first four elements are halved, so the order shows.
    let (before, after) = ([2f32, 4.0, 6.0, 8.0, 10.0, 12.0], [1f32, 2.0, 3.0, 4.0, 10.0, 12.0]);
    let file = |values: [f32; 6], (is_fortran, is_big): (bool, bool)| {
        let stored = if is_fortran { [0, 3, 1, 4, 2, 5].map(|at| values[at]) } else { values };
        let (order, descr) = (if is_fortran { "True" } else { "False" }, if is_big { ">f4" } else { "<f4" });
        let text = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': (2, 1, 3)}}");
        npy_with(1, &text, &stored.map(if is_big { f32::to_be_bytes } else { f32::to_le_bytes }).concat())
    };
    let (sandbox, plain) = (sandbox(LAUNCH), (false, false));
    for form in [(true, false), (false, true), (true, true)] {
        for (of_buffer, of_expectation) in [(form, plain), (plain, form)] {
            sandbox.write("x.npy", &file(before, of_buffer));
            sandbox.write("halves.npy", &file(after, of_expectation));
            sandbox.run(RUN, 0);
            assert_eq!(sandbox.array("out/x.npy"), (vec![2, 1, 3], after.into()));
            assert_eq!(npyz::NpyFile::new(&sandbox.read("out/x.npy")[..]).unwrap().order(), npyz::Order::C);
        }
    }
}
