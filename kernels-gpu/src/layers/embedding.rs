//! Embedding lookup, and the gradient of the embedding table.

use tilewright_dsl::prelude::*;

/// Marks the first token with an id. A link's other bits are the index of the next token with that id, or 0 if none.
pub const IS_FIRST: u32 = 1 << 31;

/// `y[row] = table[ids[row]]`, plus the row of any `positions` for the token's place in its sequence.
#[kernel(arch: [sm_80])]
pub fn embed(row: Row<8>, ids: PerRow<u32>, table: Table<bf16>, positions: Option<Table<bf16>>, y: MatrixMut<bf16>) {
    let position = positions.map(|positions| positions.row(row.index() % positions.rows().max(1)));
    row.store(y, row.load(table.row(row.load(ids))) + row.load(position));
}

/// `gradient[ids[row]] += dy[row]`. The first token with each id follows the links, so the order of additions is fixed.
///
/// `dy` and `tokens` are one matrix: the first gives each token its own row, and the second any other.
#[kernel(arch: [sm_80])]
pub fn embed_gradient(
    row: Row<8>,
    ids: PerRow<u32>,
    links: View<u32>,
    dy: Matrix<bf16>,
    tokens: Table<bf16>,
    gradient: TableMut<f32>,
) {
    let link = links.at([row.index()]);
    if link & IS_FIRST == 0 {
        return;
    }
    let (mut sums, mut next) = (row.load(dy), link & !IS_FIRST);
    while next != 0 {
        sums += row.load(tokens.row(next));
        next = links.at([next]) & !IS_FIRST;
    }
    let target = gradient.row(row.load(ids));
    let before = row.load(&target);
    row.store(target, sums + before);
}
