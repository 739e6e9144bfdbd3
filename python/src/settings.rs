//! Types, recipes and other settings, from the names that Python gives them.

use std::str::FromStr;

use pyo3::prelude::*;
use tilewright::recipe::{AmaxRule, Fp8Format, Recipe, Role};
use tilewright::{Accumulation, Activation};

use tilewright_pytorch::bridge::failure::{Failure, Result};

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(known, _)| known).collect();
        Failure::value(format!("`{name}` names no {what}; use {}", names.join(", ")))
    })
}

pub fn accumulation(name: &str) -> Result<Accumulation> {
    choose(
        "accumulation",
        name,
        &[("promoted", Accumulation::Promoted), ("fast", Accumulation::Fast), ("tf32", Accumulation::Tf32)],
    )
}

pub fn activation(name: &str) -> Result<Activation> {
    choose("activation", name, &[("relu", Activation::Relu), ("gelu", Activation::Gelu), ("silu", Activation::Silu)])
}

pub fn role(name: &str) -> Result<Role> {
    choose("role", name, &[("input", Role::Input), ("weight", Role::Weight), ("gradient", Role::Gradient)])
}

fn parse<T: FromStr>(key: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| Failure::value(format!("a recipe's {key} cannot be {value}")))
}

/// Reads a recipe's name and its settings, as in `delayed margin=1 format=e4m3`.
pub fn recipe(text: &str) -> Result<Recipe> {
    let mut words = text.split(' ');
    words.next().unwrap_or_default().parse().map_err(Failure::from).and_then(|first| words.try_fold(first, apply))
}

fn apply(recipe: Recipe, setting: &str) -> Result<Recipe> {
    let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
    let format = || choose("format", value, &[("e4m3", Fp8Format::E4m3), ("hybrid", Fp8Format::Hybrid)]);
    let rules = [("max", AmaxRule::Max), ("most_recent", AmaxRule::MostRecent)];
    Ok(match (recipe, key) {
        (Recipe::Delayed(it), "format") => it.format(format()?).into(),
        (Recipe::Delayed(it), "margin") => it.margin(parse(key, value)?).into(),
        (Recipe::Delayed(it), "history_len") => it.history_len(parse(key, value)?).into(),
        (Recipe::Delayed(it), "amax_rule") => it.amax_rule(choose("amax_compute_algo", value, &rules)?).into(),
        (Recipe::Current(it), "format") => it.format(format()?).into(),
        (Recipe::Current(it), "power_of_two") => it.power_of_two(parse(key, value)?).into(),
        (Recipe::Block(it), "format") => it.format(format()?).into(),
        (Recipe::Block(it), "power_of_two") => it.power_of_two(parse(key, value)?).into(),
        (Recipe::Block(it), "square_weights") => it.squares(parse::<bool>(key, value)?.then_some(Role::Weight)).into(),
        (Recipe::Mxfp8(it), "format") => it.format(format()?).into(),
        (Recipe::Nvfp4(it), "hadamard") => it.hadamard(parse(key, value)?).into(),
        (Recipe::Nvfp4(it), "stochastic_rounding") => it.stochastic_rounding(parse(key, value)?).into(),
        (Recipe::Nvfp4(it), "square_weights") => it.square_weights(parse(key, value)?).into(),
        (Recipe::Nvfp4(it), "seed") => it.seed(parse(key, value)?).into(),
        _ => return Err(Failure::value(format!("the {recipe} recipe has no setting `{setting}`"))),
    })
}

/// Raises if the text names no recipe, or has a setting that is out of range.
#[pyfunction]
pub fn check_recipe(text: &str) -> Result<()> {
    Ok(recipe(text)?.check()?)
}
