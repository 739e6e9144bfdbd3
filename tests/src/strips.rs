//! Strip epilogues that use what the cookbook's do not.

use tilewright_dsl::prelude::*;

gemm! {
    /// Loads every kind of input, and reduces along both axes.
    pub Reductions {
        inputs: [(f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 96] }, { shape: [64, 96], arch: sm_80 }, { shape: [128, 96], arch: sm_100a }],
        strip_epilogue: |strip: Strip<48>,
                         sums,
                         of_columns: PerColumnMut<f32>,
                         chosen: PerRowMut<f32>,
                         residual: Matrix<bf16>,
                         bias: Option<PerColumn<f16>>,
                         targets: PerRow<i64>,
                         factor: f32| {
            let values = sums * factor + strip.load(residual) + strip.load(bias);
            strip.store(of_columns, values.each_column().max());
            let is_target = strip.columns().cast::<i64>().eq(strip.load(targets));
            strip.store(chosen, is_target.select(values, 0.0).each_row().sum());
        },
        reference: |sums, of_columns, chosen, residual, bias, targets, factor| {
            let value = |row, col| sums[[row, col]] * factor + residual[[row, col]] + bias.map_or(0.0, |it| it[col]);
            let rows = sums.shape()[sums.shape().len() - 2];
            of_columns.set_each(|line, col| {
                let (first, top) = (line / rows.div_ceil(16) * rows, line % rows.div_ceil(16) * 16);
                (top..rows.min(top + 16)).map(|row| value(first + row, col)).fold(f64::MIN, f64::max)
            });
            chosen.set_each(|row, strip| {
                let target = targets[row] as usize;
                if target / 48 == strip { value(row, target) } else { 0.0 }
            });
        },
    }

    /// Stores elements of every size in tensors of every width.
    pub Widths {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 64], schedule: PingPong }],
        strip_epilogue: |strip: Strip<64>,
                         sums,
                         updated: MatrixMut<f16>,
                         bytes: HalfWideMut<i8>,
                         halves: HalfWideMut<f32>,
                         byte_pairs: DoubleWideMut<e5m2>,
                         long_pairs: DoubleWideMut<f64>,
                         pairs: DoubleWide<f32>| {
            let ((even, odd), (first, second)) = (sums.pairs(), strip.load(pairs));
            let total = strip.load(&updated) + sums;
            strip.store(updated, total);
            strip.store(bytes, (odd * 8.0).cast::<i32>());
            strip.store(halves, even - odd);
            strip.store(byte_pairs, (sums, -sums));
            strip.store(long_pairs, (second.cast::<f64>(), first.cast::<f64>()));
        },
        reference: |sums, updated, bytes, halves, byte_pairs, long_pairs, pairs| {
            updated.iter_mut().zip(sums.iter()).for_each(|(value, sum)| *value += sum);
            bytes.set_each(|row, col| (sums[[row, 2 * col + 1]] * 8.0).trunc());
            halves.set_each(|row, col| sums[[row, 2 * col]] - sums[[row, 2 * col + 1]]);
            byte_pairs.set_each(|row, col| sums[[row, col / 2]] * if col % 2 == 0 { 1.0 } else { -1.0 });
            long_pairs.set_each(|row, col| pairs[[row, col ^ 1]]);
        },
    }

    /// Its reference takes the wrong column of each pair.
    pub WrongColumn {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 32] }],
        strip_epilogue: |strip: Strip<32>, sums, y: MatrixMut<bf16>, odd: HalfWideMut<f32>| {
            strip.store(y, sums);
            strip.store(odd, sums.pairs().1);
        },
        reference: |sums, y, odd| {
            y.copy_from_slice(sums);
            odd.set_each(|row, col| sums[[row, 2 * col]]);
        },
    }
}

grouped_gemm! {
    /// SwiGLU with each row's maximum, on gathered rows, under block scales, and in wgrad.
    pub GatedExperts {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [64, 64], cluster: [2, 1], schedule: PingPong },
            { shape: [64, 64], gather: A },
            { shape: [64, 64], arch: sm_80 },
            { shape: [64, 128], inputs: [(e4m3, e4m3)], scales: Square },
            { shape: [64, 64], groups: [K], layouts: [(ColMajor, RowMajor)] },
        ],
        strip_epilogue: |strip: Strip<32>, sums, y: HalfWideMut<bf16>, most: PerRowMut<f32>, gains: Matrix<f32>| {
            let (gate, up) = (sums * strip.load(gains)).pairs();
            strip.store(y, gate.silu() * up);
            strip.store(most, sums.each_row().max());
        },
        reference: |sums, y, most, gains| {
            let value = |row, col| sums[[row, col]] * gains[[row, col]];
            y.set_each(|row, col| math::exact::silu(value(row, 2 * col)) * value(row, 2 * col + 1));
            most.set_each(|row, strip| sums.row(row).chunks(32).nth(strip).unwrap().iter().copied().fold(f64::MIN, f64::max));
        },
    }

    /// Adds a gathered residual, and sums the rows that name the same target.
    pub Combined {
        inputs: [(f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 32] }],
        strip_epilogue: |strip: Strip<32>, sums, y: MatrixMut<f32>, table: Table<f16>, targets: PerRow<i32>, totals: Atomics<f32, 2>| {
            let targets = strip.load(targets);
            strip.store(y, sums + strip.load(table.rows_at(targets)));
            strip.atomic_add(totals, (targets, strip.columns()), sums);
        },
        reference: |sums, y, table, targets, totals| {
            y.set_each(|row, col| sums[[row, col]] + table[[targets[row] as usize, col]]);
            for (row, target) in targets.iter().enumerate() {
                totals.row_mut(*target as usize).iter_mut().zip(sums.row(row)).for_each(|(total, sum)| *total += sum);
            }
        },
    }
}
