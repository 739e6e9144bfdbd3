//! The report as CSV: a row for each GEMM, or for each GEMM and precision. No cell needs quoting.

use super::PASSES;
use super::timings::{Mode, Timings};
use tilewright_models::Step;

pub fn text(step: &Step, timings: Option<&Timings>) -> String {
    let of_times = timings.map_or("", |_| ",precision,emulated,basis,us,prequantized_us,step_ms,speedup,error");
    let mut text = format!("name,pass,m,n,k,groups,count{of_times}\n");
    for (index, it) in step.uses.iter().enumerate() {
        for (pass, [m, n, k]) in it.shapes().into_iter().enumerate() {
            let shape = format!("{},{},{m},{n},{k},{},{}", it.linear.name, PASSES[pass], it.linear.groups(), it.count);
            let Some(timings) = timings else {
                text += &format!("{shape}\n");
                continue;
            };
            for column in &timings.columns {
                let [us, prequantized_us] = [Mode::Autocast, Mode::Prequantized].map(|it| column.us(index, it)[pass]);
                text += &format!(
                    "{shape},{},{},{},{us:.3},{prequantized_us:.3},{:.6},{:.3},{}\n",
                    column.precision.name(),
                    column.precision.is_emulated(),
                    timings.basis.name(),
                    us * it.count as f64 / 1e3,
                    timings.baseline().us(index, Mode::Autocast)[pass] / us,
                    column.errors.map_or(String::new(), |errors| format!("{:.5}", errors[pass])),
                );
            }
        }
    }
    text
}
