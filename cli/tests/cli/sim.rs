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
    sandbox.write("new.ptx", format!("{HEADER}{}", SCALE.replace("div.full", "suld")).as_bytes());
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
        ("k.ptx", "new.ptx", "cannot run line 7 of new.ptx: `suld.f32`"),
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

#[test]
fn a_tolerance_passes_near_values_of_any_type_and_names_the_worst() {
    let sandbox = sandbox(&LAUNCH.replace(r#""expect""#, r#""rtol": 1e-3, "atol": 1e-6, "expect""#));
    let expect = |values: [f64; 4]| {
        sandbox.write("halves.npy", &npy("<f8", "(4,)", &values.map(f64::to_le_bytes).concat()));
    };
    expect([1.0009, 2.0, 3.0, 4.002]);
    let (table, _) = sandbox.run(RUN, 0);
    assert!(table.contains("within the tolerance; worst at index 0") && table.contains("off by 9.0e-4"), "{table}");
    expect([1.002, 2.0, f64::NAN, f64::INFINITY]);
    let (table, _) = sandbox.run(RUN, 1);
    assert!(table.contains("3 of 4 elements DIFFER, first at index 0; worst at index 2"), "{table}");
}

#[test]
fn bf16_is_compared_by_value_once_its_type_is_given() {
    let launch = LAUNCH.replace(r#""expect""#, r#""atol": 0.01, "expect""#).replace(r#""f32": 2"#, r#""f32": 1"#);
    let sandbox = sandbox(&launch.replace("[4]", "[2]"));
    sandbox.write("x.npy", &npy("<V2", "(4,)", &[0x80, 0x3F, 0, 0x40, 0x40, 0x40, 0x80, 0x40]));
    sandbox.assert_fails(RUN, "give the buffer a `type`");
    sandbox.write(
        "launch.json",
        launch.replace("[4]", "[2]").replace(r#""atol""#, r#""type": "bf16", "atol""#).as_bytes(),
    );
    assert!(sandbox.run(RUN, 0).0.contains("equal to what is expected"));
}

const COPY: &str = ".entry copy(.param .align 64 .b8 all[256]) {
    .shared .align 128 .b8 tile[16]; .reg .b64 at; .reg .b32 v<4>;
    ld.param.u64 at, [all + 8]; ld.global.v2.b32 {v0, v1}, [at]; ld.param.u8 v2, [all]; ld.param.f32 v3, [all + 200];
    cvt.rn.f32.u32 v2, v2; st.shared.v4.b32 [tile], {v0, v1, v2, v3}; fence.proxy.async;
    mov.b64 at, all; cvta.param.u64 at, at; add.u64 at, at, 64;
    cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [at, {0}], [tile];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
}";
const COPY_LAUNCH: &str = r#"{"ptx": "k.ptx", "entry": "copy", "grid": 1, "block": 1, "args": [{"struct": [
    {"u8": 3},
    {"struct": [{"buffer": "x.npy", "byte_offset": 8}]},
    {"buffer": "y.npy", "shape": [2, 2], "type": "f32", "tensor_map": {"type": "f32", "dims": [4], "box": [4]}},
    {"f32": 0.5, "offset": 200}]}]}"#;

#[test]
fn a_struct_holds_pointers_and_tensor_maps_where_c_would_put_them() {
    let sandbox = sandbox(COPY_LAUNCH);
    sandbox.write("k.ptx", format!("{HEADER}{COPY}").as_bytes());
    sandbox.run(RUN, 0);
    assert_eq!(sandbox.array("out/y.npy"), (vec![2, 2], vec![6.0, 8.0, 3.0, 0.5]));
    for (from, to, message) in [
        ("200}", "100}", "`struct[3]`: `offset` is 100, but the members before it end at 192"),
        ("200}", "300}", "the struct has 304 bytes, and its parameter only 256"),
        ("200}", "99999999999999}", "parameters end at 32764 bytes"),
        (": 8}", ": 17}", "`byte_offset` is 17, and the buffer has 16 bytes"),
        ("[2, 2]", "[99999999999, 99999999999]", "the simulated device has"),
        ("y.npy", "halves.npy", "halves.npy exists"),
        ("y.npy", "x.npy", "where it is first named"),
        (r#"2], "type": "f32","#, "2],", "`shape` with `type`"),
        (r#""shape""#, r#""atol": 1, "shape""#, "need an `expect`"),
    ] {
        sandbox.write("launch.json", COPY_LAUNCH.replace(from, to).as_bytes());
        sandbox.assert_fails(RUN, message);
    }
}

#[test]
fn a_buffer_given_by_size_is_uninitialised_unless_it_is_zeroed() {
    let launch = LAUNCH.replace(r#""x.npy", "expect": "halves.npy""#, r#""y.npy", "bytes": 16"#);
    let sandbox = sandbox(&launch);
    assert!(sandbox.run(RUN, 1).1.contains("uninitialised"));
    sandbox.write("launch.json", launch.replace("16", r#"16, "zero": true"#).as_bytes());
    sandbox.run(RUN, 0);
    assert!(sandbox.read("out/y.npy").ends_with(&[0; 16]));
}

#[test]
fn every_finding_is_listed_and_each_can_be_allowed() {
    let launch = LAUNCH.replace(r#", "expect": "halves.npy""#, "");
    let sandbox = sandbox(&launch);
    let racy =
        SCALE.replace('}', "ld.param.u64 at, [x]; bar.sync 0; st.global.u32 [at], i;\nst.global.u32 [at + 4], i; }");
    sandbox.write("k.ptx", format!("{HEADER}{racy}").as_bytes());
    let lines = |flags: &str, status| -> Vec<Value> {
        let report: Value = serde_json::from_str(&sandbox.run(&format!("{RUN} --json {flags}"), status).0).unwrap();
        report["findings"].as_array().unwrap().iter().map(|finding| finding["ptx_line"].clone()).collect()
    };
    assert_eq!(lines("", 1), [8, 9]);
    assert_eq!(lines("--allow race@8", 1), [9]);
    sandbox.write("launch.json", launch.replace(r#""grid""#, r#""allow": ["race@9"], "grid""#).as_bytes());
    assert!(lines("--allow race@8", 0).is_empty());
    sandbox.assert_fails(&format!("{RUN} --allow deadlock@8"), "only after these kinds");
}

#[test]
fn a_cooperative_launch_makes_every_block_resident() {
    let launch = r#"{"ptx": "k.ptx", "entry": "meet", "grid": 12, "block": 1024, "cooperative": true,
        "args": [{"buffer": "count.npy", "bytes": 4, "zero": true}]}"#;
    let kernel = ".entry meet(.param .u64 count) {
        .reg .b64 at; .reg .b32 seen; .reg .pred waits;
        ld.param.u64 at, [count]; red.global.add.u32 [at], 1;
        L: ld.relaxed.gpu.global.u32 seen, [at]; setp.lt.u32 waits, seen, 12288; @waits bra L;
    }";
    let sandbox = sandbox(launch);
    sandbox.write("k.ptx", format!("{HEADER}{kernel}").as_bytes());
    sandbox.run(RUN, 0);
    sandbox.write("launch.json", launch.replace("true,", "false,").as_bytes());
    sandbox.run(&format!("{RUN} --step-limit 100000"), 1);
}

#[test]
fn a_template_runs_once_it_is_filled_in() {
    let sandbox = sandbox("");
    sandbox.write("k.ptx", format!("{HEADER}{SCALE}{COPY}").as_bytes());
    let (template, note) = sandbox.run("sim k.ptx --template", 0);
    assert!(note.contains("--entry"), "{note}");
    let filled = template.replace("arg0", "x").replace("0.0", "2").replace("128", "4");
    sandbox.write("launch.json", filled.as_bytes());
    sandbox.run(RUN, 0);
    assert_eq!(sandbox.read("out/x.npy"), sandbox.read("halves.npy"));
    assert_eq!(sandbox.json("sim k.ptx --template --entry copy")["args"][0]["about"], "all, 256 bytes");
    sandbox.assert_fails("sim k.ptx --template --entry cpy", "no kernel `cpy`");
    sandbox.assert_fails("sim k.ptx --out out", "--template writes one");
}
