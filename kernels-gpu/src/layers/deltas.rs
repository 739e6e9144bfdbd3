//! The per-query statistics of attention's backward pass: the log-sum-exp, and delta = rowsum(y * dy).

use tilewright_dsl::prelude::*;

pub const GROUP_ROWS: u32 = 64;

/// `y` and `dy` are \[batch, queries, heads, head size\], and `log_sums` is \[batch, heads, queries\].
///
/// `statistics` is \[batch, heads, groups, 2, 64\]: the log-sum-exps of a group's 64 queries, then their deltas. What
/// lies beyond the last query is not written.
#[kernel(arch: [sm_80])]
pub fn attention_statistics(
    row: Row<16>,
    y: Matrix<bf16>,
    dy: Matrix<bf16>,
    log_sums: View<f32, 3>,
    statistics: Scatter<f32, 5>,
) {
    let [batch, query, head] = row.coordinates();
    let (y, dy, log_sum) = (row.load(y), row.load(dy), log_sums.load([batch, head, query]));
    let (group, within) = (query / GROUP_ROWS, query % GROUP_ROWS);
    row.scatter(statistics, (batch, head, group, 1, within), (y * dy).sum());
    row.scatter(statistics, (batch, head, group, 0, within), log_sum);
}
