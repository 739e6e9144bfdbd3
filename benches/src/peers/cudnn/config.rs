//! The engines, and the settings of their knobs, that the heuristics offer for a graph.

use std::fmt::Write;
use std::sync::Arc;

use tilewright::Result;

use super::Cudnn;
use super::descriptor::Descriptor;
use super::graph::{Form, Operations, Wgrad};
use super::sys::{self, BehaviorNote, HeuristicMode, KnobType, RawDescriptor, attribute, failure, kind};

/// Each heuristic mode, with the rank given to its first config. The fallback mode's configs are rarely fast.
const MODES: [(HeuristicMode, usize); 3] = [(sys::HEURISTIC_A, 0), (sys::HEURISTIC_B, 0), (sys::HEURISTIC_FALLBACK, 8)];

/// What all configs of one form share.
pub(super) struct Source {
    pub wgrad: Wgrad,
    pub form: Form,
    pub library: Arc<Cudnn>,
    _heuristics: Vec<Descriptor>,
    _operations: Operations,
}

/// An engine with its knobs set, for one form of one gradient.
pub(crate) struct Config {
    /// Equal for equal configs, as in `eng12_k2=3_k5=1`.
    pub name: String,
    /// The config's best position in any heuristic's list.
    pub rank: usize,
    /// Whether building its plan compiles a kernel, which takes about a second.
    pub compiles: bool,
    pub(super) descriptor: Descriptor,
    pub(super) source: Arc<Source>,
}

impl Config {
    pub fn form(&self) -> Form {
        self.source.form
    }
}

/// A config's name, and whether building its plan compiles a kernel.
fn describe(config: &Descriptor) -> Result<(String, bool)> {
    let engine = config.child(attribute::ENGINECFG_ENGINE, kind::ENGINE)?;
    let mut name = format!("eng{}", engine.value::<i64>(attribute::ENGINE_GLOBAL_INDEX)?);
    for knob in config.children(attribute::ENGINECFG_KNOB_CHOICES, kind::KNOB_CHOICE, sys::KNOB_TYPES)? {
        let KnobType(which) = knob.value(attribute::KNOB_CHOICE_KNOB_TYPE)?;
        let _ = write!(name, "_k{which}={}", knob.value::<i64>(attribute::KNOB_CHOICE_KNOB_VALUE)?);
    }
    let notes = engine.values::<BehaviorNote>(attribute::ENGINE_BEHAVIOR_NOTE, sys::BEHAVIOR_NOTES);
    Ok((name, notes.map_or(true, |notes| notes.contains(&sys::RUNTIME_COMPILATION))))
}

impl Cudnn {
    /// The heuristic's descriptor, and the configs that it offers, best first.
    fn offers(&self, graph: RawDescriptor, mode: HeuristicMode) -> Result<(Descriptor, Vec<Descriptor>)> {
        let heuristic = Descriptor::new(self.api, kind::ENGINEHEUR)?
            .with(attribute::ENGINEHEUR_OPERATION_GRAPH, &[graph])?
            .with(attribute::ENGINEHEUR_MODE, &[mode])?
            .finalize()?;
        let count = heuristic.count(attribute::ENGINEHEUR_RESULTS)?;
        let offers = heuristic.children(attribute::ENGINEHEUR_RESULTS, kind::ENGINECFG, count)?;
        Ok((heuristic, offers))
    }

    /// Every distinct config that some heuristic offers, the best ranked first. There is at least one.
    pub fn configs(self: &Arc<Self>, wgrad: &Wgrad, form: Form) -> Result<Vec<Config>> {
        let _current = self.device.enter()?;
        // Reset the handle's stream, as the last one may have been a capture's that no longer exists.
        let _turn = self.turn_on(self.device.stream().raw())?;
        let mut operations = Operations::new(self.api, wgrad, form)?;
        let graph = operations.graph(self.handle)?;
        let (mut heuristics, mut offers, mut refusal) = (Vec::new(), Vec::new(), None);
        for (mode, first_rank) in MODES {
            match self.offers(graph, mode) {
                Ok((heuristic, configs)) => {
                    heuristics.push(heuristic);
                    offers.extend((first_rank..).zip(configs));
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        if offers.is_empty() {
            return Err(refusal.unwrap_or_else(|| failure("no heuristic offers an engine".to_owned())));
        }
        offers.sort_by_key(|(rank, _)| *rank);
        let library = self.clone();
        let source =
            Arc::new(Source { wgrad: *wgrad, form, library, _heuristics: heuristics, _operations: operations });
        let mut configs: Vec<Config> = Vec::new();
        for (index, (rank, descriptor)) in offers.into_iter().enumerate() {
            // A config that cannot be described may still build a plan.
            let (name, compiles) = describe(&descriptor).unwrap_or_else(|error| (format!("#{index} ({error})"), true));
            if configs.iter().all(|config| config.name != name) {
                configs.push(Config { name, rank, compiles, descriptor, source: source.clone() });
            }
        }
        Ok(configs)
    }
}
