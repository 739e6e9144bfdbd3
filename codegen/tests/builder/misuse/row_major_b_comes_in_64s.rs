use tilewright_dsl::prelude::*;

tile! { Narrow = { shape: [64, 48], arch: sm_80 }; }

#[kernel]
fn load(mut block: Block<Narrow>, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, RowMajor>, d: Output) {
    let ((mut fill, _), (tiles, _)) = (block.pipeline(), block.schedule(d));
    block.specialize(
        |producer| {
            for tile in tiles {
                fill.next(producer).load(a.tile(&tile, 0), b.tile(&tile, 0)); // Here.
            }
        },
        |_| {},
    );
}
