//! What the runtime's simulator device tells an author.

use tilewright::{Device, FindingKind};

use crate::planted::{Change, MULTIPLY, plant};
use crate::product::{PLAIN, finding_of, options, run, shape};

fn without_wait(ptx: &str) -> String {
    plant(ptx, MULTIPLY, "wgmma.wait_group", Change::Remove)
}

#[test]
fn a_report_quotes_both_lines_and_the_variants_declaration() {
    let device = Device::simulator_editing(options(PLAIN, 5), without_wait);
    let report = run(&device, PLAIN).unwrap_err().to_string();
    // A copy of this binary may run where the sources are not.
    let has_sources = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).is_dir();
    let quotes = ["slot.load(", MULTIPLY, "{ shape: [64, 16], stages: 2 }"].into_iter().filter(|_| has_sources);
    for part in quotes.chain([PLAIN, "dense.rs:", "mainloop.rs:", "families.rs:", "warp 0", "seed was 5", "help: "]) {
        assert!(report.contains(part), "no `{part}` in\n{report}");
    }
}

#[test]
fn checks_and_the_step_limit_can_be_set() {
    run(&Device::simulator_editing(options(PLAIN, 0).checks(false), without_wait), PLAIN).unwrap();
    let finding = finding_of(run(&Device::simulator_with(options(PLAIN, 0).step_limit(100)), PLAIN));
    assert_eq!(finding.unwrap().kind(), FindingKind::StepLimit);
}

#[test]
fn a_product_reports_its_counters_once() {
    let device = Device::simulator_with(options(PLAIN, 0));
    run(&device, PLAIN).unwrap();
    let ([m, n, k], summaries) = (shape(PLAIN).map(|extent| extent as u64), device.take_summaries());
    let [(name, summary)] = &summaries[..] else { panic!("{summaries:?}") };
    assert_eq!((*name, summary.tensor_core_instructions), (PLAIN, m / 64 * (k / 16)));
    assert_eq!(summary.shared.written_bytes, 2 * k * (m + m / 64 * n) + 4 * m * n);
    assert_eq!(summary.inexact, []);
    assert_eq!(device.take_summaries(), []);
}
