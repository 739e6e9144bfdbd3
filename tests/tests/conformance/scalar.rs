//! Applies each of [`forms`] to a table of operands, with one thread for each row.

use std::collections::BTreeMap;

use crate::batch::{Batch, Case, element};
use crate::forms::{self, Form};
use crate::values::{Float, Random, bits, integer_edges};

const ROWS: usize = 4096;
const THREADS: u32 = 256;
const FORMS_PER_KERNEL: usize = 32;
const NAMES: [&str; 5] = ["d", "a", "b", "c", "e"];

/// One operand in every row. The first rows pair every edge case of `a` with every one of `b`.
fn column(ty: &str, operand: usize, random: &mut Random) -> Vec<u64> {
    if let Some(half) = ty.strip_suffix("x2") {
        let (low, high) = (column(half, operand, random), column(half, operand, random));
        return low.iter().zip(high.iter().rev()).map(|(low, high)| high << bits(half) | low).collect();
    }
    let float = Float::named(ty);
    let edges = float.map_or_else(|| integer_edges(bits(ty)), Float::edges);
    let value = |row: usize| match (ty, float) {
        // Whole warps agree in some rows, for the votes.
        ("pred", _) => random.below(2).max((row / 32 % 4 == 2).into()) & u64::from(row / 32 % 4 != 1),
        ("count" | "byte", _) if !row.is_multiple_of(8) => random.below(70),
        ("byte", _) => random.below(256),
        _ if row < edges.len().pow(2) => match operand {
            1 => edges[row % edges.len()],
            2 => edges[row / edges.len()],
            _ => random.pick(&edges),
        },
        (_, Some(float)) if row.is_multiple_of(4) => float.near_one(3, random),
        (_, Some(float)) if row % 4 == 1 => float.short(random),
        (_, None) if row.is_multiple_of(2) => (random.next() as i64 >> random.below(64)) as u64,
        _ => random.next(),
    };
    (0..ROWS).map(value).map(|value| value & u64::MAX >> (64 - bits(ty))).collect()
}

/// A form, and the column of the input that each operand comes from.
struct Placed {
    form: Form,
    columns: Vec<usize>,
}

impl Placed {
    fn code(&self, place: usize) -> String {
        let mut code = format!("{{ .reg .pred p, q; .reg .b32 t; add.u64 slot, out, {}; ", 8 * ROWS * place);
        let width = |ty| bits(ty).max(16);
        for (name, ty) in NAMES.iter().zip(&self.form.types) {
            code +=
                &if ty == "pred" { format!(".reg .pred {name}; ") } else { format!(".reg .b{} {name}; ", width(ty)) };
        }
        for ((name, ty), column) in NAMES.iter().zip(&self.form.types).skip(1).zip(&self.columns) {
            let at = format!("[in+{}]", 8 * ROWS * column);
            code += &match ty.as_str() {
                "pred" => format!("ld.global.b32 t, {at}; setp.ne.b32 {name}, t, 0; "),
                _ => format!("ld.global.b{} {name}, {at}; ", width(ty)),
            };
        }
        let store = match self.form.types[0].as_str() {
            "pred" => "selp.b32 t, 1, 0, d; st.global.b32 [slot], t".to_owned(),
            ty => format!("st.global.b{} [slot], d", width(ty)),
        };
        format!("{code}{}; {store}; }}\n", self.form.code)
    }

    fn compare(&self, input: &[u8], simulated: &[u8], real: &[u8]) -> Option<String> {
        if simulated == real {
            return None;
        }
        let ty = &self.form.types[0];
        let results =
            |row| [simulated, real].map(|output| element(output, 8, row) & u64::MAX >> (64 - bits(ty).max(16)));
        // Which NaN an f64 operation gives is not modelled.
        let are_nan = |pair: [u64; 2]| ty == "f64" && pair.iter().all(|&bits| f64::from_bits(bits).is_nan());
        let differs = |pair: [u64; 2]| pair[0].abs_diff(pair[1]) > self.form.tolerance && !are_nan(pair);
        let rows: Vec<_> = (0..ROWS).filter(|&row| differs(results(row))).collect();
        let describe = |&row: &usize| {
            let operands: Vec<_> = self.columns.iter().map(|column| element(input, 8, column * ROWS + row)).collect();
            format!("{operands:x?} gives {:#x} here and {:#x} on the GPU", results(row)[0], results(row)[1])
        };
        let (first, middle) = (describe(rows.first()?), describe(&rows[rows.len() / 2]));
        Some(format!("`{}` in {} of {ROWS} rows: {first}; {middle}", self.form.code, rows.len()))
    }
}

fn case(forms: Vec<Placed>) -> Case {
    let start = ".reg .b64 slot; .reg .b32 own; mad.wide.u32 in, index, 8, in; mad.wide.u32 out, index, 8, out;
        mad.lo.u32 own, tid, 8, smem;\n";
    Case {
        body: start.to_owned() + &forms.iter().enumerate().map(|(place, form)| form.code(place)).collect::<String>(),
        blocks: ROWS as u32 / THREADS,
        threads: THREADS,
        output_bytes: 8 * ROWS * forms.len(),
        map: None,
        compare: Box::new(move |input, simulated, real| {
            let outputs = simulated.chunks(8 * ROWS).zip(real.chunks(8 * ROWS));
            let checks = forms.iter().zip(outputs);
            checks.filter_map(|(form, (simulated, real))| form.compare(input, simulated, real)).collect()
        }),
    }
}

pub fn batch() -> Batch {
    let (mut input, mut columns, mut random) = (Vec::new(), BTreeMap::new(), Random(1));
    let mut place = |form: Form| {
        let of_operand = |(operand, ty): (usize, &String)| {
            *columns.entry((ty.clone(), operand)).or_insert_with(|| {
                input.extend(column(ty, operand, &mut random).into_iter().flat_map(u64::to_le_bytes));
                input.len() / (8 * ROWS) - 1
            })
        };
        Placed { columns: form.types.iter().enumerate().skip(1).map(of_operand).collect(), form }
    };
    let mut placed: Vec<_> = forms::all().into_iter().map(&mut place).collect();
    let (forms, mut cases) = (placed.len(), Vec::new());
    while !placed.is_empty() {
        cases.push(case(placed.drain(..placed.len().min(FORMS_PER_KERNEL)).collect()));
    }
    Batch { name: "scalar and packed instructions", forms, input, cases }
}
