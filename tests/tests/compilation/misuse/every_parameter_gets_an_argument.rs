use tilewright::{Device, Grid};
use tilewright_dsl::prelude::*;

#[kernel]
fn scale(_factor: f32, _y: DisjointSlice<f32>) {}

fn main() -> tilewright::Result<()> {
    let device = Device::best()?;
    let y = device.zeros::<f32>([8])?;
    device.kernel::<scale>()?.launch(Grid::covering(8), (&y,))
}
