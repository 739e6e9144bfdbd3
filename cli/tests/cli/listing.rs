//! `doctor`, `variants`, `ptx` and `bench`.

use std::process::Output;

use crate::sandbox::Sandbox;

#[test]
fn doctor_says_what_will_run() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("doctor --device sim");
    assert_eq!(report["device"]["simulated"], true);
    assert_eq!(report["runnable_kernels"], tilewright::kernels().len() - tilewright::native_variants().len());
    assert!(sandbox.run("doctor", 0).0.contains(tilewright::built_with()));
}

#[test]
fn the_portable_path_is_taken_when_asked_for() {
    let sandbox = Sandbox::new();
    let paths = |flag| sandbox.json(&format!("doctor --device sim {flag}"))["paths"].clone();
    assert_eq!([&paths("")["tf32"], &paths("")["f32"], &paths("--portable")["e4m3"]], ["sm_90a", "sm_80", "sm_80"]);
    let product = sandbox.json("gemm --shape 33x70x129 --dtype tf32 --portable --check");
    let bench = sandbox.json("bench --shape 32x32x64 --dtype bf16 --portable --seconds 0");
    for (variant, dtype) in [(&product["variant"], "_tf32_"), (&bench["cases"][0]["variant"], "_bf16_")] {
        assert!(variant.as_str().is_some_and(|name| name.contains(dtype) && name.ends_with("_sm80")), "{variant}");
    }
}

#[test]
fn the_flag_overrides_the_environment() {
    let sandbox = Sandbox::new();
    let run = |arguments| sandbox.command(arguments).env("TILEWRIGHT_DEVICE", "tpu").output().unwrap();
    let Output { status, stderr, .. } = run("doctor");
    assert_eq!(status.code(), Some(2));
    assert!(String::from_utf8_lossy(&stderr).contains("TILEWRIGHT_DEVICE=tpu"));
    assert!(run("doctor --device sim").status.success());
}

#[test]
fn every_variant_is_listed_and_has_ptx() {
    let sandbox = Sandbox::new();
    let (table, listed) = (sandbox.run("variants", 0).0, sandbox.json("variants"));
    let families = [("variants", tilewright::gemm_variants()), ("grouped_variants", tilewright::grouped_variants())];
    for (list, variants) in families {
        for (index, variant) in variants.iter().enumerate() {
            let is_wgrad = variant.groups == Some(tilewright::GroupAxis::K);
            assert!(table.contains(variant.name));
            assert_eq!(listed[list][index]["name"], variant.name);
            assert_eq!(listed[list][index]["for"][0] == "wgrad", is_wgrad);
        }
        assert!(sandbox.run(&format!("ptx {}", variants[0].name), 0).0.contains(".entry"));
    }
    assert_eq!(table.lines().count(), 1 + tilewright::kernels().len());
    sandbox.assert_fails("ptx nonesuch", "`tilewright variants` lists them");
}

#[test]
fn every_convolution_is_listed_and_has_ptx() {
    let (sandbox, variants) = (Sandbox::new(), tilewright::wgrad_variants());
    let listed = sandbox.json("variants");
    for (index, variant) in variants.iter().enumerate() {
        let entry = &listed["wgrad_variants"][index];
        let expected = [variant.name, "conv", &variant.layout.to_string()];
        assert_eq!([&entry["name"], &entry["for"][0], &entry["layouts"][0]], expected);
    }
    assert!(sandbox.run(&format!("ptx {}", variants[0].name), 0).0.contains(".entry"));
}

#[test]
fn doctor_says_which_path_a_convolution_takes() {
    let sandbox = Sandbox::new();
    let [usual, portable] =
        ["", "--portable"].map(|flag| sandbox.json(&format!("doctor --device sim {flag}"))["wgrad_paths"].clone());
    assert_eq!([&usual["e4m3"], &usual["tf32"], &portable["e4m3"]], ["sm_90a", "sm_80", "sm_80"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let Output { status, stderr, .. } = Sandbox::new().command("variants").stdout(writer).output().unwrap();
    assert_eq!((status.code(), &stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn bench_times_the_cases_that_it_is_asked_for() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("bench --shape 32x32x64 --shape 16x16x64 --case 32x --dtype e4m3-fast --seconds 0");
    let [case] = &report["cases"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&case["name"], &case["dtype"]), (&"32x32x64".into(), &"e4m3-fast".into()));
    assert!(case["us"].as_f64().unwrap() > 0.0);
    let host = sandbox.json("bench --suite host --dtype bf16 --case plan --seconds 0");
    assert!(host["cases"][0]["us"].as_f64().unwrap() > 0.0);
}

#[test]
fn bench_refuses_what_it_cannot_time() {
    let sandbox = Sandbox::new();
    sandbox.assert_fails("bench --suite dense --device sim", "needs a GPU");
    sandbox.assert_fails("bench --case 7x7", "4096x4096x4096-wgrad");
    sandbox.assert_fails("bench --variant nonesuch", "no variant is named");
}
