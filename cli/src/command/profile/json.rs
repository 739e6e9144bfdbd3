//! The report as one JSON object.

use serde_json::{Value, json};

use super::PASSES;
use super::advice::advise;
use super::subject::Subject;
use super::timings::{Column, Mode, Precision, Timings};
use tilewright_models::Step;

pub fn report(subject: &Subject, timings: Option<&Timings>) -> Value {
    let (model, step) = (&subject.model, &subject.step);
    let layers = step.layers.iter().map(|kind| json!({ "blocks": kind.label, "count": kind.count }));
    let mut report = json!({
        "model": {
            "name": subject.name,
            "type": model.family,
            "hidden": model.hidden,
            "layers": layers.collect::<Value>(),
            "parameters": model.parameters(),
            "active_weights": model.active_weights(),
            "kv_values_per_token": model.cached_values(),
        },
        "tokens": subject.tokens,
        "encoder_tokens": subject.encoder_tokens,
        "tp": subject.ranks,
        "flops": step.flops(),
        "left_out": model.left_out,
        "assumed": subject.assumed().collect::<Vec<_>>(),
        "gemms": gemms(step, timings),
    });
    if let Some(timings) = timings {
        let advice = advise(step, timings);
        let failure = |(precision, why): (Precision, String)| json!({ "name": precision.name(), "emulated": precision.is_emulated(), "reason": why });
        report["basis"] = json!(timings.basis.name());
        report["device"] = json!(timings.device);
        report["baseline"] = json!(timings.baseline().precision.name());
        report["precisions"] = timings.columns.iter().map(|column| summary(step, timings, column)).collect();
        report["untimed"] = timings.failures().map(failure).collect();
        report["notes"] = json!(timings.notes);
        report["recommendation"] =
            json!({ "recipe": advice.precision.name(), "reason": advice.reason, "keep_in_bf16": advice.keep_in_bf16 });
    }
    report
}

fn gemms(step: &Step, timings: Option<&Timings>) -> Vec<Value> {
    let mut gemms = Vec::new();
    for (index, it) in step.uses.iter().enumerate() {
        for (pass, [m, n, k]) in it.shapes().into_iter().enumerate() {
            let mut gemm = json!({
                "name": it.linear.name, "pass": PASSES[pass], "m": m, "n": n, "k": k, "groups": it.linear.groups(),
                "count": it.count,
            });
            for column in timings.iter().flat_map(|timings| &timings.columns) {
                gemm["times"][column.precision.name()] = json!({
                    "us": column.us(index, Mode::Autocast)[pass],
                    "prequantized_us": column.us(index, Mode::Prequantized)[pass],
                    "emulated": column.precision.is_emulated(),
                });
            }
            gemms.push(gemm);
        }
    }
    gemms
}

fn summary(step: &Step, timings: &Timings, column: &Column) -> Value {
    let by_pass = |values: [f64; 3]| PASSES.into_iter().zip(values).collect::<Value>();
    let in_mode = |mode| {
        json!({
            "step_ms": column.step_ms(step, mode),
            "pass_ms": by_pass(column.pass_ms(step, mode)),
            "layer_ms": step.layers.iter().map(|kind| column.layer_ms(&kind.uses, mode)).collect::<Value>(),
            "speedup": timings.speedup(column, step, mode),
        })
    };
    json!({
        "name": column.precision.name(),
        "emulated": column.precision.is_emulated(),
        "autocast": in_mode(Mode::Autocast),
        "prequantized": in_mode(Mode::Prequantized),
        "quantizing_share": column.quantizing_share(step),
        "dgrad_over_fprop": column.dgrad_over_fprop(step),
        "error": column.errors.map(by_pass),
    })
}
