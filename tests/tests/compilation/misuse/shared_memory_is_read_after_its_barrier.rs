use tilewright_dsl::prelude::*;

#[kernel]
fn early(mut shared: SharedMemory) {
    let (mut buffer, lane) = (shared.buffer::<u32, 64>(), thread::thread_idx_x());
    buffer.fill(|slots| {
        slots.set(lane, lane);
        slots.at(63 - lane);
    });
}

fn main() {}
