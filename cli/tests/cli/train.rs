//! `tilewright train`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::sandbox::Sandbox;

/// A step takes little time even on the simulator.
const TINY: &str = "train --batch 2 --sequence 3 --vocabulary 4 --hidden-size 64 --ffn-hidden-size 8 --layers 1";

#[test]
fn both_runs_learn_the_task_and_end_alike() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("train --out results");
    let number = |run: usize, key: &str| report["runs"][run][key].as_f64().unwrap();
    for (run, recipe) in ["bf16", "delayed"].into_iter().enumerate() {
        assert_eq!(report["runs"][run]["recipe"], recipe);
        assert!(number(run, "generated_accuracy") >= 0.99, "{report:#}");
        assert!(number(run, "first_loss") > 1.0 && number(run, "step_ms") > 0.0 && number(run, "peak_bytes") > 0.0);
    }
    assert!((number(0, "last_loss") - number(1, "last_loss")).abs() <= 0.02, "{report:#}");
    assert_ne!(report["runs"][0]["losses"], report["runs"][1]["losses"]);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&sandbox.read("results/train.json")).unwrap(), report);
    assert!(sandbox.text("results/train.svg").contains("peak memory"));
}

#[test]
fn the_text_has_the_path_the_scales_a_sample_and_the_table() {
    let (stdout, stderr) = Sandbox::new().run(&format!("{TINY} --steps 2 --recipe delayed,nvfp4 --portable"), 0);
    assert!(stderr.contains("sm_80 kernels, which widen fp8") && stderr.contains("step    2/2"), "{stderr}");
    for part in
        ["layers.0.layernorm_mlp.fc2_gradient", "amax history", "right continuation", "nvfp4 (emulated)", "peak MB"]
    {
        assert!(stdout.contains(part), "{stdout}");
    }
}

#[test]
fn a_killed_run_resumes_to_the_bits_of_an_unbroken_one() {
    let (sandbox, arguments) = (Sandbox::new(), format!("{TINY} --recipe delayed --checkpoint-every 1 --checkpoint"));
    let mut command = sandbox.command(&format!("{arguments} broken --steps 100000"));
    let mut child = command.env("TILEWRIGHT_SIM_UNLIMITED", "1").stderr(Stdio::null()).spawn().unwrap();
    while !sandbox.path("broken/delayed.safetensors").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended with no checkpoint");
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().and(child.wait()).unwrap();
    let checkpoint = tilewright_nn::Checkpoint::open(sandbox.path("broken/delayed.safetensors")).unwrap();
    let done = checkpoint.note("losses").unwrap().split(',').count();

    let (_, stderr) = sandbox.run(&format!("{arguments} broken --steps {}", done + 3), 0);
    assert!(stderr.contains(&format!("resumed after step {done}")), "{stderr}");
    let unbroken = sandbox.json(&format!("{arguments} whole --steps {}", done + 3));
    assert!(sandbox.read("broken/delayed.safetensors") == sandbox.read("whole/delayed.safetensors"));

    let finished = sandbox.json(&format!("{arguments} broken --steps {}", done + 3));
    assert!(
        ["losses", "scales", "generated_accuracy"]
            .iter()
            .all(|key| finished["runs"][0][key] == unbroken["runs"][0][key])
    );
    assert!(finished["runs"][0]["step_ms"].is_null());
}

#[test]
fn a_second_command_on_the_same_checkpoints_is_refused_until_the_first_is_killed() {
    let (sandbox, arguments) = (Sandbox::new(), format!("{TINY} --recipe bf16 --checkpoint saved"));
    let mut command = sandbox.command(&format!("{arguments} --steps 1000000 --checkpoint-every 1000000"));
    let mut first = command.env("TILEWRIGHT_SIM_UNLIMITED", "1").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(first.stderr.take().unwrap()).lines();
    let has_started = lines.any(|line| line.unwrap().contains(" loss "));
    let second = sandbox.command(&format!("{arguments} --steps 1")).output().unwrap();
    first.kill().and(first.wait()).unwrap();

    let stderr = String::from_utf8(second.stderr).unwrap();
    assert!(has_started && second.status.code() == Some(2), "{stderr}");
    assert!(stderr.contains("another `tilewright train` is using the checkpoints in saved"), "{stderr}");
    assert!(!sandbox.path("saved/bf16.safetensors").exists());
    sandbox.run(&format!("{arguments} --steps 1"), 0);
}

#[test]
fn a_checkpoint_that_is_damaged_or_another_runs_is_refused_and_kept() {
    let (sandbox, name) = (Sandbox::new(), "saved/bf16.safetensors");
    let arguments = format!("{TINY} --recipe bf16 --checkpoint saved");
    sandbox.run(&format!("{arguments} --steps 2"), 0);
    let whole = sandbox.read(name);
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 4;
    for (bytes, more, expected) in [
        (&flipped[..], "", "does not match its checksum"),
        (&whole[..whole.len() - 1], "", "it is damaged: it is cut short"),
        (&[][..], "", "it is damaged"),
        (&whole, "--seed 5", "it has --seed 0, and this run 5"),
        (&whole, "--steps 1", "it has 2 steps, and this run 1"),
    ] {
        sandbox.write(name, bytes);
        let (_, stderr) = sandbox.run(&format!("{arguments} {more}"), 2);
        assert!(stderr.contains(name) && stderr.contains(expected) && sandbox.read(name) == bytes, "{stderr}");
    }
}

#[test]
fn bad_settings_are_refused_before_any_step() {
    for (arguments, expected) in [
        ("--hidden-size 100", "must be a multiple of 64"),
        ("--steps 0", "0 is not in 1..=1000000"),
        ("--learning-rate nan", "the learning rate is NaN"),
        ("--batch 1000000 --sequence 1000000", "may have 4194304"),
        ("--hidden-size 65536 --layers 1024", "make the model smaller"),
        ("--device sim --hidden-size 2048 --batch 512", "use a GPU or a smaller problem"),
        ("--recipe fp3", "use bf16, delayed"),
        ("--recipe bf16,bf16", "names bf16 twice"),
        ("--chart loss.png", "ends in .svg"),
        ("--checkpoint eye.npy", "cannot make the folder eye.npy"),
    ] {
        let (_, stderr) = Sandbox::new().run(&format!("train {arguments}"), 2);
        assert!(stderr.contains(expected) && !stderr.contains(" loss "), "{stderr}");
    }
}
