use tilewright_dsl::prelude::*;

tile! { Small = { shape: [64, 64], arch: sm_80, schedule: Unified }; }

fn main() {}
