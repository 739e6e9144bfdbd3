//! A folder of input files, and the command run in it.

use std::fs;
use std::io::{Cursor, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use safetensors::tensor::{Dtype, TensorView};
use serde_json::Value;
use tempfile::TempDir;
use tilewright::DeviceDescription;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub struct Sandbox(TempDir);

pub fn f32_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A `.npy` file of this major version around a header's text.
pub fn npy_with(version: u8, text: &str, data: &[u8]) -> Vec<u8> {
    let length = (text.len() as u32 + 1).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], text.as_bytes(), b"\n", data]
        .concat()
}

pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with(1, &format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"), data)
}

/// A shape as Python spells it.
pub fn tuple(shape: &[usize]) -> String {
    format!("({})", shape.iter().map(|size| format!("{size},")).collect::<String>())
}

/// Every index of an array of this shape, in row-major order.
pub fn indices<const AXES: usize>(shape: [usize; AXES]) -> impl Iterator<Item = [usize; AXES]> {
    let digit = move |flat: usize, axis: usize| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis];
    (0..shape.iter().product()).map(move |flat| std::array::from_fn(|axis| digit(flat, axis)))
}

/// A row-major array, as [`Sandbox::array`] gives one.
pub fn array<const AXES: usize>(shape: [usize; AXES], value: impl Fn([usize; AXES]) -> f32) -> (Vec<u64>, Vec<f32>) {
    (shape.map(|size| size as u64).into(), indices(shape).map(value).collect())
}

pub fn safetensors<S: Copy + Into<Vec<usize>>>(tensors: &[(&str, Dtype, S, &[u8])]) -> Vec<u8> {
    let views =
        tensors.iter().map(|&(name, dtype, shape, data)| (name, TensorView::new(dtype, shape.into(), data).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

pub fn zip(method: CompressionMethod, entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Descriptions of real cards, renamed so that no stored timing matches them.
pub fn described_cards() -> [(&'static str, DeviceDescription); 4] {
    let mut cards = [
        ("h100", DeviceDescription::h100()),
        ("h200", DeviceDescription::h200()),
        ("a100", DeviceDescription::a100()),
        ("rtx3090", DeviceDescription::rtx3090()),
    ];
    cards.iter_mut().for_each(|(name, device)| device.name = format!("a described {name}"));
    cards
}

impl Sandbox {
    /// A sandbox that holds `eye.npy`, the 3 by 3 identity.
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.write("eye.npy", &npy("|u1", "(3, 3)", &[1, 0, 0, 0, 1, 0, 0, 0, 1]));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Saves the `f32` array that has `value` at each index.
    pub fn save<const AXES: usize>(&self, name: &str, shape: [usize; AXES], value: impl Fn([usize; AXES]) -> f32) {
        self.write(name, &npy("<f4", &tuple(&shape), &f32_bytes(&array(shape, value).1)));
    }

    pub fn file_count(&self) -> usize {
        fs::read_dir(self.0.path()).unwrap().count()
    }

    pub fn command(&self, arguments: &str) -> Command {
        // A bundle's tests run on another machine than built them.
        let program = std::env::var_os("CARGO_BIN_EXE_tilewright");
        let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_tilewright").into()));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env_remove("TILEWRIGHT_SIM_UNLIMITED");
        command.env("TILEWRIGHT_TUNING", self.path("tuning.json"));
        command
    }

    /// Standard output and standard error, after checking the exit status.
    pub fn run(&self, arguments: &str, expected_status: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected_status), "tilewright {arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"), 0).0).unwrap()
    }

    /// The command ends with status 2, and says `expected`.
    #[track_caller]
    pub fn assert_fails(&self, arguments: &str, expected: &str) {
        let (_, message) = self.run(arguments, 2);
        assert!(message.contains(expected), "{arguments}: {message}");
    }

    /// The command gives one message and status 2, and leaves its output, `old.npy`, alone.
    #[track_caller]
    pub fn assert_refused(&self, arguments: &str, expected: &str) {
        self.write("old.npy", b"precious");
        let files = self.file_count();
        let (stdout, stderr) = self.run(&format!("{arguments} -o old.npy"), 2);
        let messages: Vec<_> = stderr.lines().filter(|line| !line.starts_with("tilewright: ")).collect();
        assert!(matches!(messages[..], [only] if only.starts_with("error: ") && only.contains(expected)), "{stderr}");
        assert_eq!((&stdout[..], &self.read("old.npy")[..], self.file_count()), ("", &b"precious"[..], files));
    }

    /// The shape and values in a `.npy` file, as another library reads them.
    pub fn array(&self, name: &str) -> (Vec<u64>, Vec<f32>) {
        let file = npyz::NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    pub fn product(&self, arguments: &str) -> (Vec<u64>, Vec<f32>) {
        self.run(&format!("gemm {arguments} --check -o d.npy"), 0);
        self.array("d.npy")
    }
}
