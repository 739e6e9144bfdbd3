//! Matrices in f64 that remember how they were made. It shares no code with the layers.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use tilewright::bf16;

#[derive(Clone, Debug)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub fn of(rows: usize, cols: usize, value: impl Fn(usize, usize) -> f64) -> Self {
        Self { rows, cols, values: (0..rows * cols).map(|index| value(index / cols, index % cols)).collect() }
    }

    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.values[row * self.cols + col]
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    fn map(&self, value: impl Fn(usize, usize, f64) -> f64) -> Self {
        Self::of(self.rows, self.cols, |row, col| value(row, col, self.at(row, col)))
    }

    fn t(&self) -> Self {
        Self::of(self.cols, self.rows, |row, col| self.at(col, row))
    }

    /// A Bᵀ.
    fn cross(&self, other: &Self) -> Self {
        Self::of(self.rows, other.rows, |row, col| dot(self.row(row), other.row(col)))
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The precision that is imitated, to learn how large an honest error is.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Exact,
    Bf16,
    /// And products of 8-bit values, with so many bits in a gradient's fraction.
    Fp8(i32),
    /// And products of 4-bit values.
    Fp4,
}

impl Precision {
    fn stored(self, matrix: Matrix) -> Matrix {
        if self == Self::Exact {
            matrix
        } else {
            matrix.map(|_, _, value| bf16::from_f32(value as f32).to_f32().into())
        }
    }

    fn multiplied(self, matrix: &Matrix, is_gradient: bool) -> Matrix {
        let nearest = |value: f64, least_exponent: f64, bits: i32| {
            let step = (value.abs().log2().floor().max(least_exponent) - f64::from(bits)).exp2();
            (value / step).round() * step
        };
        matrix.map(|row, col, value| match self {
            Self::Fp8(bits) => nearest(value, -100.0, if is_gradient { bits } else { 3 }),
            Self::Fp4 if value != 0.0 => {
                let block = matrix.row(row).chunks(16).nth(col / 16).unwrap();
                let scale = block.iter().fold(0.0, |most, it| it.abs().max(most)) / 6.0;
                nearest(value / scale, 0.0, 1) * scale
            }
            _ => value,
        })
    }
}

/// From a node's gradient, those of its inputs.
type Rule = Box<dyn Fn(&Matrix) -> Vec<Matrix>>;

pub struct Tape {
    precision: Precision,
    nodes: RefCell<Vec<(Vec<usize>, Rule)>>,
}

#[derive(Clone)]
pub struct Node {
    tape: Rc<Tape>,
    id: usize,
    pub value: Rc<Matrix>,
}

impl Tape {
    pub fn new(precision: Precision) -> Rc<Self> {
        Rc::new(Self { precision, nodes: RefCell::default() })
    }

    pub fn leaf(self: &Rc<Self>, value: Matrix) -> Node {
        self.push(&[], value, Box::new(|_| Vec::new()))
    }

    fn push(self: &Rc<Self>, inputs: &[&Node], value: Matrix, rule: Rule) -> Node {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push((inputs.iter().map(|input| input.id).collect(), rule));
        Node { tape: self.clone(), id: nodes.len() - 1, value: Rc::new(value) }
    }
}

impl Node {
    fn then(&self, others: &[&Node], value: Matrix, rule: impl Fn(&Matrix) -> Vec<Matrix> + 'static) -> Self {
        self.tape.push(&[&[self], others].concat(), value, Box::new(rule))
    }

    /// The gradients of `leaves`, given this node's.
    pub fn gradients(&self, own: Matrix, leaves: &[Node]) -> Vec<Matrix> {
        let nodes = self.tape.nodes.borrow();
        let mut all: Vec<Option<Matrix>> = vec![None; nodes.len()];
        all[self.id] = Some(own);
        for (id, (inputs, rule)) in nodes.iter().enumerate().rev() {
            for (&input, term) in inputs.iter().zip(all[id].as_ref().map(rule).unwrap_or_default()) {
                all[input] = Some(all[input].take().map_or(term.clone(), |sum| sum.map(|i, j, it| it + term.at(i, j))));
            }
        }
        leaves.iter().map(|leaf| all[leaf.id].clone().unwrap_or(leaf.value.map(|_, _, _| 0.0))).collect()
    }

    /// A value that goes through memory, as its gradient does.
    pub fn stored(&self) -> Self {
        let precision = self.tape.precision;
        self.then(&[], precision.stored((*self.value).clone()), move |dy| vec![precision.stored(dy.clone())])
    }

    /// A value that stays in f32, whose gradient goes through memory.
    pub fn with_stored_gradient(&self) -> Self {
        let precision = self.tape.precision;
        self.then(&[], (*self.value).clone(), move |dy| vec![precision.stored(dy.clone())])
    }

    /// x Wᵀ, under the recipe unless it `is_wide`.
    pub fn times(&self, weight: &Self, is_wide: bool) -> Self {
        let (x, w) = (self.value.clone(), weight.value.clone());
        let precision = if is_wide { Precision::Exact } else { self.tape.precision };
        let cross =
            move |a: &Matrix, b: &Matrix, of_dy| precision.multiplied(a, of_dy).cross(&precision.multiplied(b, false));
        self.then(&[weight], cross(&x, &w, false), move |dy| {
            vec![cross(dy, &w.t(), true), cross(&dy.t(), &x.t(), true)]
        })
    }

    /// A function of two values, with its two slopes. The rows of `other` are repeated.
    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> [f64; 3] + Copy + 'static) -> Self {
        let (a, b) = (self.value.clone(), other.value.clone());
        let (b_rows, part) = (b.rows, move |which: usize| a.map(|i, j, a| function(a, b.at(i % b.rows, j))[which]));
        self.then(&[other], part(0), move |dy| {
            let [of_a, of_b] = [1, 2].map(|which| part(which).map(|i, j, slope| slope * dy.at(i, j)));
            vec![of_a, Matrix::of(b_rows, dy.cols, |i, j| (i..dy.rows).step_by(b_rows).map(|i| of_b.at(i, j)).sum())]
        })
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.zip(other, |a, b| [a + b, 1.0, 1.0])
    }

    /// Each value is the one of this matrix that `source` names, or 0.
    pub fn pick(
        &self,
        rows: usize,
        cols: usize,
        source: impl Fn(usize, usize) -> Option<(usize, usize)> + 'static,
    ) -> Self {
        let x = self.value.clone();
        self.then(&[], Matrix::of(rows, cols, |i, j| source(i, j).map_or(0.0, |(i, j)| x.at(i, j))), move |dy| {
            let mut dx = x.map(|_, _, _| 0.0);
            for (index, slope) in dy.values.iter().enumerate() {
                if let Some((i, j)) = source(index / cols, index % cols) {
                    dx.values[i * x.cols + j] += slope;
                }
            }
            vec![dx]
        })
    }

    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        self.pick(rows.len(), cols.len(), move |i, j| Some((rows.start + i, cols.start + j)))
    }

    /// This matrix with its corner at a place in a larger one of zeros.
    pub fn placed(&self, [row, col]: [usize; 2], [rows, cols]: [usize; 2]) -> Self {
        let (down, across) = (row..row + self.value.rows, col..col + self.value.cols);
        self.pick(rows, cols, move |i, j| (down.contains(&i) && across.contains(&j)).then(|| (i - row, j - col)))
    }

    pub fn constant(&self, value: impl Fn(usize, usize) -> f64) -> Self {
        self.tape.leaf(Matrix::of(self.value.rows, self.value.cols, value))
    }

    /// Each row, less its mean if it `centres`, over the root of `eps` and its mean square.
    pub fn normalized(&self, centres: bool, eps: f64) -> Self {
        let (x, len) = (&self.value, self.value.cols as f64);
        let centred = move |x: &Matrix| {
            let means: Vec<f64> =
                (0..x.rows).map(|i| if centres { x.row(i).iter().sum::<f64>() / len } else { 0.0 }).collect();
            x.map(|i, _, value| value - means[i])
        };
        let x = centred(x);
        let roots: Vec<f64> = (0..x.rows).map(|i| (dot(x.row(i), x.row(i)) / len + eps).sqrt()).collect();
        let y = x.map(|i, _, value| value / roots[i]);
        self.then(&[], y.clone(), move |dy| {
            let along: Vec<f64> = (0..y.rows).map(|i| dot(dy.row(i), y.row(i)) / len).collect();
            vec![centred(dy).map(|i, j, slope| (slope - y.at(i, j) * along[i]) / roots[i])]
        })
    }

    /// softmax(these scores) V, rounded where flash attention rounds: the weights, the result, from which the backward pass takes each
    /// row's mean slope, and the scores' gradient.
    pub fn attend(&self, v: &Self) -> Self {
        let (precision, values) = (self.tape.precision, v.value.clone());
        let weights = self.log_softmax().value.map(|_, _, log| log.exp());
        let rounded = precision.stored(weights.clone());
        let y = precision.stored(rounded.cross(&values.t()));
        self.then(&[v], y.clone(), move |dy| {
            let means: Vec<f64> = (0..y.rows).map(|i| dot(y.row(i), dy.row(i))).collect();
            let of_scores = dy.cross(&values).map(|i, j, slope| weights.at(i, j) * (slope - means[i]));
            vec![precision.stored(of_scores), rounded.t().cross(&dy.t())]
        })
    }

    /// The logarithm of each row's softmax.
    pub fn log_softmax(&self) -> Self {
        let total = |row: &[f64]| {
            let largest = row.iter().copied().fold(f64::MIN, f64::max);
            largest + row.iter().map(|value| (value - largest).exp()).sum::<f64>().ln()
        };
        let totals: Vec<f64> = (0..self.value.rows).map(|i| total(self.value.row(i))).collect();
        let y = self.value.map(|i, _, value| value - totals[i]);
        self.then(&[], y.clone(), move |dy| {
            let sums: Vec<f64> = (0..y.rows).map(|i| dy.row(i).iter().sum()).collect();
            vec![dy.map(|i, j, slope| slope - y.at(i, j).exp() * sums[i])]
        })
    }
}
