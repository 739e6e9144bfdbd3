//! Quick timings of many candidates of each GEMM. Results are not checked.

use std::time::{Duration, Instant};

use anyhow::Result;
use tilewright::timing::{median, replay};
use tilewright::{Candidate, DType, Device, Gemm, Stream, Tensor};
use tilewright_benches::{Bench, GroupForm, GroupedCase, GroupedProblem, Operands, Problem, Side, Suite};

use crate::subject::{self, AnyCase, Subject, block_scales};
use crate::timings::{Card, Record, Sample};

/// The target duration of a graph, long enough that the gap between two graphs does not count.
const GRAPH_US: f64 = 300.0;
/// A round takes about this long, within the limits on the number of candidates.
const ROUND_US: f64 = 14_000.0;
const CANDIDATES: [usize; 2] = [8, 36];
/// A candidate is timed only if the cost model puts it within this factor of the best.
const REACH: f64 = 1.7;

#[derive(clap::Args)]
pub struct Arguments {
    /// The seed of the random GEMMs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Times the cases of these suites instead, in a scattered order
    #[arg(long, value_delimiter = ',', value_parser = ["dense", "models", "grouped"])]
    suite: Vec<String>,
    /// Leaves out a suite's cases that have more TFLOP than this
    #[arg(long, default_value_t = f64::INFINITY)]
    most_tflop: f64,
    /// Also times cuBLASLt on the dense GEMMs
    #[arg(long)]
    peer: bool,
    /// The timed replays of each candidate
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Stops after this time
    #[arg(long, default_value_t = 150)]
    seconds: u64,
}

impl Arguments {
    fn subjects(&self) -> Box<dyn Iterator<Item = Subject>> {
        if self.suite.is_empty() {
            return Box::new(subject::random(self.seed));
        }
        let of_suite = |name: &String| -> Vec<Subject> {
            match name.as_str() {
                "dense" => Suite::Dense.cases().iter().filter_map(Subject::of).collect(),
                "models" => Suite::Models.cases().iter().filter_map(Subject::of).collect(),
                _ => {
                    let all = GroupedCase::suite();
                    all.iter().filter(|case| case.form == GroupForm::Equal).map(Subject::of_grouped).collect()
                }
            }
        };
        let wanted = self.suite.iter().flat_map(of_suite).filter(|it| it.flops() <= self.most_tflop * 1e12);
        let mut subjects: Vec<_> = (0u32..).zip(wanted).collect();
        subjects.sort_by_key(|(index, _)| index.wrapping_mul(0x9E37_79B9));
        Box::new(subjects.into_iter().map(|(_, subject)| subject))
    }
}

/// The model's choice, then each variant at its best split, then at its second best, and so on.
fn shortlist(mut ranked: Vec<Candidate>) -> Vec<Candidate> {
    let least_us = ranked[0].modelled_us;
    ranked.retain(|candidate| candidate.modelled_us <= REACH * least_us);
    let handicapped_us = |at: usize| {
        let is_sibling =
            |it: &&Candidate| (it.variant.name, it.swapped) == (ranked[at].variant.name, ranked[at].swapped);
        ranked[at].modelled_us * (1.0 + 0.12 * ranked[..at].iter().filter(is_sibling).count() as f64)
    };
    let mut order: Vec<usize> = (0..ranked.len()).collect();
    order.sort_by(|&a, &b| handicapped_us(a).total_cmp(&handicapped_us(b)));
    let count = ((ROUND_US / least_us) as usize).clamp(CANDIDATES[0], CANDIDATES[1]);
    order.into_iter().take(count).map(|at| ranked[at].clone()).collect()
}

/// The median microseconds of a launch of each side.
fn time(stream: &Stream, sets: &[Operands], sides: &[Side], likely_us: f64, rounds: u16) -> Result<Vec<f32>> {
    let laps = (GRAPH_US / likely_us / sets.len() as f64).ceil() as usize;
    let graphs = sides.iter().map(|side| side.capture(stream, sets, laps)).collect::<Result<Vec<_>, _>>()?;
    let rounded_us = |mut seconds: Vec<f64>| {
        let us = median(&mut seconds[1..]) * 1e6 / (laps * sets.len()) as f64;
        ((us * 100.0).round() / 100.0) as f32
    };
    // The first round uploads the graphs, and is not counted.
    Ok(replay(stream, &graphs, usize::from(rounds) + 1)?.into_iter().map(rounded_us).collect())
}

fn record(subject: Subject, candidates: &[Candidate], times: &[f32]) -> Record {
    let sample = |(it, &us): (&Candidate, _)| Sample(it.variant.name.to_owned(), it.swapped, it.split, us);
    let peer_us = times[candidates.len()..].iter().copied().reduce(f32::min);
    Record { subject, peer_us, samples: candidates.iter().zip(times).map(sample).collect() }
}

fn dense_gemm<'a>(
    problem: &Problem,
    block_scales: Option<&'a [Tensor<f32>; 2]>,
    set: &'a Operands,
    stream: &'a Stream,
) -> Gemm<'a> {
    match block_scales {
        Some([of_a, of_b]) => Gemm::new(&set.a, &set.b).block_scales(of_a, of_b).on(stream),
        None => problem.gemm(set, stream),
    }
}

fn survey(device: &Device, bench: &Bench, subject: Subject, arguments: &Arguments) -> Result<Record> {
    let (stream, any) = (device.stream(), subject.case()?);
    match any {
        AnyCase::Dense(case) | AnyCase::Block(case) => {
            let (problem, make) = (&Problem::new(device, case)?, |shape| device.random(DType::F32, shape, 0));
            let scales = matches!(any, AnyCase::Block(_)).then(|| block_scales(case.shape, make)).transpose()?;
            let (first, scales) = (&problem.sets()[0], scales.as_ref());
            let gemm = dense_gemm(problem, scales, first, &stream);
            let candidates = shortlist(gemm.explain(&first.d)?.candidates);
            let mut sides = Vec::new();
            for it in &candidates {
                let plan = gemm.variant(it.variant.name).swap_operands(it.swapped).split(it.split).plan(&first.d)?;
                sides.push(Side::new("", move |stream, set| {
                    dense_gemm(problem, scales, set, stream).launch(&plan, &set.d)
                }));
            }
            if arguments.peer && scales.is_none() {
                sides.extend(bench.peer().map_err(|missing| anyhow::anyhow!("{missing}"))?.sides(&stream, problem)?);
            }
            Ok(record(
                subject,
                &candidates,
                &time(&stream, problem.sets(), &sides, candidates[0].modelled_us, arguments.rounds)?,
            ))
        }
        AnyCase::Grouped(case) => {
            let problem = &GroupedProblem::new(device, case, false)?;
            let first = &problem.sets()[0];
            let candidates = shortlist(problem.gemm(first, &stream).explain(&first.d)?.candidates);
            let mut sides = Vec::new();
            for it in &candidates {
                let plan = problem.gemm(first, &stream).variant(it.variant.name).split(it.split).plan(&first.d)?;
                sides.push(Side::new("", move |stream, set| problem.gemm(set, stream).launch(&plan, &set.d)));
            }
            Ok(record(
                subject,
                &candidates,
                &time(&stream, problem.sets(), &sides, candidates[0].modelled_us, arguments.rounds)?,
            ))
        }
    }
}

/// Prints a file of timings.
pub fn run(arguments: &Arguments) -> Result<()> {
    let device = Device::cuda(0)?;
    let bench = Bench::new(&device);
    let variants = tilewright::gemm_variants().iter().chain(tilewright::grouped_variants());
    bench.load_variants(variants.filter(|it| {
        !it.tile.is_portable()
            && it.inputs.0 == it.inputs.1
            && matches!(it.inputs.0, tilewright::DType::BF16 | tilewright::DType::E4M3)
    }));
    println!("{}", serde_json::to_string(&Card::of(device.description()))?);
    let end = Instant::now() + Duration::from_secs(arguments.seconds);
    for subject in arguments.subjects().take_while(|_| Instant::now() < end) {
        match survey(&device, &bench, subject.clone(), arguments) {
            Ok(record) => println!("{}", serde_json::to_string(&record)?),
            Err(error) => eprintln!("error: on {subject}: {error}"),
        }
    }
    Ok(())
}
