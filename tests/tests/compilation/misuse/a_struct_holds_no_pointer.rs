use tilewright_dsl::prelude::*;

#[derive(Clone, Copy, Parameter)]
struct Settings {
    scale: f32,
    name: &'static str,
}

fn main() {}
