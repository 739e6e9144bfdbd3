use tilewright_dsl::chain::Band;

fn normalized(band: Band<64>) -> Band<64> {
    band.map_rows(band.fold_parts(|a, b| a + b), |value, sum: f32| value / sum)
}

fn main() {}
