use tilewright_dsl::prelude::*;

#[kernel]
fn stale(mut shared: SharedMemory) {
    let (mut buffer, lane) = (shared.buffer::<u32, 64>(), thread::thread_idx_x());
    let first = buffer.fill(|slots| slots.set(lane, lane));
    buffer.fill(|slots| slots.set(lane, first.at(63 - lane)));
}

fn main() {}
