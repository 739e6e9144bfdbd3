//! PyTorch, in a Python process that takes its turn on the same card.
//!
//! Each request and each answer is a line of JSON. `benches/torch_peer.py` is the other end.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tilewright::{Error, Result};

/// The running PyTorch peer process.
pub struct Torch {
    child: Child,
    answers: BufReader<ChildStdout>,
    version: String,
    /// The workloads that are prepared, and take turns.
    workloads: usize,
}

fn failure(reason: impl ToString) -> Error {
    Error::library("PyTorch", reason.to_string())
}

impl Torch {
    /// Its name in reports.
    pub const NAME: &str = "torch";

    /// The name in reports of DeepGEMM, which the same process runs if it can import it.
    pub const DEEPGEMM: &str = "deepgemm";

    /// Runs `script` with `python3`, on the GPU of this number.
    pub fn start(script: &Path, ordinal: usize) -> Result<Self> {
        let mut command = Command::new("python3");
        command.arg(script).arg(ordinal.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| failure(format!("cannot run python3: {cause}")))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut torch = Self { child, answers, version: String::new(), workloads: 0 };
        torch.version = torch.answer()?["version"].as_str().unwrap_or("unknown").to_owned();
        Ok(torch)
    }

    /// PyTorch's version, such as `2.11.0+cu130`.
    pub fn version(&self) -> &str {
        &self.version
    }

    fn answer(&mut self) -> Result<Value> {
        let mut line = String::new();
        if self.answers.read_line(&mut line).map_err(failure)? == 0 {
            return Err(failure("the script has ended; its own message is above"));
        }
        let answer: Value =
            serde_json::from_str(&line).map_err(|_| failure(format!("the script said `{}`", line.trim())))?;
        answer["error"].as_str().map_or(Ok(()), |error| Err(failure(error)))?;
        Ok(answer)
    }

    /// Frees the earlier workloads and prepares one. It gives the answer's number under `key`.
    pub fn prepare(&mut self, request: Value, key: &str) -> Result<f64> {
        self.workloads = 0;
        self.prepare_another(request, key)
    }

    /// As [`prepare`](Self::prepare), but it keeps the earlier workloads.
    pub fn prepare_another(&mut self, mut request: Value, key: &str) -> Result<f64> {
        request["keep"] = self.workloads.into();
        self.ask(request, key).inspect(|_| self.workloads += 1)
    }

    /// The number of workloads that are prepared.
    pub fn workloads(&self) -> usize {
        self.workloads
    }

    fn ask(&mut self, request: Value, key: &str) -> Result<f64> {
        writeln!(self.child.stdin.as_mut().expect("it is piped"), "{request}").map_err(failure)?;
        let answer = self.answer()?;
        answer[key].as_f64().ok_or_else(|| failure(format!("its answer `{answer}` has no `{key}`")))
    }

    /// The seconds of one run of a prepared workload. With `warms`, an untimed run goes first.
    pub fn turn(&mut self, workload: usize, warms: bool) -> Result<f64> {
        self.ask(json!({ "do": "turn", "workload": workload, "warms": warms }), "seconds")
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // It may have ended already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
