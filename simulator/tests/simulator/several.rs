//! All the distinct findings of a launch, and allowing one.

use tilewright_sim::FindingKind::{self, *};
use tilewright_sim::{Allowance, Config};

use crate::kernel::{Kernel, schedules};

/// Two races whose values meet in one sum, a third in an unrolled loop, and a use of unwritten memory.
const BODY: &str = r#".file 1 "/home/me/kernel.cu"
    .file 2 "/opt/library.h"
    mad.lo.u32 %r9, tid, 4, smem; xor.b32 %r8, %r9, 128;
    .loc 1 10 1
    st.shared.u32 [%r9], tid;
    .loc 1 11 1
    ld.shared.u32 %r1, [%r8];
    .loc 1 20 1
    st.shared.u32 [%r9+512], tid;
    .loc 1 21 1
    ld.shared.u32 %r2, [%r8+512];
    .loc 1 30 1
    .loc 2 77 1, function_name f, inlined_at 1 30 1
    st.shared.u32 [smem+1024], tid;
    st.shared.u32 [smem+1028], tid;
    .loc 1 40 1
    ld.shared.u32 %r3, [%r9+2048];
    .loc 1 50 1
    add.u32 %r0, %r1, %r2; add.u32 %r0, %r0, %r3;"#;

/// Each finding's kind and its lower source line.
fn found(config: Config, body: &str, allowances: &[&str]) -> Vec<(FindingKind, u32)> {
    let mut kernel = Kernel::on(config, body).shape(2, 64);
    allowances.iter().for_each(|text| kernel.gpu.allow(text.parse().unwrap()));
    let Err(first) = kernel.run() else { return Vec::new() };
    let lines = first.all().map(|it| {
        let other = it.other().and_then(|site| site.location.as_ref());
        (it.kind(), it.location().into_iter().chain(other).map(|at| at.line).min().unwrap())
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|&(_, line)| line);
    lines
}

#[test]
fn each_distinct_finding_is_reported_once() {
    for config in schedules() {
        assert_eq!(found(config, BODY, &[]), [(Race, 10), (Race, 20), (Race, 30), (Uninitialised, 40)]);
    }
    let report = Kernel::new(BODY).shape(1, 64).finding().to_string();
    for part in ["4 findings", "is inlined from library.h:77", "reaches global memory", "kernel.cu:21"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_fault_that_ends_the_launch_comes_after_what_was_found_before_it() {
    let kinds: Vec<_> = Kernel::new("st.shared.u32 [smem], tid;\n trap;").finding().all().map(|it| it.kind()).collect();
    assert_eq!(kinds, [Race, Trap]);
}

#[test]
fn an_allowance_hides_only_its_own_kind_at_its_own_line() {
    let with = |allowances: &[&str]| found(Config::default(), BODY, allowances);
    assert_eq!(with(&["race@kernel.cu:11", "Race@me/kernel.cu:20"]), [(Race, 30), (Uninitialised, 40)]);
    assert_eq!(with(&["race@library.h:77", "uninitialised@kernel.cu:50"]), [(Race, 10), (Race, 20)]);
    assert_eq!(with(&["race@kernel.cu:12", "race@nel.cu:11", "read-before-copy@kernel.cu:10"]).len(), 4);

    let mut kernel = Kernel::new("st.shared.u32 [smem], tid;");
    let line = kernel.finding().ptx_line().unwrap();
    kernel.gpu.allow(format!("race@{line}").parse().unwrap());
    kernel.run().unwrap();
}

#[test]
fn a_bad_allowance_says_what_to_write() {
    for (text, advice) in [("race", "KIND@FILE:LINE"), ("race@a.py", "KIND@FILE:LINE"), ("trap@3", "read-before-copy")]
    {
        let error = text.parse::<Allowance>().unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_launch_stops_at_the_limit_of_findings() {
    let stores: String = (0..150).map(|word| format!("st.shared.u32 [smem+{}], tid;\n", 4 * word)).collect();
    let finding = Kernel::new(&format!("{stores} FOR_EVER: bra FOR_EVER;")).finding();
    assert!(finding.to_string().contains("limit of 100 findings"));
}
