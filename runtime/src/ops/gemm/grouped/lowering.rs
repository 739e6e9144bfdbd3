//! Checks a grouped pass's tensors, and lowers them to the A, B and options of a GEMM.

use super::GroupedGemm;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::{Grouping, MAX_EXTENT, MAX_GROUPS};
use crate::ops::gemm::{Gather, Gemm, options};
use crate::ops::pass::Pass;
use crate::{GroupAxis, Side};

impl Pass {
    /// Whether A and B are the transposes of the pass's first and second operand.
    fn transposes(self) -> [bool; 2] {
        [self == Self::Wgrad, self == Self::Fprop]
    }

    fn names(self) -> &'static options::Names {
        const FORWARD: options::Names = options::names(["x", "w", "y"], ["the scale of x", "the scale of w"]);
        const DGRAD: options::Names = options::names(["dy", "w", "dx"], ["the scale of dy", "the scale of w"]);
        const WGRAD: options::Names = options::names(["dy", "x", "dw"], ["the scale of dy", "the scale of x"]);
        match self {
            Self::Fprop => &FORWARD,
            Self::Dgrad => &DGRAD,
            Self::Wgrad => &WGRAD,
        }
    }
}

/// The sizes of the axes G, T, R, N and K, each with the first tensor that had the axis.
#[derive(Default)]
struct Letters<'a>([Option<(usize, &'static str, &'a Tensor)>; 5]);

impl Letters<'_> {
    fn place(letter: u8) -> usize {
        b"GTRNK".iter().position(|&known| known == letter).expect("passes use only these letters")
    }

    fn size(&self, letter: u8) -> usize {
        self.0[Self::place(letter)].map_or(0, |(size, ..)| size)
    }
}

/// Formats `"GNK"` as `[G, N, K]`.
fn spelled(axes: &str) -> String {
    format!("[{}]", axes.chars().map(String::from).collect::<Vec<_>>().join(", "))
}

impl<'a> GroupedGemm<'a> {
    #[cold]
    pub(super) fn refuse(&self, argument: &str, reason: String) -> Error {
        Error::BadArgument { kernel: self.given.family.name, argument: argument.to_owned(), reason }
    }

    /// Records the sizes of a tensor's axes, and refuses any that differs from a size already recorded.
    fn match_axes<'b>(
        &self,
        letters: &mut Letters<'b>,
        name: &'static str,
        tensor: &'b Tensor,
        axes: &str,
    ) -> Result<()> {
        let shape = tensor.shape();
        if shape.len() != axes.len() {
            return Err(self.refuse(name, format!("has shape {shape:?}, but must be {}; reshape it", spelled(axes))));
        }
        if shape.iter().any(|&size| size > MAX_EXTENT) {
            return Err(Error::TooLarge {
                what: format!("{name} of shape {shape:?}"),
                limit: format!("{MAX_EXTENT} along an axis"),
            });
        }
        for (letter, &size) in axes.bytes().zip(shape) {
            let (known, source, other) = *letters.0[Letters::place(letter)].get_or_insert((size, name, tensor));
            if known != size {
                let (axes, letter, other) = (spelled(axes), char::from(letter), other.shape());
                let reason = format!(
                    "is {axes} with shape {shape:?}, so {letter} = {size}, but {source} has shape {other:?}, so {letter} = {known}"
                );
                return Err(self.refuse(name, reason));
            }
        }
        Ok(())
    }

    fn letters(&self) -> Result<Letters<'a>> {
        let (mut letters, axes, names, sizes) =
            (Letters::default(), self.pass.grouped_axes(self.is_masked), self.pass.names(), self.sizes);
        self.match_axes(&mut letters, "the list of sizes", sizes, "G")?;
        if sizes.len() > MAX_GROUPS {
            let what = format!("a list of {} sizes", sizes.len());
            return Err(Error::TooLarge { what, limit: format!("{MAX_GROUPS} groups") });
        } else if sizes.is_empty() {
            return Err(self.refuse("the list of sizes", "is empty, but there must be at least one group".to_owned()));
        } else if !sizes.is_row_major() {
            return Err(
                self.refuse("the list of sizes", format!("has strides {:?}, but must be contiguous", sizes.strides()))
            );
        }
        self.match_axes(&mut letters, names[0], self.given.a, axes[0])?;
        self.match_axes(&mut letters, names[1], self.given.b, axes[1])?;
        Ok(letters)
    }

    /// Calls `then` with this GEMM, in which a gathered operand has become its outline, and with that gather.
    #[inline]
    fn outlined<R>(&self, then: impl FnOnce(&GroupedGemm<'_>, Option<Gather<'_>>) -> Result<R>) -> Result<R> {
        let (option, side, indices) = match (self.gathers, self.pass) {
            ([None, None], _) => return then(self, None),
            ([Some(_), Some(_)], _) => {
                return Err(self.refuse("`gather_dy`", "cannot stand beside `gather_x`".to_owned()));
            }
            ([Some(_), _], Pass::Dgrad) => return Err(self.refuse("`gather_x`", "does not apply to dgrad".to_owned())),
            ([_, Some(_)], Pass::Fprop) => {
                return Err(self.refuse("`gather_dy`", "does not apply to the forward pass".to_owned()));
            }
            ([Some(indices), _], pass) => ("`gather_x`", if pass == Pass::Wgrad { Side::B } else { Side::A }, indices),
            ([_, Some(indices)], _) => ("`gather_dy`", Side::A, indices),
        };
        if self.is_masked {
            return Err(self.refuse(option, "does not apply to masked groups".to_owned()));
        } else if side == Side::A && self.bias_gradient.is_some() {
            return Err(
                self.refuse(option, "cannot stand beside `bias_gradient`, which sums the rows as stored".to_owned())
            );
        }
        let (mut operands, is_transposed) = ([self.given.a, self.given.b], self.pass.transposes()[side as usize]);
        let given = operands[side as usize];
        let (matrix, source) = (given.gather_rows(indices)?, if is_transposed { given.t() } else { given.clone() });
        operands[side as usize] = &matrix.outline;
        let outlined = GroupedGemm { given: Gemm { a: operands[0], b: operands[1], ..self.given }, ..*self };
        then(&outlined, Some(Gather { side, source: &source, is_transposed, indices }))
    }

    pub(super) fn output_shape(&self) -> Result<Vec<usize>> {
        self.outlined(|gemm, _| {
            let letters = gemm.letters()?;
            let axes = self.pass.grouped_axes(self.is_masked)[2].bytes();
            Ok(self.given.beside_product(&axes.map(|letter| letters.size(letter)).collect::<Vec<_>>()))
        })
    }

    /// Checks the scale of operand 0 or 1, and views it in the orientation of A or B.
    fn scale_view(&self, operand: usize, scale: &Tensor) -> Result<Tensor> {
        let ([_, rows, cols], is_transposed) =
            ([self.given.a, self.given.b][operand].extents(), self.pass.transposes()[operand]);
        let mut fullest = [self.sizes.len(), rows, cols];
        fullest[if is_transposed == (operand == 0) { 1 } else { 2 }] = 1;
        let fits = scale.extents().into_iter().zip(fullest).all(|(size, most)| size == 1 || size == most);
        if scale.len() != 1 && !(fits && matches!(scale.shape().len(), 2 | 3)) {
            let reason = format!(
                "has shape {:?}, but must be a single value, [{}, 1, 1] for one per group, or have two or three axes \
                 that broadcast to {fullest:?}: it cannot change along the reduction axis",
                scale.shape(),
                fullest[0],
            );
            return Err(self.refuse(self.pass.names()[3 + operand], reason));
        }
        Ok(if is_transposed { scale.t() } else { scale.clone() })
    }

    /// Checks the bias, and views one of `[G, N]` as `[G, 1, N]`.
    fn bias_view(&self, bias: &Tensor, output: &Tensor) -> Result<Tensor> {
        let (groups, cols) = (self.sizes.len(), output.extents()[2]);
        match (bias.shape(), bias.strides()) {
            _ if self.pass == Pass::Wgrad => {
                Err(self.refuse("the bias", "is not added in wgrad; `bias_gradient` computes its gradient".to_owned()))
            }
            (&[len], _) if len == cols => Ok(bias.clone()),
            (shape, &[between, along]) if shape == [groups, cols] => {
                bias.as_strided([groups, 1, cols], [between, 0, along], 0)
            }
            (shape, _) => Err(self.refuse(
                "the bias",
                format!("has shape {shape:?}, but must be [{groups}, {cols}] for one per group, or [{cols}]"),
            )),
        }
    }

    /// Checks the shapes, and calls `then` with the equivalent [`Gemm`] with groups.
    pub(crate) fn as_gemm<R>(&self, output: &Tensor, then: impl FnOnce(&Gemm<'_>) -> Result<R>) -> Result<R> {
        self.outlined(|gemm, gather| gemm.lower(output, gather, then))
    }

    fn lower<R>(
        &self,
        output: &Tensor,
        gather: Option<Gather<'_>>,
        then: impl FnOnce(&Gemm<'_>) -> Result<R>,
    ) -> Result<R> {
        let (mut letters, names, is_wgrad) = (self.letters()?, self.pass.names(), self.pass == Pass::Wgrad);
        if self.given.family.strips.is_none() {
            self.match_axes(&mut letters, names[2], output, self.pass.grouped_axes(self.is_masked)[2])?;
        }
        if !is_wgrad && (self.adds || self.bias_gradient.is_some()) {
            let option = if self.adds { "`add_to_output`" } else { "`bias_gradient`" };
            return Err(self.refuse(option, "applies only to wgrad".to_owned()));
        }
        if self.adds && self.given.options.c.is_some() {
            return Err(self.refuse("C", "cannot be added beside `add_to_output`, which makes the output C".to_owned()));
        }
        if let Some(gradient) = self.bias_gradient {
            self.match_axes(&mut letters, "the bias's gradient", gradient, "GN")?;
        }
        let [a, b] =
            [(self.given.a, 0), (self.given.b, 1)].map(|(given, at)| self.pass.transposes()[at].then(|| given.t()));
        let scales = match self.scales {
            Some([first, second]) => Some([self.scale_view(0, first)?, self.scale_view(1, second)?]),
            None => None,
        };
        let bias = self.given.options.bias.map(|bias| self.bias_view(bias, output)).transpose()?;
        let view =
            |both: [&Tensor; 2], at: usize| if self.pass.transposes()[at] { both[at].t() } else { both[at].clone() };
        let blocks = self.given.block_scales.map(|both| [view(both, 0), view(both, 1)]);
        let is_masked = self.is_masked;
        let mut gemm = Gemm {
            a: a.as_ref().unwrap_or(self.given.a),
            b: b.as_ref().unwrap_or(self.given.b),
            block_scales: blocks.as_ref().map(<[Tensor; 2]>::each_ref),
            names,
            groups: Some(Grouping {
                sizes: self.sizes,
                axis: if is_wgrad { GroupAxis::K } else { GroupAxis::M },
                rows: letters.size(if is_masked { b'R' } else { b'T' })
                    * if is_wgrad { self.given.packing() } else { 1 },
                is_masked,
                is_padded: self.is_padded,
                expected_rows: self.expected_rows,
            }),
            gather,
            bias_gradient: self.bias_gradient.map(|gradient| (gradient, self.adds)),
            ..self.given
        };
        gemm.options.bias = bias.as_ref();
        if let Some([first, second]) = &scales {
            gemm.options.set_scales([first, second]);
        }
        then(&if self.adds { gemm.plus(1.0, output) } else { gemm })
    }
}
