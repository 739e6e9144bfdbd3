use tilewright_dsl::prelude::*;

tile! { Tall = { shape: [192, 64] }; }

#[kernel]
unsafe fn reverse(_block: Block<Tall>, values: *mut u32) { // Here.
    let held: [u32; 200] = core::array::from_fn(|index| unsafe { values.add(index).read_volatile() });
    for index in 0..200 {
        unsafe { values.add(index).write_volatile(held[199 - index]) };
    }
}
