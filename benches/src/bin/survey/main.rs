//! Times the candidates of many products on a GPU, and prints them as CSV. Each product's first line is the selector's.
//!
//! `survey SEED COUNT [REACH]` takes seeded random products. `survey dense 0 [REACH]` takes the suite's.
//! `survey wgrad` does the same for convolutions, in lines of JSON.

mod wgrad;

use std::error::Error;

use tilewright::Device;
use tilewright::bench::{Case, Problem, Sample, Suite, random_cases, survey};

const MOST_CANDIDATES: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let cases: Vec<Case> = match &arguments[..] {
        [mode, flags @ ..] if mode == "wgrad" => return wgrad::run(flags),
        [suite, ..] if suite == "dense" => {
            let is_forward = |case: &Case| *case == Case::new(case.shape, case.precision);
            Suite::Dense.cases().into_iter().filter(|case| is_forward(case) && case.flops() < 2e11).collect()
        }
        [seed, count, ..] => random_cases(seed.parse()?).take(count.parse()?).collect(),
        _ => return Err("usage: survey SEED COUNT [REACH], or survey wgrad [FLAGS]".into()),
    };
    let (device, reach) = (Device::cuda(0)?, arguments.get(2).map_or(Ok(2.0), |reach| reach.parse())?);
    println!("dtype,m,n,k,variant,swapped,split,us");
    for case in cases {
        let ([m, n, k], dtype) = (case.shape, case.precision);
        for Sample { variant, swapped, split, us, .. } in survey(&Problem::new(&device, case)?, reach, MOST_CANDIDATES)?
        {
            println!("{dtype},{m},{n},{k},{},{swapped},{split},{us:.3}", variant.name);
        }
    }
    Ok(())
}
