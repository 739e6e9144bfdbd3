//! The suites of GEMMs: dense, fused, grouped, block-scaled and with quantised weights, and the host's share of a GEMM.

use anyhow::{Context, Result, ensure};
use tilewright::{
    Arch, GemmVariant, WeightFormat, block_scaled_variants, gemm_variants, grouped_variants, quantized_variants,
};
use tilewright_benches::{
    BlockCase, BlockProblem, Case, CookbookCase, GroupedCase, GroupedProblem, HostCall, Measurement, Peer, Problem,
    Q4Case, Suite,
};

use super::progress::Progress;
use super::report::{PLAIN_PEER, Report, Row};
use super::table::Table;
use super::{Session, SuiteName, until_closed};
use crate::console;

fn dense_cases(Session { arguments, .. }: &Session) -> Result<Vec<Case>> {
    let shapes = &arguments.shape;
    ensure!(shapes.iter().flatten().all(|&size| size > 0), "an empty GEMM cannot be timed; no size may be 0");
    let mut cases = match arguments.suite {
        _ if !shapes.is_empty() => {
            arguments.precisions().flat_map(|it| shapes.iter().map(move |&shape| Case::new(shape, it))).collect()
        }
        SuiteName::Dense => Suite::Dense.cases(),
        SuiteName::Models => Suite::Models.cases(),
        SuiteName::Fused => Suite::Fused.cases(),
        _ => Suite::Large.cases(),
    };
    cases.retain(|case| arguments.precisions().any(|precision| precision == case.precision));
    let cases = arguments.choose(cases, Case::name)?;
    arguments.suiting_variant(cases, gemm_variants(), Case::suits, ["variant", "layouts"])
}

pub fn dense(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, .. } = session;
    let cases = dense_cases(session)?;
    if arguments.shape.is_empty() {
        session.gpu("; `--suite host`, or a small `--shape`, runs without one")?;
    }
    let bench = session.bench();
    bench.admit(&cases, global.portable, arguments.all_variants)?;
    let peer = bench.peer().inspect_err(|missing| console::tell(format_args!("note: there is no peer ({missing})")));
    let report = Report { peer_version: peer.ok().map(|peer| peer.version().to_owned()), ..Report::on(device) };
    let mut progress = session.start(report, cases.len(), Table::Plain)?;
    if arguments.variant.is_none() || arguments.all_variants {
        progress.working_on("loading kernels");
        bench.load(&cases, global.portable, arguments.all_variants);
    }
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.precision);
        let problem = Problem::new(device, case)?.portable(global.portable);
        let mut sides = vec![problem.side(arguments.variant.as_deref())?];
        let arch = gemm_variants().iter().find(|variant| variant.name == sides[0].name()).map(|it| it.tile.arch);
        for variant in gemm_variants().iter().filter(|variant| Some(variant.tile.arch) == arch) {
            if arguments.all_variants && case.suits(variant) && variant.name != sides[0].name() {
                sides.push(problem.side(Some(variant.name))?);
            }
        }
        let results = bench.compare(&problem, &sides)?;
        if let (Ok(_), Err(reason)) = (bench.peer(), &results.peer_us) {
            progress.tell(format_args!("note: {reason}"));
        }
        let row = measured(&row, case.flops(), &results.sides, &progress);
        progress.add(row.beside(Peer::NAME, results.peer_us.ok()))?;
    }
    progress.finish()
}

/// Returns the report, and whether every unfused baseline GEMM passed its check.
pub fn fused(session: &Session) -> Result<(Report, bool)> {
    ensure!(!session.arguments.names_variants(), "the fused suite times only the selector's choice");
    session.gpu("")?;
    let (bench, cases, mut peer_is_right) = (session.bench(), dense_cases(session)?, true);
    console::tell("note: each case has a bias and GELU, and its peer is our own GEMM without them");
    let mut progress = session.start(Report::on(&session.device), cases.len(), Table::Plain)?;
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.precision);
        let sides = bench.fused(&Problem::new(&session.device, case)?.portable(session.global.portable))?;
        peer_is_right &= sides[0].report.passed;
        let [plain, fused] = sides.map(|side| row_of(&row, case.flops(), &side, &progress));
        let row = fused.beside(PLAIN_PEER, plain.us);
        progress.add(Row { peer: Some(PLAIN_PEER.to_owned()), peer_variant: plain.variant, ..row })?;
    }
    Ok((progress.finish()?, peer_is_right))
}

pub fn cookbook(session: &Session) -> Result<Report> {
    let Session { arguments, global, .. } = session;
    ensure!(!arguments.names_variants(), "the cookbook suite times only the selector's choice");
    ensure!(arguments.dtype.is_empty(), "each case of the cookbook suite has one type");
    let (cases, bench) = (arguments.choose(CookbookCase::suite(), CookbookCase::name)?, session.bench());
    let (mut torch, report) = session.start_torch(session.gpu("")?)?;
    console::tell("note: the peer `plain` is our own GEMM with no epilogue, gather or adapter");
    let mut progress = session.start(report, cases.len(), Table::Plain)?;
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.dtype());
        let results = bench.cookbook(case, global.portable, torch.as_mut())?;
        if results.us.is_none() {
            progress.tell(format_args!("{}: check failed: the result differs from the f64 reference", row.name));
        }
        let row = Row { variant: Some(results.variant.to_owned()), ..row.timed(results.us, case.flops()) };
        progress.add_all(progress.beside_each(row, results.rival.into_iter().collect()))?;
    }
    progress.finish()
}

pub fn host(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, budget } = session;
    ensure!(!arguments.names_variants(), "the host suite times only the selector's choice");
    let calls = arguments.choose(HostCall::on(device).to_vec(), |call| call.name())?;
    if device.description().is_simulated {
        console::tell("note: there is no GPU to launch on, so only selection and planning are timed");
    }
    let mut progress = session.start(Report::on(device), calls.len() * arguments.precisions().count(), Table::Plain)?;
    for precision in arguments.precisions() {
        let problem = Problem::new(device, HostCall::case(precision))?.portable(global.portable);
        for call in &calls {
            let row = progress.begin(call.name(), precision);
            progress.add(Row { us: Some(call.median_us(&problem, *budget / 4)?), ..row })?;
        }
    }
    progress.finish()
}

pub fn grouped(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, .. } = session;
    let mut cases = GroupedCase::suite();
    if !arguments.dtype.is_empty() {
        // Fast accumulation, which the suite leaves out, can be asked for.
        let bf16 = cases.iter().filter(|case| !case.precision.dtype().is_fp8()).copied().collect::<Vec<_>>();
        let in_precision = |precision| bf16.iter().copied().map(move |mut case| (case.precision = precision, case).1);
        cases = arguments.precisions().flat_map(in_precision).collect();
    }
    let cases = arguments.choose(cases, GroupedCase::name)?;
    let cases =
        arguments.suiting_variant(cases, grouped_variants(), GroupedCase::suits, ["grouped variant", "layouts"])?;
    let ordinal = session.gpu("; `--suite host` runs without one")?;
    let bench = session.bench();
    let cublas =
        bench.peer().inspect_err(|missing| console::tell(format_args!("note: there is no cuBLASLt ({missing})")));
    let (mut torch, report) = session.start_torch(ordinal)?;
    let report = Report { peer_version: cublas.ok().map(|peer| peer.version().to_owned()), ..report };
    let mut progress = session.start(report, cases.len(), Table::Grouped)?;
    let usable = || grouped_variants().iter().filter(|it| is_usable(session, it) && it.compiled.is_some());
    progress.working_on("loading kernels");
    bench.load_variants(usable().filter(|variant| cases.iter().any(|case| case.suits(variant))));
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.precision);
        let problem = GroupedProblem::new(device, case, global.portable)?;
        let mut sides = vec![problem.side(arguments.variant.as_deref())?];
        for variant in usable().filter(|variant| arguments.all_variants && case.suits(variant)) {
            if variant.name != sides[0].name() {
                sides.push(problem.side(Some(variant.name))?);
            }
        }
        let results = bench.grouped(&problem, &sides, torch.as_mut())?;
        let row = Row { host_us: Some(results.host_us), ..measured(&row, case.flops(), &results.sides, &progress) };
        progress.add_all(progress.beside_each(row, results.rivals))?;
    }
    progress.finish()
}

pub fn block(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, .. } = session;
    ensure!(arguments.dtype.is_empty(), "the block suite has one type: e4m3 with block scales");
    let (cases, variants) = (arguments.choose(BlockCase::suite(), BlockCase::name)?, block_scaled_variants());
    let cases = arguments.suiting_variant(cases, variants, BlockCase::suits, ["block-scaled variant", "scales"])?;
    let (ordinal, bench) = (session.gpu("")?, session.bench());
    let (mut torch, report) = session.start_torch(ordinal)?;
    let report = Report { peer_version: bench.peer().ok().map(|peer| peer.version().to_owned()), ..report };
    let mut progress = session.start(report, cases.len(), Table::Peers)?;
    let usable = || variants.iter().filter(|variant| is_usable(session, variant));
    let forced = variants.iter().map(|variant| variant.name).find(|&name| arguments.variant.as_deref() == Some(name));
    progress.working_on("loading kernels");
    bench.load_variants(usable().filter(|variant| cases.iter().any(|case| case.suits(variant))));
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), "block");
        let problem = BlockProblem::new(device, case, global.portable)?;
        let mut sides = vec![problem.side(forced)?];
        for variant in usable().filter(|variant| arguments.all_variants && case.suits(variant)) {
            sides.extend(Some(problem.side(Some(variant.name))?).filter(|side| side.name() != sides[0].name()));
        }
        let (sides, rivals) = bench.block(&problem, &sides, torch.as_mut())?;
        progress.add_all(progress.beside_each(measured(&row, case.flops(), &sides, &progress), rivals))?;
    }
    progress.finish()
}

pub fn q4(session: &Session) -> Result<Report> {
    let Session { arguments, global, .. } = session;
    ensure!(arguments.dtype.is_empty(), "the q4 suite has one type: bf16 times q4_0");
    let cases = arguments.choose(Q4Case::suite(), |case| case.plain().name())?;
    let suited = || quantized_variants().iter().filter(|variant| Q4Case::suits(variant));
    let find = |name: &String| {
        let unknown = || format!("no variant for bf16 and q4_0 is named `{name}`; `tilewright variants` lists them");
        suited().find(|variant| variant.name == name).with_context(unknown)
    };
    let variant = arguments.variant.as_ref().map(find).transpose()?;
    let ordinal = session.gpu("")?;

    let bench = session.bench();
    let (mut torch, report) = session.start_torch(ordinal)?;
    let report = Report { peer_version: bench.peer().ok().map(|peer| peer.version().to_owned()), ..report };
    let mut progress = session.start(report, cases.len(), Table::Peers)?;
    progress.working_on("loading kernels");
    bench.load_variants(suited().filter(|variant| is_usable(session, variant)));
    for case in until_closed(cases) {
        let row = Row::new(case.plain().name(), WeightFormat::Q4_0);
        progress.working_on(&row.name);
        let results = bench.q4(case, (variant, arguments.all_variants), global.portable, torch.as_mut())?;
        let row = measured(&row, case.plain().flops(), &results.sides, &progress);
        progress.add_all(progress.beside_each(row, results.rivals))?;
    }
    progress.finish()
}

/// Whether `variant` is of the architecture that the session runs.
fn is_usable(Session { global, device, .. }: &Session, variant: &GemmVariant) -> bool {
    variant.tile.is_portable() == (device.best_arch(global.portable) == Arch::Sm80)
}

/// The row of `side`, which is reported if it failed its check.
fn row_of(case: &Row, flops: f64, side: &Measurement, progress: &Progress) -> Row {
    if !side.report.passed {
        progress.tell(format_args!("{} on {}: check {}", side.name, case.name, side.report));
    }
    Row { variant: Some(side.name.clone()), ..case.clone() }.timed(side.us, flops)
}

/// The row of the selected variant, `sides[0]`, with the other variants in its `others`, fastest first.
fn measured(case: &Row, flops: f64, sides: &[Measurement], progress: &Progress) -> Row {
    let mut others: Vec<_> = sides.iter().map(|side| row_of(case, flops, side, progress)).collect();
    let chosen = others.remove(0);
    others.sort_by(|a, b| a.us.unwrap_or(f64::INFINITY).total_cmp(&b.us.unwrap_or(f64::INFINITY)));
    Row { others, ..chosen }
}
