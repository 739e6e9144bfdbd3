//! `tilewright bench --suite wgrad` and `--suite wgrad-random`.

use std::time::Instant;

use anyhow::{Result, ensure};
use tilewright::wgrad_variants;
use tilewright_benches::{CudnnPeer, PlanCounts, Precision, WgradCase, WgradResults, WgradTiming};

use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use super::{Arguments, Session, SuiteName, until_closed};
use crate::console;

fn cases(arguments: &Arguments) -> Result<Vec<WgradCase>> {
    ensure!(!arguments.all_variants, "the wgrad suites time one variant of a case; `tilewright tune` times them all");
    let mut cases = if arguments.suite == SuiteName::Wgrad { WgradCase::suite() } else { WgradCase::random_suite() };
    cases.retain(|case| arguments.dtype.is_empty() || arguments.dtype.contains(&case.precision));
    ensure!(!cases.is_empty(), "this suite has only f16 and e4m3 cases");
    let cases = arguments.choose(cases, WgradCase::name)?;
    arguments.suiting_variant(cases, wgrad_variants(), WgradCase::suits, ["wgrad variant", "layout"])
}

/// The cuDNN fp8 cases that compete with `case`. Fast accumulation is also compared with promoted accumulation.
fn fp8_rivals(case: &WgradCase) -> Vec<WgradCase> {
    let promoted = case.in_mode((Precision::E4m3, case.convolution.layout));
    match case.precision {
        Precision::E4m3 => vec![promoted],
        Precision::E4m3Fast => vec![promoted, *case],
        _ => Vec::new(),
    }
}

fn row(case: &WgradCase) -> Row {
    Row { layout: Some(case.convolution.layout.to_string()), ..Row::new(case.name(), case.precision) }
}

/// For each of our cases, a row for each of its peers, or one with none.
fn rows(results: &WgradResults, beside_own_f16: bool) -> Vec<Row> {
    let fastest = |timings: &[WgradTiming], cases: &[WgradCase]| {
        let timed = timings.iter().filter(|timing| cases.contains(&timing.case));
        timed.filter_map(|it| Some((*it.us.as_ref().ok()?, it.name.clone()))).min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let mut rows = Vec::new();
    for WgradTiming { case, name, split, us, .. } in &results.ours {
        let alone = || Row { variant: name.clone(), split: *split, ..row(case) }.timed(us.clone().ok(), case.flops());
        let own_f16 = fastest(&results.ours, &[case.baseline()]).filter(|_| beside_own_f16 && *case != case.baseline());
        let peers = [
            (CudnnPeer::F16, fastest(&results.peers, &[case.baseline()])),
            (CudnnPeer::FP8, fastest(&results.peers, &fp8_rivals(case))),
            (super::report::OWN_F16_PEER, own_f16),
        ];
        let before = rows.len();
        rows.extend(peers.into_iter().filter_map(|(peer, timing)| {
            let (peer_us, peer_variant) = timing?;
            Some(Row { peer_variant, ..alone() }.beside(peer, Some(peer_us)))
        }));
        rows.extend((rows.len() == before).then(alone));
    }
    rows
}

fn tell_failures(results: &WgradResults, progress: &Progress) {
    for (who, timings) in [("error:", &results.ours), ("note: cuDNN", &results.peers)] {
        for WgradTiming { case, us, .. } in timings {
            if let Err(reason) = us {
                progress.tell(format_args!("{who} on {} in {}: {reason}", case.name(), case.precision));
            }
        }
    }
}

fn prepare(peer: &mut CudnnPeer, cases: &[WgradCase], arguments: &Arguments, progress: &Progress) {
    progress.working_on("building cuDNN's plans");
    let mut rivals: Vec<_> = cases.iter().map(WgradCase::baseline).collect();
    if arguments.suite == SuiteName::Wgrad {
        rivals.extend(cases.iter().flat_map(fp8_rivals));
    }
    let (start, patience) = (Instant::now(), arguments.plan_seconds.unwrap_or(CudnnPeer::DEFAULT_PATIENCE));
    let PlanCounts { built, refused, skipped, .. } = peer.prepare(&rivals, patience);
    let seconds = start.elapsed().as_secs_f64();
    progress.tell(format_args!("note: cuDNN built {built} plans and refused {refused} in {seconds:.1} s"));
    if skipped > 0 {
        progress.tell(format_args!("note: {skipped} low-ranked plans were not compiled; raise `--plan-seconds`"));
    }
}

pub fn time(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, .. } = session;
    let cases = cases(arguments)?;
    session.gpu("; `--suite host` runs without one")?;
    let bench = session.bench();
    let peer = CudnnPeer::open(device);
    let mut peer = peer.inspect_err(|missing| console::tell(format_args!("note: there is no peer ({missing})"))).ok();
    let report = Report { cudnn_version: peer.as_ref().map(|peer| peer.version().to_owned()), ..Report::on(device) };
    let convolutions: Vec<_> = cases.chunk_by(|a, b| a.baseline() == b.baseline()).collect();
    let mut progress = session.start(report, convolutions.len(), Table::Wgrad)?;
    if arguments.variant.is_none() {
        progress.working_on("loading kernels");
        bench.load_wgrad(&cases, global.portable);
    }
    if let Some(peer) = &mut peer {
        prepare(peer, &cases, arguments, &progress);
    }
    for cases in until_closed(convolutions) {
        progress.working_on(&cases[0].name());
        let rows = match bench.wgrad(cases, arguments.variant.as_deref(), global.portable, peer.as_ref()) {
            Ok(results) => {
                tell_failures(&results, &progress);
                rows(&results, arguments.suite == SuiteName::WgradRandom)
            }
            Err(error) => {
                progress.tell(format_args!("error: on {}: {error}", cases[0].name()));
                cases.iter().map(row).collect()
            }
        };
        progress.add_all(rows)?;
    }
    progress.finish()
}
