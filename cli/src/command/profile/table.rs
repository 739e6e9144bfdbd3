//! The report as text.

use anyhow::Result;

use super::PASSES;
use super::advice::advise;
use super::subject::Subject;
use super::timings::{Column, Mode, Timings};
use crate::console;

/// Writes a blank line and a table whose first `texts` columns are words, and whose others are figures.
fn print_grid(rows: &[Vec<String>], texts: usize) -> Result<()> {
    console::print("")?;
    console::print_figures(rows, texts)
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

fn brief(count: u128) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M")];
    let unit = units.into_iter().find(|(unit, _)| count as f64 >= *unit);
    unit.map_or(count.to_string(), |(unit, letter)| format!("{:.2}{letter}", count as f64 / unit))
}

/// Formats a number to four significant digits, without an exponent.
pub fn figure(value: f64) -> String {
    let decimals = (3.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub fn print_shapes(subject: &Subject) -> Result<()> {
    let (model, step) = (&subject.model, &subject.step);
    let mut facts = vec![("model", format!("{} ({}), hidden size {}", subject.name, model.family, model.hidden))];
    for (layer, count) in model.layer_kinds() {
        let heads =
            layer.heads.map(|it| format!("; {} heads of {}, {} for keys and values", it.queries, it.size, it.keys));
        facts.push(("layers", format!("{count} x {}{}", layer.label(), heads.unwrap_or_default())));
    }
    let (all, active) = (brief(model.parameters()), brief(model.active_weights()));
    facts.push(("parameters", format!("{all} without norms and biases; a token is multiplied by {active}")));
    if model.cached_values() > 0 {
        facts.push(("KV cache", format!("{} values a token", model.cached_values())));
    }
    facts.push(("step", format!("{}: {} TFLOP in linear layers", subject.workload(), figure(step.flops() / 1e12))));
    facts.extend(model.left_out.iter().map(|part| ("left out", part.clone())));
    facts.extend(subject.assumed().map(|what| ("assumed", what.clone())));
    console::print_table(&facts.into_iter().map(|(label, text)| [label.to_owned(), text]).collect::<Vec<_>>())?;

    let mut rows = vec![words(&["linear", "count", "groups"])];
    rows[0].extend(PASSES.map(|pass| format!("{pass} MxNxK")));
    for it in &step.uses {
        let head = [it.linear.name.clone(), it.count.to_string(), it.linear.groups().to_string()];
        rows.push(head.into_iter().chain(it.shapes().map(|[m, n, k]| format!("{m}x{n}x{k}"))).collect());
    }
    print_grid(&rows, 1)
}

pub fn print_times(subject: &Subject, timings: &Timings) -> Result<()> {
    console::print(format_args!("\nTimes are {}.", timings.source()))?;
    print_products(subject, timings)?;
    print_layers(subject, timings)?;
    print_step(subject, timings)?;

    let advice = advise(&subject.step, timings);
    let failures = timings.failures().map(|(precision, why)| format!("{} {why}", precision.label()));
    let mut rows: Vec<_> = failures.chain(timings.notes.clone()).map(|note| ["note".to_owned(), note]).collect();
    rows.push(["recommended".to_owned(), format!("{} ({} times)", advice.precision.name(), timings.basis.name())]);
    rows.extend(advice.reason.split("; ").map(|clause| [String::new(), clause.to_owned()]));
    console::print("")?;
    console::print_table(&rows)
}

fn heading(first: &[&str], timings: &Timings) -> Vec<String> {
    words(first).into_iter().chain(timings.columns.iter().map(|column| column.precision.label())).collect()
}

/// Formats the time with quantisation, followed in brackets by the pre-quantised time if that differs.
fn both_modes(time: impl Fn(Mode) -> f64) -> String {
    let [with, without] = [Mode::Autocast, Mode::Prequantized].map(time);
    if with == without { figure(with) } else { format!("{} ({})", figure(with), figure(without)) }
}

fn print_products(subject: &Subject, timings: &Timings) -> Result<()> {
    let mut rows = vec![heading(&["us (pre-quantised)", "pass"], timings)];
    for (index, it) in subject.step.uses.iter().enumerate() {
        for (pass, name) in PASSES.into_iter().enumerate() {
            let cells = timings.columns.iter().map(|column| both_modes(|mode| column.us(index, mode)[pass]));
            rows.push(words(&[if pass == 0 { &it.linear.name } else { "" }, name]).into_iter().chain(cells).collect());
        }
    }
    print_grid(&rows, 2)
}

fn print_layers(subject: &Subject, timings: &Timings) -> Result<()> {
    let mut rows = vec![heading(&["ms a layer (pre-quantised)"], timings)];
    for kind in &subject.step.layers {
        let cells = timings.columns.iter().map(|column| both_modes(|mode| column.layer_ms(&kind.uses, mode)));
        rows.push([kind.label.clone()].into_iter().chain(cells).collect());
    }
    print_grid(&rows, 1)
}

fn print_step(subject: &Subject, timings: &Timings) -> Result<()> {
    let step = &subject.step;
    let mut rows = vec![heading(&["a step"], timings)];
    let mut add = |label: &str, cell: &dyn Fn(&Column) -> Option<String>| {
        let cells = timings.columns.iter().map(|column| cell(column).unwrap_or("-".to_owned()));
        rows.push([label.to_owned()].into_iter().chain(cells).collect());
    };
    let percent = |share: f64, digits: usize| format!("{:.digits$}%", 100.0 * share);
    let speedup = |column: &Column, mode| format!("{:.2}x", timings.speedup(column, step, mode));
    add("ms", &|it| Some(figure(it.step_ms(step, Mode::Autocast))));
    add("speed-up", &|it| Some(speedup(it, Mode::Autocast)));
    add("TFLOP/s", &|it| Some(figure(step.flops() / it.step_ms(step, Mode::Autocast) / 1e9)));
    add("ms, pre-quantised", &|it| it.precision.recipe().map(|_| figure(it.step_ms(step, Mode::Prequantized))));
    add("speed-up, pre-quantised", &|it| it.precision.recipe().map(|_| speedup(it, Mode::Prequantized)));
    add("share spent quantising", &|it| it.precision.recipe().map(|_| percent(it.quantizing_share(step), 1)));
    add("dgrad over fprop", &|it| Some(format!("{:.2}x", it.dgrad_over_fprop(step))));
    for (pass, name) in PASSES.into_iter().enumerate() {
        add(&format!("error of {name}"), &|it| it.errors.map(|errors| percent(errors[pass], 2)));
    }
    print_grid(&rows, 1)
}
