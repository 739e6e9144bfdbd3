use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Tuning;
use super::tuner::time_graphs;
use crate::device::{Device, DeviceDescription, SimulatorOptions, Tensor};
use crate::error::Error;
use crate::ops::gemm::{Family, Gemm, GroupedGemm};
use crate::select::Candidate;
use crate::select::timings::file::{self, Entry};
use crate::select::timings::{Store, key, store};
use crate::{Accumulation, DType, GemmVariant, Order};

const VERSION_1: &str = include_str!("../../tests/fixtures/tuning-v1.json");

/// Stands for a new process: a device that has read the timings file once, and a small GEMM on it.
struct Process {
    a: Tensor,
    b: Tensor,
    d: Tensor,
    family: Family,
}

/// Stock variants that read the operands of a [`Process`] in place.
fn variants(count: usize) -> Vec<GemmVariant> {
    let suits = |variant: &&GemmVariant| {
        (variant.inputs.0, variant.layouts) == (DType::BF16, (Order::RowMajor, Order::ColMajor))
            && !variant.tile.is_portable()
            && variant.tile.rows == 64
            && variant.tile.cols <= 64
    };
    crate::gemm_variants().iter().filter(suits).take(count).cloned().collect()
}

impl Process {
    fn start(path: &Path, variants: Vec<GemmVariant>) -> Self {
        let device = Device::simulator_with(SimulatorOptions::default().sm_count(2));
        Store::open(Some(path.to_owned())).attach_to(&device);
        let matrix = |shape: [usize; 2]| device.empty(DType::BF16, shape).unwrap();
        let family = Family { variants: variants.leak(), ..Family::stock() };
        Self { a: matrix([16, 64]), b: matrix([32, 64]).t(), d: matrix([16, 32]), family }
    }

    fn gemm(&self) -> Gemm<'_> {
        Gemm { family: self.family, ..Gemm::new(&self.a, &self.b) }
    }

    fn planned(&self) -> &'static str {
        self.gemm().plan(&self.d).unwrap().variant().name
    }

    /// Tunes with a fake timer that makes the cost model's choice the slowest.
    fn tune(&self) -> Tuning {
        let times = |all: &[Candidate]| {
            let us = |at: usize| if all[at].variant.name == all[0].variant.name { 99.0 } else { 10.0 + at as f64 };
            (0..all.len()).map(us).collect()
        };
        self.gemm().tune_with(&self.d, |_, candidates| Ok(times(candidates))).unwrap()
    }
}

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tuning.json");
    (folder, path)
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn says(notes: &[String], words: &str) -> bool {
    notes.iter().any(|note| note.contains(words))
}

#[test]
fn the_winner_is_used_at_once_and_by_later_processes() {
    let (_folder, path) = scratch();
    let first = Process::start(&path, variants(2));
    let (modelled, tuning) = (first.planned(), first.tune());
    let winner = tuning.explanation.candidates[0].variant.name;
    assert_ne!(winner, modelled);
    assert_eq!((first.planned(), tuning.file.as_ref(), tuning.rejected.len()), (winner, Some(&path), 0));

    // A later process has one more variant, and reads the file only at its start.
    let later = Process::start(&path, variants(3));
    fs::remove_file(&path).unwrap();
    assert_eq!(later.planned(), winner);
    assert!(later.gemm().explain(&later.d).unwrap().is_tuned);
    assert!(!later.gemm().split(1).explain(&later.d).unwrap().is_tuned, "that is another problem");
}

#[test]
fn stale_entries_and_unknown_fields_are_kept_and_ignored() {
    let (_folder, path) = scratch();
    let first = Process::start(&path, variants(2));
    let modelled = first.planned();
    first.tune();
    let mut document = read(&path);
    let timings = document["timings"].as_array_mut().unwrap();
    for entry in timings.iter_mut() {
        (entry["kernel"], entry["watts"]) = ("changed".into(), 700.into());
    }
    timings.push(json!({ "kind": "conv" }));
    let old = timings.clone();
    document["owner"] = "me".into();
    fs::write(&path, document.to_string()).unwrap();

    let later = Process::start(&path, variants(2));
    assert_eq!(later.planned(), modelled);
    assert!(says(&later.gemm().explain(&later.d).unwrap().notes, "kernels have changed"));
    later.tune();
    assert_ne!(later.planned(), modelled);
    let (document, count) = (read(&path), 2 * old.len() - 1);
    assert_eq!((&document["timings"].as_array().unwrap()[..old.len()], &document["owner"]), (&old[..], &"me".into()));
    later.tune();
    assert_eq!(read(&path)["timings"].as_array().unwrap().len(), count, "tuning again replaces its own entries");
}

#[test]
fn a_candidate_with_a_wrong_result_is_not_timed() {
    let (_folder, path) = scratch();
    let mut both = variants(2);
    let is_twin =
        |it: &&GemmVariant| it.inputs.0 == DType::F16 && (it.tile, it.layouts) == (both[0].tile, both[0].layouts);
    both[0].compiled = crate::gemm_variants().iter().find(is_twin).unwrap().compiled;
    let (wrong, right) = (both[0].name, both[1].name);
    let mut process = Process::start(&path, both);
    let tuning = process.tune();
    assert!(!tuning.rejected.is_empty() && tuning.rejected.iter().all(|(it, _)| it.variant.name == wrong));
    assert_eq!(process.planned(), right);
    assert!(!fs::read_to_string(&path).unwrap().contains(wrong));
    process.family.variants = &process.family.variants[..1];
    assert!(matches!(process.gemm().tune(&process.d), Err(Error::CannotTune { .. })));
}

#[test]
fn a_batch_with_options_is_tuned_apart_from_the_plain_one() {
    let (_folder, path) = scratch();
    let mut process = Process::start(&path, variants(2));
    let batch = |shape: [usize; 3]| process.a.device().empty(DType::BF16, shape).unwrap();
    (process.a, process.d) = (batch([2, 16, 64]), batch([2, 16, 32]));
    let fused = process.gemm().activation(crate::Activation::Relu);
    let tuning = fused.tune_with(&process.d, |_, all| Ok(vec![1.0; all.len()])).unwrap();
    assert!(tuning.explanation.is_tuned && tuning.rejected.is_empty());
    assert!(!process.gemm().explain(&process.d).unwrap().is_tuned);
    assert!(read(&path)["timings"][0]["problem"].as_str().unwrap().ends_with("planes=2,1,2 fused"));
}

#[test]
fn a_grouped_winner_serves_any_sizes_and_only_its_own_pass() {
    let (_folder, path) = scratch();
    let device = Process::start(&path, Vec::new()).a.device().clone();
    let zeros = |shape: &[usize]| device.zeros::<crate::bf16>(shape).unwrap();
    let (x, w, y, dw) = (zeros(&[24, 16]), zeros(&[3, 16, 16]), zeros(&[24, 16]), zeros(&[3, 16, 16]));
    let sizes = device.upload(&[15, 0, 6], [3]).unwrap();
    let passes = [(GroupedGemm::forward(&x, &w, &sizes), &y), (GroupedGemm::wgrad(&x, &x, &sizes), &dw)];
    for ((gemm, output), axis) in passes.into_iter().zip(["groups=M", "groups=K"]) {
        let modelled = gemm.explain(output).unwrap();
        assert!(!modelled.is_tuned);
        // A candidate with a stored time is timed again, whatever the cost model says of it.
        let slowest = modelled.candidates.last().unwrap();
        assert_ne!(slowest.variant.name, modelled.candidates[0].variant.name);
        let times =
            |all: &[Candidate]| all.iter().map(|it| if it.choice == slowest.choice { 1.0 } else { 9.0 }).collect();
        let tuning = gemm.as_gemm(output.as_any(), |gemm| {
            let key = gemm.selection(output.as_any()).key(device.description());
            Store::of(&device, device.description()).unwrap().remember(&key, &[(slowest.choice, 99.0)]);
            gemm.tune_with(output.as_any(), |_, all| Ok(times(all)))
        });
        assert!(tuning.unwrap().rejected.is_empty());
        sizes.write(&[1, 20, 0]).unwrap();
        assert_eq!(gemm.plan(output).unwrap().variant().name, slowest.variant.name);
        assert!(fs::read_to_string(&path).unwrap().contains(axis));
        assert!(output.to_f64().unwrap().iter().all(|&value| value == 0.0), "only stand-ins are written");
    }
}

#[test]
fn a_grouped_candidate_with_a_wrong_result_is_not_timed() {
    let (_folder, path) = scratch();
    let device = Process::start(&path, Vec::new()).a.device().clone();
    let empty = |shape: &[usize]| device.empty(DType::BF16, shape).unwrap();
    let (x, w, y, sizes) =
        (empty(&[2, 9, 16]), empty(&[2, 16, 16]), empty(&[2, 9, 16]), device.upload(&[9, 2], [2]).unwrap());
    let gemm = GroupedGemm::masked(&x, &w, &sizes);
    let right = gemm.plan(&y).unwrap().variant();
    let is_twin = |it: &&GemmVariant| {
        it.inputs.0 == DType::F16 && (it.tile, it.layouts, it.groups) == (right.tile, right.layouts, right.groups)
    };
    let twin = crate::grouped_variants().iter().find(is_twin).unwrap();
    let mut wrong = twin.clone();
    wrong.inputs = right.inputs;
    let family = Family { variants: vec![wrong, right.clone()].leak(), ..Family::stock_grouped() };
    let tune = |gemm: &Gemm<'_>| Gemm { family, ..*gemm }.tune_with(&y, |_, all| Ok(vec![1.0; all.len()]));
    let tuning = gemm.as_gemm(&y, tune).unwrap();
    assert!(matches!(&tuning.rejected[..], [(candidate, _)] if candidate.variant.name == twin.name));
    assert_eq!(tuning.explanation.candidates[0].variant.name, right.name);
}

#[test]
fn graphs_give_each_candidate_a_time() {
    let (_folder, path) = scratch();
    let process = Process::start(&path, variants(1));
    let briefly = |candidates: &[Candidate]| [Candidate { modelled_us: 1e6, ..candidates[0].clone() }];
    let gemm = process.gemm().swap_operands(false);
    let tuning = gemm.tune_with(&process.d, |trial, all| time_graphs(trial.stream, trial, &briefly(all))).unwrap();
    assert!(tuning.explanation.candidates[0].measured_us.is_some_and(|us| us > 0.0));
}

#[test]
fn a_damaged_file_is_set_aside() {
    let (_folder, path) = scratch();
    for (number, damage) in [(1, &VERSION_1[..200]), (2, "[1, 2]")] {
        fs::write(&path, damage).unwrap();
        let process = Process::start(&path, variants(2));
        assert!(says(&process.gemm().explain(&process.d).unwrap().notes, "damaged"));
        assert!(says(&process.tune().explanation.notes, "is kept as"));
        assert_eq!(fs::read_to_string(path.with_added_extension(format!("damaged-{number}"))).unwrap(), damage);
        assert_eq!(read(&path)["version"], 1);
    }
}

#[test]
fn a_file_that_must_not_or_cannot_be_written_is_left_alone() {
    let (folder, newer) = scratch();
    let (locked, future) = (folder.path().join("locked.json"), r#"{"version": 2, "timings": {}}"#);
    fs::write(&newer, future).unwrap();
    fs::write(&locked, VERSION_1).unwrap();
    let mut permissions = fs::metadata(&locked).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&locked, permissions).unwrap();
    let (homeless, no_file) = (newer.join("tuning.json"), folder.path().to_owned());
    for (path, cause) in
        [(&newer, "version 2"), (&locked, "read-only"), (&homeless, "cannot write"), (&no_file, "folder")]
    {
        let process = Process::start(path, variants(2));
        let (modelled, tuning) = (process.planned(), process.tune());
        assert!(tuning.file.is_none() && says(&tuning.explanation.notes, cause), "{:?}", tuning.explanation.notes);
        assert_ne!(process.planned(), modelled, "the process itself still has the timings");
    }
    assert_eq!([newer, locked].map(|path| fs::read_to_string(path).unwrap()), [future, VERSION_1]);
}

#[test]
fn writers_at_once_lose_no_entry() {
    let (_folder, path) = scratch();
    fs::write(&path, VERSION_1).unwrap();
    let model = &file::read(&path).unwrap().0[0];
    std::thread::scope(|scope| {
        for writer in 0..6 {
            let path = &path;
            scope.spawn(move || {
                for split in 1..=5 {
                    file::merge(path, &[Entry { problem: format!("{writer}"), split, ..model.clone() }]).unwrap();
                    assert!(file::read(path).unwrap().0.len() >= 3 + split as usize);
                }
            });
        }
    });
    assert_eq!(file::read(&path).unwrap().0.len(), 3 + 6 * 5);
}

#[test]
fn a_version_1_file_opens_and_its_problems_are_found() {
    let (_folder, path) = scratch();
    let utf_16: Vec<u8> = format!("\u{FEFF}{VERSION_1}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [VERSION_1.into(), format!("\u{FEFF}{VERSION_1}").replace('\n', "\r\n").into(), utf_16] {
        fs::write(&path, bytes).unwrap();
        let store = Store::open(Some(path.clone()));
        let found = |device, dtype, accumulation| {
            let [a, b, d] = [(dtype, 16), (dtype, 4096), (DType::BF16, 16)]
                .map(|(dtype, rows)| Tensor::placeholder(dtype, [rows, 4096]).unwrap());
            let key = Gemm::new(&a, &b.t()).accumulation(accumulation).selection(&d).key(&device);
            store.timings(&key).len()
        };
        assert_eq!(found(DeviceDescription::h100(), DType::BF16, Accumulation::Promoted), 2);
        assert_eq!(found(DeviceDescription::h200(), DType::E4M3, Accumulation::Fast), 1);
        assert_eq!(found(DeviceDescription::h200(), DType::BF16, Accumulation::Promoted), 0);
    }
}

#[test]
fn source_markers_are_no_part_of_a_kernel() {
    assert_eq!(key::digest("\t.loc 1 2 3\nret;\n.file 1 \"a.rs\"\n"), key::digest("ret;\n"));
    assert_ne!(key::digest(".local .b8 x;\nret;\n"), key::digest("ret;\n"));
    assert_eq!(key::digest("a"), "af63dc4c8601ec8c");
}

#[test]
fn the_environment_names_or_disables_the_file() {
    let locate = |named: &str| store::locate(Some(named.into()));
    assert!(locate("").is_some_and(|path| path.is_absolute() && path.ends_with("tilewright/tuning.json")));
    assert_eq!((locate("mine.json"), locate("off")), (Some("mine.json".into()), None));
}

#[test]
fn tuning_leaves_the_callers_outputs_untouched() {
    let (_folder, path) = scratch();
    let process = Process::start(&path, variants(2));
    let device = process.d.device();
    let (amax, saved) = (device.zeros::<f32>([1]).unwrap(), device.zeros::<f32>([16, 32]).unwrap());
    let bias = device.zeros::<crate::bf16>([32]).unwrap();
    let saving = Gemm::new(&process.a, &process.b).family::<tilewright_kernels::mlp::FusedGelu>((&bias, &saved));
    for gemm in [process.gemm().amax(&amax), saving] {
        gemm.tune_with(&process.d, |trial, all| time_graphs(trial.stream, trial, all)).unwrap();
    }
    assert_eq!((amax.to_vec().unwrap(), saved.to_vec().unwrap()), (vec![0.0], vec![0.0; 16 * 32]));
}
