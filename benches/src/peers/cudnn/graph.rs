//! A weight gradient as a graph of cuDNN's operations.

use std::fmt;

use tilewright::{Accumulation, Convolution, DType, ImageLayout, Result};

use super::descriptor::Descriptor;
use super::sys::{self, Api, DataType, LibraryHandle, RawDescriptor, attribute, failure, kind};

/// The ids of x, dy and dW. The scales have the next ones.
pub(super) const FIRST_ID: i64 = 1;
const FIRST_VIRTUAL_ID: i64 = 100;
const ALIGNMENT_BYTES: i64 = 16;

/// A weight gradient of dense tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wgrad {
    /// \[N, H, W, C\], whatever the layout.
    pub x: [usize; 4],
    /// \[N, P, Q, K\], whatever the layout.
    pub dy: [usize; 4],
    pub convolution: Convolution,
    pub dtype: DType,
    pub accumulation: Accumulation,
}

/// One way to express a weight gradient as a cuDNN graph. Each form is offered different engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    /// How many scales multiply the sum, one after another.
    pub scales: usize,
    pub output: DType,
    /// The layout of dW, with its filters in place of a batch.
    pub layout: ImageLayout,
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wgrad{} to {} {}", " * scale".repeat(self.scales), self.output, self.layout)
    }
}

impl Wgrad {
    /// \[K, R, S, C / groups\].
    pub fn gradient_shape(&self) -> [usize; 4] {
        let Convolution { filter: [rows, cols], groups, .. } = self.convolution;
        [self.dy[3], rows, cols, self.x[3] / groups]
    }

    /// The forms that some version of the library takes, the likeliest first.
    pub fn forms(&self) -> Vec<Form> {
        use DType::{E4M3, F16, F32};
        if !self.dtype.is_fp8() {
            return vec![Form { scales: 0, output: self.dtype, layout: self.convolution.layout }];
        }
        let mut layouts = vec![ImageLayout::Nhwc, self.convolution.layout];
        layouts.dedup();
        let endings = [(1, F16), (0, F16), (0, F32), (1, F32), (2, F16), (3, E4M3)];
        let forms = |layout| endings.map(|(scales, output)| Form { scales, output, layout });
        layouts.into_iter().flat_map(forms).collect()
    }
}

/// The strides along N, H, W and C of a dense tensor.
pub(super) fn dense_strides(nhwc: [usize; 4], layout: ImageLayout) -> [usize; 4] {
    let [_, second, third, fourth] = layout.arrange(nhwc);
    layout.to_nhwc([second * third * fourth, third * fourth, fourth, 1])
}

fn data_type(dtype: DType) -> Result<DataType> {
    match dtype {
        DType::F32 => Ok(sys::FLOAT),
        DType::F16 => Ok(sys::HALF),
        DType::E4M3 => Ok(sys::FP8_E4M3),
        other => Err(failure(format!("it is not set up for {other}"))),
    }
}

/// The operations of a graph, and every descriptor that they are made of.
pub(super) struct Operations {
    api: &'static Api,
    operations: Vec<RawDescriptor>,
    parts: Vec<Descriptor>,
}

impl Operations {
    pub fn new(api: &'static Api, wgrad: &Wgrad, form: Form) -> Result<Self> {
        let mut graph = Self { api, operations: Vec::new(), parts: Vec::new() };
        let x = graph.tensor(FIRST_ID, wgrad.dtype, wgrad.x, wgrad.convolution.layout)?;
        let dy = graph.tensor(FIRST_ID + 1, wgrad.dtype, wgrad.dy, wgrad.convolution.layout)?;
        let result = |graph: &mut Self, scales: usize| {
            let (id, dtype) = match scales == form.scales {
                true => (FIRST_ID + 2, form.output),
                false => (FIRST_VIRTUAL_ID + scales as i64, DType::F32),
            };
            graph.tensor(id, dtype, wgrad.gradient_shape(), form.layout)
        };
        let mut last = result(&mut graph, 0)?;
        graph.backward_filter(wgrad, [x, dy, last])?;
        for index in 0..form.scales {
            let scale = graph.tensor(FIRST_ID + 3 + index as i64, DType::F32, [1; 4], ImageLayout::Nhwc)?;
            let scaled = result(&mut graph, index + 1)?;
            graph.multiply([last, scale, scaled])?;
            last = scaled;
        }
        Ok(graph)
    }

    /// Builds the operation graph's descriptor, which lives as long as `self`.
    pub fn graph(&mut self, handle: LibraryHandle) -> Result<RawDescriptor> {
        let graph = Descriptor::new(self.api, kind::OPERATIONGRAPH)?
            .with(attribute::OPERATIONGRAPH_OPS, &self.operations)?
            .with(attribute::OPERATIONGRAPH_HANDLE, &[handle])?;
        self.keep(graph)
    }

    fn keep(&mut self, descriptor: Descriptor) -> Result<RawDescriptor> {
        let raw = descriptor.raw;
        self.parts.push(descriptor.finalize()?);
        Ok(raw)
    }

    fn tensor(&mut self, id: i64, dtype: DType, nhwc: [usize; 4], layout: ImageLayout) -> Result<RawDescriptor> {
        // The library's axes are always N, C, H and W.
        let axes = |nhwc| ImageLayout::Nchw.arrange(nhwc).map(|size: usize| size as i64);
        let mut tensor = Descriptor::new(self.api, kind::TENSOR)?
            .with(attribute::TENSOR_DATA_TYPE, &[data_type(dtype)?])?
            .with(attribute::TENSOR_DIMENSIONS, &axes(nhwc))?
            .with(attribute::TENSOR_STRIDES, &axes(dense_strides(nhwc, layout)))?
            .with(attribute::TENSOR_UNIQUE_ID, &[id])?
            .with(attribute::TENSOR_BYTE_ALIGNMENT, &[ALIGNMENT_BYTES])?;
        if id >= FIRST_VIRTUAL_ID {
            tensor = tensor.with(attribute::TENSOR_IS_VIRTUAL, &[true])?;
        }
        self.keep(tensor)
    }

    fn backward_filter(&mut self, wgrad: &Wgrad, [x, dy, dw]: [RawDescriptor; 3]) -> Result<()> {
        let Convolution { stride, dilation, padding, .. } = wgrad.convolution;
        let pair = |sizes: [usize; 2]| sizes.map(|size| size as i64);
        let sums = if wgrad.accumulation == Accumulation::Fast { sys::FAST_FLOAT_FOR_FP8 } else { sys::FLOAT };
        // The number of groups follows from the channels of x and dW.
        let convolution = Descriptor::new(self.api, kind::CONVOLUTION)?
            .with(attribute::CONVOLUTION_COMP_TYPE, &[sums])?
            .with(attribute::CONVOLUTION_CONV_MODE, &[sys::CROSS_CORRELATION])?
            .with(attribute::CONVOLUTION_SPATIAL_DIMS, &[2i64])?
            .with(attribute::CONVOLUTION_PRE_PADDINGS, &pair(padding.map(|[before, _]| before)))?
            .with(attribute::CONVOLUTION_POST_PADDINGS, &pair(padding.map(|[_, after]| after)))?
            .with(attribute::CONVOLUTION_DILATIONS, &pair(dilation))?
            .with(attribute::CONVOLUTION_FILTER_STRIDES, &pair(stride))?;
        let convolution = self.keep(convolution)?;
        let operation = Descriptor::new(self.api, kind::OPERATION_CONVOLUTION_BACKWARD_FILTER)?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_X, &[x])?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_DY, &[dy])?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_DW, &[dw])?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, &[convolution])?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, &[1f32])?
            .with(attribute::OPERATION_CONVOLUTION_BWD_FILTER_BETA, &[0f32])?;
        self.keep(operation).map(|operation| self.operations.push(operation))
    }

    fn multiply(&mut self, [values, scale, scaled]: [RawDescriptor; 3]) -> Result<()> {
        let pointwise = Descriptor::new(self.api, kind::POINTWISE)?
            .with(attribute::POINTWISE_MODE, &[sys::MULTIPLY])?
            .with(attribute::POINTWISE_MATH_PREC, &[sys::FLOAT])?;
        let pointwise = self.keep(pointwise)?;
        let operation = Descriptor::new(self.api, kind::OPERATION_POINTWISE)?
            .with(attribute::OPERATION_POINTWISE_PW_DESCRIPTOR, &[pointwise])?
            .with(attribute::OPERATION_POINTWISE_XDESC, &[values])?
            .with(attribute::OPERATION_POINTWISE_YDESC, &[scaled])?
            .with(attribute::OPERATION_POINTWISE_BDESC, &[scale])?
            .with(attribute::OPERATION_POINTWISE_ALPHA1, &[1f32])?
            .with(attribute::OPERATION_POINTWISE_ALPHA2, &[1f32])?;
        self.keep(operation).map(|operation| self.operations.push(operation))
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        // Destroy in reverse order, so that each descriptor goes before those that it refers to.
        while self.parts.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use tilewright_skip::{Need, skip};

    use super::*;

    #[test]
    fn strides_are_given_along_nhwc_in_every_layout() {
        assert_eq!(dense_strides([2, 3, 5, 7], ImageLayout::Nhwc), [105, 35, 7, 1]);
        assert_eq!(dense_strides([2, 3, 5, 7], ImageLayout::Chwn), [1, 10, 2, 30]);
    }

    /// Operations are checked without a GPU, so this needs only the library.
    #[test]
    fn the_library_takes_every_form_and_refuses_a_wrong_dy() -> Result<()> {
        let Some(api) = Api::find().ok().or_else(|| skip(Need::Cudnn)) else { return Ok(()) };
        let convolution = Convolution::new([3, 5]).stride([2, 1]).dilation([1, 2]).uneven_padding([[0, 1], [4, 3]]);
        for (dtype, accumulation, layout) in [
            (DType::F16, Accumulation::Promoted, ImageLayout::Nhwc),
            (DType::E4M3, Accumulation::Promoted, ImageLayout::Nhwc),
            (DType::E4M3, Accumulation::Fast, ImageLayout::Chwn),
        ] {
            let convolution = convolution.groups(2).layout(layout);
            let wgrad = Wgrad { x: [16, 12, 20, 32], dy: [16, 6, 19, 64], convolution, dtype, accumulation };
            wgrad.forms().into_iter().try_for_each(|form| Operations::new(api, &wgrad, form).map(drop))?;
            let wrong = Operations::new(api, &Wgrad { dy: [16, 7, 19, 64], ..wgrad }, wgrad.forms()[0]);
            assert!(wrong.is_err_and(|error| error.to_string().contains("BACKWARD_FILTER")));
        }
        Ok(())
    }
}
