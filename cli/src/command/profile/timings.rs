//! The times of a step in each precision, and their sums.

use anyhow::Result;
use tilewright::recipe::Recipe;
use tilewright::{Device, DeviceDescription};
use tilewright_benches::{LinearTimes, RecipeTimes, Untimed, linear_errors};

use tilewright_models::Step;

#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Measured,
    Modelled,
    Simulated,
}

/// A precision to train in. Only `profile` has the peer's bf16.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    PeerBf16,
    Bf16,
    Recipe(Recipe),
    /// A recipe whose operands are widened to bf16, because no kernel that may run takes its formats.
    Emulated(Recipe),
}

/// Whether a time includes quantising the operands (`Autocast`) or not (`Prequantized`).
#[derive(Clone, Copy)]
pub enum Mode {
    Autocast,
    Prequantized,
}

pub struct Column {
    pub precision: Precision,
    /// The times of each entry of `Step::uses`. In bf16 both modes have the same times.
    pub times: Vec<RecipeTimes>,
    /// The relative RMS error of each pass.
    pub errors: Option<[f64; 3]>,
}

pub struct Timings {
    pub basis: Basis,
    pub device: String,
    /// One column for each precision; the first is the baseline.
    pub columns: Vec<Column>,
    pub untimed: Vec<(Precision, Untimed)>,
    pub notes: Vec<String>,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Measured => "measured",
            Self::Modelled => "modelled",
            Self::Simulated => "simulated",
        }
    }
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::PeerBf16 => "cublaslt-bf16",
            Self::Bf16 => "bf16",
            Self::Recipe(recipe) | Self::Emulated(recipe) => recipe.name(),
        }
    }

    pub fn recipe(self) -> Option<Recipe> {
        if let Self::Recipe(recipe) | Self::Emulated(recipe) = self { Some(recipe) } else { None }
    }

    /// This precision as `card` runs it.
    pub fn on(self, card: &DeviceDescription, is_portable: bool) -> Self {
        let is_emulated =
            |recipe: &Recipe| if is_portable { recipe.is_emulated() } else { recipe.is_emulated_on(card) };
        self.recipe().filter(is_emulated).map_or(self, Self::Emulated)
    }

    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Emulated(_))
    }

    pub fn label(self) -> String {
        format!("{}{}", self.name(), if self.is_emulated() { " (emulated)" } else { "" })
    }
}

impl Column {
    /// The microseconds of fprop, dgrad and wgrad for entry `index` of `Step::uses`.
    pub fn us(&self, index: usize, mode: Mode) -> [f64; 3] {
        match mode {
            Mode::Autocast => self.times[index].autocast_us,
            Mode::Prequantized => self.times[index].prequantized_us,
        }
    }

    /// The total time of all three passes of these entries of `Step::uses`, counting each entry once.
    pub fn layer_ms(&self, uses: &[usize], mode: Mode) -> f64 {
        uses.iter().flat_map(|&index| self.us(index, mode)).sum::<f64>() / 1e3
    }

    /// The time of each pass, summed over the whole step.
    pub fn pass_ms(&self, step: &Step, mode: Mode) -> [f64; 3] {
        let uses = || step.uses.iter().enumerate();
        std::array::from_fn(|pass| uses().map(|(at, it)| self.us(at, mode)[pass] * it.count as f64 / 1e3).sum())
    }

    pub fn step_ms(&self, step: &Step, mode: Mode) -> f64 {
        self.pass_ms(step, mode).iter().sum()
    }

    pub fn quantizing_share(&self, step: &Step) -> f64 {
        (1.0 - self.step_ms(step, Mode::Prequantized) / self.step_ms(step, Mode::Autocast)).max(0.0)
    }

    /// The ratio of dgrad's time to fprop's, without quantisation.
    pub fn dgrad_over_fprop(&self, step: &Step) -> f64 {
        let [fprop, dgrad, _] = self.pass_ms(step, Mode::Prequantized);
        dgrad / fprop
    }

    pub fn worst_error(&self) -> Option<f64> {
        self.errors.map(|errors| errors.into_iter().fold(0.0, f64::max))
    }
}

impl Timings {
    /// `times` has one item for each entry of `step.uses`.
    pub fn new(step: &Step, basis: Basis, device: String, recipes: &[Precision], times: &[LinearTimes]) -> Self {
        let mut timings = Self { basis, device, columns: Vec::new(), untimed: Vec::new(), notes: Vec::new() };
        let named = || step.uses.iter().map(|it| &it.linear.name).zip(times);
        let in_bf16 = |precision, us: fn(&LinearTimes) -> [f64; 3]| {
            let times = times.iter().map(|it| RecipeTimes { autocast_us: us(it), prequantized_us: us(it) });
            Column { precision, times: times.collect(), errors: None }
        };
        let mut refusals = named().filter_map(|(name, it)| Some((name, it.peer_us.as_ref().err()?)));
        if times.iter().any(|it| it.peer_us.is_ok()) {
            timings.columns.push(in_bf16(Precision::PeerBf16, |it| it.peer_us.clone().unwrap_or(it.bf16_us)));
            timings.notes.extend(refusals.map(|(name, why)| format!("the baseline of {name} is our own bf16: {why}")));
        } else if basis == Basis::Measured {
            timings.notes.extend(refusals.next().map(|(_, why)| format!("the baseline is our own bf16: {why}")));
        }
        timings.columns.push(in_bf16(Precision::Bf16, |it| it.bf16_us));
        for (index, &precision) in recipes.iter().enumerate() {
            match times.iter().map(|it| it.recipes[index].clone()).collect() {
                Ok(times) => timings.columns.push(Column { precision, times, errors: None }),
                Err(why) => timings.untimed.push((precision, why)),
            }
        }
        let sampled = named().filter_map(|(name, it)| Some((name, it.sampled_experts?)));
        timings
            .notes
            .extend(sampled.map(|(name, ran)| format!("{name} is timed on {ran} experts, and scaled up to all")));
        if timings.columns.iter().any(|column| column.precision.is_emulated()) {
            let note =
                "an emulated recipe is widened to bf16: its error is the real one, and its time is not Blackwell's";
            timings.notes.push(note.to_owned());
        }
        timings
    }

    pub fn measure_errors(&mut self, device: &Device, portable: bool) -> Result<()> {
        for column in self.columns.iter_mut().filter(|column| column.precision != Precision::PeerBf16) {
            match linear_errors(device, column.precision.recipe(), portable)? {
                Ok(errors) => column.errors = Some(errors),
                Err(Untimed::CannotRun(why) | Untimed::Wrong(why)) => {
                    self.notes.push(format!("the error of {} is not measured: {why}", column.precision.label()));
                }
            }
        }
        Ok(())
    }

    pub fn baseline(&self) -> &Column {
        &self.columns[0]
    }

    pub fn speedup(&self, column: &Column, step: &Step, mode: Mode) -> f64 {
        self.baseline().step_ms(step, mode) / column.step_ms(step, mode)
    }

    pub fn source(&self) -> String {
        match self.basis {
            Basis::Measured => format!("measured on {}", self.device),
            Basis::Modelled => format!("modelled, not measured: the cost model's estimate for {}", self.device),
            Basis::Simulated => "simulated on the CPU: these times say nothing of a GPU's".to_owned(),
        }
    }

    /// Each recipe without times, and why.
    pub fn failures(&self) -> impl Iterator<Item = (Precision, String)> {
        self.untimed.iter().map(|(precision, why)| match why {
            Untimed::CannotRun(why) => (*precision, format!("cannot run: {why}")),
            Untimed::Wrong(why) => (*precision, format!("failed its check: {why}")),
        })
    }
}
