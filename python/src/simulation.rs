//! The simulator, for `tilewright.sim`: any PTX, with parameters as bytes.

use std::cell::RefCell;
use std::fmt::Display;

use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tilewright_sim::{
    Card, Config, Finding, FindingKind, Gpu, Launch, Module, OobFill, SourceLocation, Summary, Swizzle, TensorMap,
};

fn refusal(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// A kernel's name, the type and size of each parameter, and the block that it requires.
type Signature = (String, Vec<(String, usize)>, Option<[u32; 3]>);

/// Parsed PTX.
#[pyclass(frozen)]
pub struct PtxModule(Module);

#[pymethods]
impl PtxModule {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        py.detach(|| Module::parse(text)).map(Self).map_err(refusal)
    }

    fn entries(&self) -> Vec<Signature> {
        let signatures = self.0.entries().iter().map(|entry| {
            let params = entry.params().iter().map(|param| (param.type_name.clone(), param.bytes));
            (entry.name().to_owned(), params.collect(), entry.required_block())
        });
        signatures.collect()
    }
}

#[derive(FromPyObject)]
pub struct Settings {
    card: Option<String>,
    seed: u64,
    sm_count: u32,
    step_limit: u64,
    check: bool,
    allow: Vec<String>,
}

/// A card's name as people write it, its compute capability, and the most shared memory of a block.
#[pyfunction]
pub fn describe_card(name: &str) -> PyResult<(String, (u32, u32), u32)> {
    let card: Card = name.parse().map_err(refusal)?;
    Ok((card.to_string(), card.compute_capability(), card.shared_bytes()))
}

#[derive(FromPyObject)]
pub struct Geometry {
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    shared_bytes: u32,
    cooperative: bool,
}

/// A source file and line, if there is one, and the PTX line.
type Line = (Option<String>, Option<u32>, u32);

fn line(location: Option<&SourceLocation>, ptx_line: u32) -> Line {
    (location.map(|at| at.file.clone()), location.map(|at| at.line), ptx_line)
}

#[derive(IntoPyObject)]
struct Counters {
    steps: u64,
    tensor_core_instructions: u64,
    global_read_bytes: u64,
    global_written_bytes: u64,
    shared_read_bytes: u64,
    shared_written_bytes: u64,
    /// Each line's instructions, sectors, ideal sectors, ideal passes and extra passes.
    lines: Vec<(Line, [u64; 5])>,
    inexact: Vec<(Line, String)>,
}

impl From<&Summary> for Counters {
    fn from(summary: &Summary) -> Self {
        let lines = summary.lines.iter().map(|it| {
            let counts = [it.instructions, it.sectors, it.ideal_sectors, it.ideal_passes, it.extra_passes];
            (line(it.location.as_ref(), it.ptx_line), counts)
        });
        let inexact = summary.inexact.iter().map(|it| (line(it.location.as_ref(), it.ptx_line), it.opcode.clone()));
        Self {
            steps: summary.steps,
            tensor_core_instructions: summary.tensor_core_instructions,
            global_read_bytes: summary.global.read_bytes,
            global_written_bytes: summary.global.written_bytes,
            shared_read_bytes: summary.shared.read_bytes,
            shared_written_bytes: summary.shared.written_bytes,
            lines: lines.collect(),
            inexact: inexact.collect(),
        }
    }
}

/// A finding's kind, its message, and the lines of its instructions.
type Fault = (String, String, Vec<Line>);

fn fault(finding: &Finding) -> Fault {
    let own = finding.ptx_line().map(|ptx_line| line(finding.location(), ptx_line));
    let other = finding.other().map(|site| line(site.location.as_ref(), site.ptx_line));
    (finding.kind().to_string(), finding.message().to_owned(), own.into_iter().chain(other).collect())
}

/// A launch has either counters, or faults and their report.
#[derive(Default, IntoPyObject)]
pub struct Outcome {
    printed: String,
    counters: Option<Counters>,
    faults: Vec<Fault>,
    report: String,
}

/// A simulated device with its own memory.
#[pyclass(unsendable)]
pub struct SimulatedGpu(Gpu);

#[pymethods]
impl SimulatedGpu {
    #[new]
    fn new(settings: Settings) -> PyResult<Self> {
        let Settings { card, seed, sm_count, step_limit, check, allow } = settings;
        let config = Config::default().seed(seed).sm_count(sm_count).step_limit(step_limit).checks(check);
        let card = card.map(|name| name.parse()).transpose().map_err(refusal)?;
        let mut gpu = Gpu::new(card.map_or(config, |card| config.card(card)).profile(true));
        for text in allow {
            gpu.allow(text.parse().map_err(refusal)?);
        }
        Ok(Self(gpu))
    }

    fn alloc(&mut self, bytes: u64) -> PyResult<u64> {
        self.0.alloc(bytes).map_err(|error| PyMemoryError::new_err(error.to_string()))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> PyResult<()> {
        self.0.write(address, bytes).map_err(refusal)
    }

    fn read<'py>(&self, py: Python<'py>, address: u64, len: usize) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, len, |bytes| self.0.read(address, bytes).map_err(refusal))
    }

    fn launch(
        &mut self,
        py: Python<'_>,
        module: &PtxModule,
        entry: &str,
        geometry: Geometry,
        params: Vec<Vec<u8>>,
    ) -> PyResult<Outcome> {
        let Geometry { grid, block, cluster, shared_bytes, cooperative } = geometry;
        let launch = Launch::new(grid, block).shared_bytes(shared_bytes).cooperative(cooperative);
        let launch = cluster.map_or(launch, |cluster| launch.cluster(cluster));
        let params: Vec<_> = params.iter().map(Vec::as_slice).collect();
        let (result, signals) = py.detach(|| {
            let signals = RefCell::new(Ok(()));
            let is_interrupted = || {
                let mut signals = signals.borrow_mut();
                if signals.is_ok() {
                    *signals = Python::attach(|py| py.check_signals());
                }
                signals.is_err()
            };
            (self.0.launch_until(&module.0, entry, &launch, &params, &is_interrupted), signals.into_inner())
        });
        signals?;
        match result {
            Ok(summary) => {
                Ok(Outcome { counters: Some((&summary).into()), printed: summary.printed, ..Outcome::default() })
            }
            Err(finding) if finding.kind() == FindingKind::IllegalLaunch => Err(refusal(finding.message())),
            Err(finding) if finding.kind() == FindingKind::Unsupported => {
                Err(PyNotImplementedError::new_err(finding.to_string()))
            }
            Err(finding) => Ok(Outcome {
                printed: finding.printed().to_owned(),
                counters: None,
                faults: finding.all().map(fault).collect(),
                report: finding.to_string(),
            }),
        }
    }
}

#[derive(FromPyObject)]
pub struct MapFields {
    dims: Vec<u64>,
    strides: Vec<u64>,
    #[pyo3(attribute("box"))]
    box_dims: Vec<u32>,
    element_strides: Option<Vec<u32>>,
    corners: Option<Vec<[i32; 2]>>,
    swizzle: u32,
    nan_fill: bool,
}

/// The 128 bytes of a tensor map of the device memory at `address`.
#[pyfunction]
pub fn encode_tensor_map(fields: MapFields, element: &str, address: u64) -> PyResult<Vec<u8>> {
    let MapFields { dims, strides, box_dims, element_strides, corners, swizzle, nan_fill } = fields;
    let element = element.parse().map_err(refusal)?;
    let mut map = match (corners, &box_dims[..]) {
        (None, _) => TensorMap::new(element, address, &dims, &strides, &box_dims),
        (Some(corners), &[channels, pixels]) => {
            TensorMap::im2col(element, address, &dims, &strides, &corners, channels, pixels)
        }
        (Some(_), _) => return Err(refusal("with `corners`, `box` is two numbers: the channels and the pixels")),
    };
    if let Some(steps) = element_strides {
        map = map.element_strides(&steps);
    }
    let fill = if nan_fill { OobFill::Nan } else { OobFill::Zero };
    Ok(map.swizzle(Swizzle::of_bytes(swizzle).map_err(refusal)?).oob_fill(fill).encode().map_err(refusal)?.into())
}
