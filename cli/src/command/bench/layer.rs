//! The suites of a training step's other parts: a transformer layer, quantisation, and softmax and RMSNorm.

use anyhow::{Result, ensure};
use tilewright::DType;
use tilewright_benches::{LayerCase, QuantizeCase, RowsCase, Torch};
use tilewright_nn::Context;

use super::report::{COPY_PEER, Report, Row};
use super::table::Table;
use super::{Session, until_closed};
use crate::console;

pub fn transformer(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, budget } = session;
    ensure!(!arguments.names_variants(), "the layer suite has no variants to choose from");
    ensure!(arguments.dtype.is_empty(), "the layer suite has recipes in place of types; choose one with `--case`");
    let cases = arguments.choose(LayerCase::suite(), |case| format!("{}-{}", case.name(), case.precision()))?;
    let (mut torch, report) = session.start_torch(session.gpu("")?)?;
    let context = Context::new(device)?.portable(global.portable);
    let mut progress = session.start(report, cases.len(), Table::Layer)?;
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.precision());
        let results = case.time(&context, torch.as_mut(), *budget)?;
        let (ours, peer) = (results.ours, results.torch);
        if ours.is_none() {
            progress.tell(format_args!(
                "{} in {}: check failed: the result differs from the portable bf16 kernels' by {:.3} RMS",
                row.name, row.dtype, results.distance
            ));
        }
        let row = row.timed(ours.map(|step| step.us), case.flops()).beside(Torch::NAME, peer.map(|step| step.us));
        let [peak_bytes, peer_peak_bytes] = [ours, peer].map(|step| Some(step?.peak_bytes));
        progress.add(Row { peak_bytes, peer_peak_bytes, ..row })?;
    }
    progress.finish()
}

pub fn rows(session: &Session) -> Result<Report> {
    let Session { arguments, global, .. } = session;
    ensure!(!arguments.names_variants(), "the rows suite has no variants to choose from");
    ensure!(arguments.dtype.is_empty(), "the rows suite has one type: bf16");
    let cases = arguments.choose(RowsCase::suite(), RowsCase::name)?;
    let (mut torch, report) = session.start_torch(session.gpu("")?)?;
    let bench = session.bench();
    let mut progress = session.start(report, cases.len(), Table::Bandwidth)?;
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), DType::BF16);
        let results = bench.rows(case, global.portable, torch.as_mut())?;
        if results.us.is_none() {
            progress.tell(format_args!("{}: check failed: the result differs from the f64 reference", row.name));
        }
        let row = Row { us: results.us, gb_per_s: results.us.map(|us| case.bytes() as f64 / us / 1e3), ..row };
        progress.add_all(progress.beside_each(row, results.rivals))?;
    }
    progress.finish()
}

pub fn quantize(session: &Session) -> Result<Report> {
    let Session { arguments, global, device, .. } = session;
    ensure!(!arguments.names_variants(), "the quantize suite has no variants to choose from");
    ensure!(arguments.dtype.is_empty(), "the quantize suite reads bf16 alone; choose a recipe with `--case`");
    let cases = arguments.choose(QuantizeCase::suite(), |case| format!("{}-{}", case.name(), case.recipe))?;
    session.gpu("")?;
    console::tell(
        "note: the peer's time is what a copy on the device takes for the bytes that the case reads and writes",
    );
    let bench = session.bench();
    let mut progress = session.start(Report::on(device), cases.len(), Table::Bandwidth)?;
    for case in until_closed(cases) {
        let row = progress.begin(case.name(), case.recipe);
        let results = bench.quantize(case, global.portable)?;
        if results.us.is_none() {
            progress.tell(format_args!("{} in {}: check failed: the result is far from x", row.name, row.dtype));
        }
        let bytes = results.bytes as f64;
        let row = Row { us: results.us, gb_per_s: results.us.map(|us| bytes / us / 1e3), ..row };
        progress.add(row.beside(COPY_PEER, Some(bytes / results.copy_bytes_per_us)))?;
    }
    progress.finish()
}
