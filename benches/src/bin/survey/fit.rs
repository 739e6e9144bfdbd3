//! Fits the cost model's rates to files of timings. It needs no GPU.
//!
//! The loss is mostly the time that the model's choice loses to the fastest timed candidate. A smaller term, the error of
//! the modelled times, keeps the rates meaningful for candidates that were never timed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tilewright::{FITTED, Rates};

use crate::contest::{Contest, Score};
use crate::timings;

const TIMINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/timings");
const FITTED_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime/src/select/cost/fitted.rs");

/// One GEMM in this many is held out of the fit, to show how well the model generalises.
const HELD_OUT: usize = 5;
/// The softmin's temperature: a candidate modelled this much slower is e times less likely to be chosen.
const SOFTNESS: f64 = 0.012;
/// Penalises large regrets: a choice that loses 10% counts three times as much per percent as one that loses little.
const TAIL_WEIGHT: f64 = 20.0;
/// The weights of a candidate's error relative to its GEMM's other candidates, and of the offset that they all share.
/// The offset is mostly the GPU's clock at the time.
const ERROR_WEIGHT: f64 = 1.0;
const OFFSET_WEIGHT: f64 = 0.3;
/// Errors beyond this count linearly, so that a few odd timings do not steer the fit.
const USUAL_ERROR: f64 = 0.05;
/// The first step size, in the logarithm of each rate. It decays linearly to zero.
const FIRST_STEP: f64 = 0.12;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files from `survey gemm` [default: those in benches/timings]
    files: Vec<PathBuf>,
    /// Steps of gradient descent. With 0, the present rates are scored and nothing is written
    #[arg(long, default_value_t = 150)]
    steps: u32,
    /// Describes this many of each card's worst choices
    #[arg(long, default_value_t = 0)]
    worst: usize,
    /// Where to write the rates, as Rust [default: runtime/src/select/cost/fitted.rs]
    #[arg(long, default_value = FITTED_SOURCE, hide_default_value = true)]
    output: PathBuf,
}

/// A pseudo-Huber loss: quadratic for usual errors, and linear beyond.
fn robust(error: f64) -> f64 {
    error.hypot(USUAL_ERROR) - USUAL_ERROR
}

fn contest_loss(contest: &Contest, rates: &Rates) -> f64 {
    let modelled: Vec<f64> = contest.modelled_us(rates).map(f64::ln).collect();
    let least_modelled = modelled.iter().copied().fold(f64::INFINITY, f64::min);
    let least_measured = contest.least_us().ln();
    let offset = modelled.iter().zip(contest.measured_us()).map(|(modelled, us)| modelled - us.ln()).sum::<f64>()
        / modelled.len() as f64;
    let (mut likelihoods, mut regret, mut error) = (0.0, 0.0, 0.0);
    for (modelled, measured) in modelled.iter().zip(contest.measured_us().map(f64::ln)) {
        let likelihood = ((least_modelled - modelled) / SOFTNESS).exp();
        let lost = measured - least_measured;
        likelihoods += likelihood;
        regret += likelihood * lost * (1.0 + TAIL_WEIGHT * lost);
        error += robust(modelled - measured - offset);
    }
    regret / likelihoods + ERROR_WEIGHT * error / modelled.len() as f64 + OFFSET_WEIGHT * robust(offset)
}

fn loss(contests: &[&Contest], rates: &Rates) -> f64 {
    contests.iter().map(|contest| contest_loss(contest, rates)).sum::<f64>() / contests.len() as f64
}

/// The loss's derivative by the logarithm of each rate.
fn gradient(rates: Rates, loss: impl Fn(&Rates) -> f64 + Sync) -> Vec<f64> {
    const NUDGE: f64 = 1e-5;
    let (here, loss) = (loss(&rates), &loss);
    let derivative = move |field: usize| {
        let mut nudged = rates;
        *nudged.fields()[field].1 *= NUDGE.exp();
        (loss(&nudged) - here) / NUDGE
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..{ rates }.fields().len()).map(|at| scope.spawn(move || derivative(at))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the model does not panic")).collect()
    })
}

/// Adam, on the logarithms of the rates.
fn minimise(mut rates: Rates, steps: u32, loss: impl Fn(&Rates) -> f64 + Sync) -> Rates {
    const DECAYS: [f64; 2] = [0.8, 0.97];
    /// A rate with a smaller derivative hardly matters, and hardly moves.
    const NEGLIGIBLE: f64 = 1e-5;
    let mut moments = vec![[0.0; 2]; rates.fields().len()];
    for step in 1..=steps {
        let (gradient, size) = (gradient(rates, &loss), FIRST_STEP * (1.0 - f64::from(step - 1) / f64::from(steps)));
        for (((_, rate), [mean, square]), derivative) in rates.fields().into_iter().zip(&mut moments).zip(gradient) {
            *mean += (derivative - *mean) * (1.0 - DECAYS[0]);
            *square += (derivative * derivative - *square) * (1.0 - DECAYS[1]);
            let [mean_share, square_share] = DECAYS.map(|decay| 1.0 - decay.powf(step.into()));
            *rate *= (-size * (*mean / mean_share) / ((*square / square_share).sqrt() + NEGLIGIBLE)).exp();
        }
    }
    rates
}

fn as_source(mut rates: Rates) -> String {
    let mut source = "//! Written by `survey fit`, from the timings in `benches/timings`.\n\nuse super::Rates;\n\n\
        /// The rates that selection uses.\npub const FITTED: Rates = Rates {\n"
        .to_owned();
    for (name, rate) in rates.fields() {
        writeln!(source, "    {name}: {rate:.3e},").expect("a string takes any text");
    }
    source + "};\n"
}

fn stored_files() -> Result<Vec<PathBuf>> {
    let mut files = std::fs::read_dir(TIMINGS)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Writes the fitted rates, and prints how well they choose.
pub fn run(arguments: &Arguments) -> Result<()> {
    let files = if arguments.files.is_empty() { stored_files()? } else { arguments.files.clone() };
    let mut cards: BTreeMap<String, [Vec<Contest>; 2]> = BTreeMap::new();
    for file in &files {
        let (card, records) = timings::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let contests =
            Contest::of_all(&card.description(), &records).with_context(|| format!("in {}", file.display()))?;
        // A card's files are scored together.
        let [fitted, held_out] = cards.entry(card.name).or_default();
        for (at, contest) in contests.into_iter().enumerate() {
            if at.is_multiple_of(HELD_OUT) { held_out.push(contest) } else { fitted.push(contest) }
        }
    }
    let fitted: Vec<&Contest> = cards.values().flat_map(|[fitted, _]| fitted).collect();
    ensure!(!fitted.is_empty(), "the files have too few timings of this build's variants");
    let rates = minimise(FITTED, arguments.steps, |rates| loss(&fitted, rates));
    println!("loss: {:.5} before, {:.5} after", loss(&fitted, &FITTED), loss(&fitted, &rates));
    for (card, [fitted, held_out]) in &cards {
        println!("{card}, fitted:   {}", Score::of(fitted.iter(), &rates));
        println!("{card}, held out: {}", Score::of(held_out.iter(), &rates));
        let mut all: Vec<_> = fitted.iter().chain(held_out).collect();
        println!("{card}, all:      {}", Score::of(all.iter().copied(), &rates));
        all.sort_by(|a, b| b.regret(&rates).total_cmp(&a.regret(&rates)));
        all.iter().take(arguments.worst).for_each(|contest| println!("  {}", contest.describe(&rates)));
    }
    if arguments.steps > 0 {
        let output = &arguments.output;
        std::fs::write(output, as_source(rates)).with_context(|| format!("cannot write {}", output.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every fifth GEMM of each stored file.
    fn stored_contests() -> Vec<Contest> {
        let of_file = |file: PathBuf| {
            let (card, records) = timings::read(&file).unwrap();
            Contest::of_all(&card.description(), &records.into_iter().step_by(HELD_OUT).collect::<Vec<_>>()).unwrap()
        };
        stored_files().unwrap().into_iter().flat_map(of_file).collect()
    }

    #[test]
    fn the_fit_finds_its_way_back_from_wrong_rates() {
        let contests = stored_contests();
        let contests: Vec<_> = contests.iter().step_by(4).collect();
        let loss = |rates: &Rates| loss(&contests, rates);
        let wrong = Rates { multiply: 2.0 * FITTED.multiply, arrival: FITTED.arrival / 3.0, ..FITTED };
        assert!(loss(&wrong) > 1.5 * loss(&FITTED));
        assert!(loss(&minimise(wrong, 25, loss)) < 1.1 * loss(&FITTED));
    }

    /// A change to the model that fails this needs a refit.
    #[test]
    fn the_present_rates_choose_well_for_gemms_that_were_held_out() {
        let (contests, most_loss) = (stored_contests(), 0.02);
        let score = Score::of(contests.iter(), &FITTED);
        assert!(contests.len() > 200 && score.mean_regret() < most_loss, "{score}");
    }

    #[test]
    fn the_fitter_writes_the_runtimes_source_as_it_is() {
        assert_eq!(as_source(FITTED), include_str!("../../../../runtime/src/select/cost/fitted.rs"));
    }
}
