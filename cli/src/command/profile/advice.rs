//! Which precision to train in.

use super::timings::{Basis, Column, Mode, Precision, Timings};
use tilewright_models::Step;

/// A smaller speed-up of the GEMMs alone is lost in the rest of a step, and is not worth fp8's error.
const MIN_SPEEDUP: f64 = 1.1;
/// A slower recipe is preferred if its time and its error, relative to the fastest recipe's, are at most these.
const CLOSE_TIME: f64 = 1.05;
const CLEARLY_SMALLER_ERROR: f64 = 0.9;

pub struct Advice {
    pub precision: Precision,
    pub reason: String,
    /// The linears that the recipe makes slower.
    pub keep_in_bf16: Vec<String>,
}

pub fn advise(step: &Step, timings: &Timings) -> Advice {
    let bf16 = |reason: String| Advice { precision: Precision::Bf16, reason, keep_in_bf16: Vec::new() };
    if timings.basis == Basis::Simulated {
        return bf16("the simulator's times cannot justify another precision".to_owned());
    }
    let speedup = |column: &Column| timings.speedup(column, step, Mode::Autocast);
    let mut native: Vec<_> = timings.columns.iter().filter(|it| matches!(it.precision, Precision::Recipe(_))).collect();
    native.sort_by(|a, b| speedup(b).total_cmp(&speedup(a)));
    let Some(&fastest) = native.first() else {
        return bf16("no recipe that this card runs natively was timed".to_owned());
    };
    let figures = |column: &Column| {
        let error = column.worst_error().map(|error| format!(", with an error of up to {:.1}%", 100.0 * error));
        format!("{:.2}x bf16{}", speedup(column), error.unwrap_or_default())
    };
    let (name, share) = (fastest.precision.name(), 100.0 * fastest.quantizing_share(step));
    if mixed_with_bf16(step, timings, fastest).1 < MIN_SPEEDUP {
        return bf16(format!(
            "the fastest recipe, {name}, runs at only {:.2}x bf16, and spends {share:.0}% of its time quantising",
            speedup(fastest)
        ));
    }

    let is_more_accurate = |column: &Column| {
        column.worst_error().zip(fastest.worst_error()).is_some_and(|(its, of)| its <= CLEARLY_SMALLER_ERROR * of)
    };
    let careful = native.iter().copied().find(|column| is_more_accurate(column) && speedup(column) >= MIN_SPEEDUP);
    let (chosen, mut reason) = match careful {
        Some(careful) if speedup(careful) * CLOSE_TIME >= speedup(fastest) => {
            (careful, format!("it runs at {}; {name} is barely faster, at {}", figures(careful), figures(fastest)))
        }
        _ => {
            let other = careful.map(|it| format!("; {} is more accurate, at {}", it.precision.name(), figures(it)));
            let other = other.unwrap_or_default();
            (fastest, format!("it is the fastest recipe with quantisation, at {}{other}", figures(fastest)))
        }
    };

    let (keep_in_bf16, mixed) = mixed_with_bf16(step, timings, chosen);
    if !keep_in_bf16.is_empty() {
        reason += &format!("; leaving {} in bf16 gives {mixed:.2}x", keep_in_bf16.join(", "));
    }
    Advice { precision: chosen.precision, reason, keep_in_bf16 }
}

/// The linears that are faster in bf16, and the step's speed-up if they stay in bf16.
fn mixed_with_bf16(step: &Step, timings: &Timings, column: &Column) -> (Vec<String>, f64) {
    let (mut slowed, mut mixed_ms) = (Vec::new(), 0.0);
    for (index, it) in step.uses.iter().enumerate() {
        let [plain, quantized] = [timings.baseline(), column].map(|column| column.layer_ms(&[index], Mode::Autocast));
        slowed.extend((plain < quantized).then(|| it.linear.name.clone()));
        mixed_ms += plain.min(quantized) * it.count as f64;
    }
    (slowed, timings.baseline().step_ms(step, Mode::Autocast) / mixed_ms)
}

#[cfg(test)]
mod tests {
    use tilewright_benches::RecipeTimes;

    use super::*;
    use tilewright_models::{Layer, Model, Tokens};

    /// Each column is a precision, the microseconds of one pass of `big` and of `small`, and the precision's error.
    fn advice(columns: &[(&str, [f64; 2], f64)]) -> Advice {
        let layer =
            Layer::default().linear("big", 64, 64, Default::default()).linear("small", 8, 8, Default::default());
        let step =
            Step::new(&Model { layers: vec![layer], ..Model::default() }, Tokens { all: 8, encoder: 8 }).unwrap();
        let column = |&(name, us, error): &(&str, [f64; 2], f64)| Column {
            precision: name
                .parse()
                .map_or(Precision::Bf16, Precision::Recipe)
                .on(&tilewright::DeviceDescription::h100(), false),
            times: us.map(|us| RecipeTimes { autocast_us: [us; 3], prequantized_us: [0.75 * us; 3] }).into(),
            errors: Some([error; 3]),
        };
        let columns = [("bf16", [100.0, 2.0], 0.002)].iter().chain(columns).map(column).collect();
        advise(
            &step,
            &Timings { basis: Basis::Measured, device: String::new(), columns, untimed: vec![], notes: vec![] },
        )
    }

    #[test]
    fn the_fastest_recipe_wins_unless_a_more_accurate_one_is_close() {
        let far = advice(&[("delayed", [60.0, 1.0], 0.06), ("block", [70.0, 1.0], 0.04)]);
        assert_eq!(far.precision.name(), "delayed");
        assert!(far.reason.contains("block is more accurate, at 1.44x bf16"), "{}", far.reason);
        let close = advice(&[("delayed", [60.0, 1.0], 0.06), ("block", [62.0, 1.0], 0.04)]);
        assert_eq!(close.precision.name(), "block");
    }

    #[test]
    fn a_small_gain_or_an_emulated_one_is_not_recommended() {
        let advice = advice(&[("current", [95.0, 2.0], 0.06), ("nvfp4", [10.0, 1.0], 0.15)]);
        assert_eq!(advice.precision.name(), "bf16");
        assert!(advice.reason.contains("current, runs at only 1.05x bf16, and spends 25%"), "{}", advice.reason);
    }

    #[test]
    fn a_linear_that_the_recipe_slows_stays_in_bf16() {
        let advice = advice(&[("delayed", [49.0, 60.0], 0.06)]);
        assert_eq!(advice.keep_in_bf16, ["small"]);
        assert!(advice.reason.ends_with("leaving small in bf16 gives 2.00x"), "{}", advice.reason);
    }
}
