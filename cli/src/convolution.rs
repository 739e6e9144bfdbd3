//! A convolution's flags and shapes, which are validated before any operand is read.

use anyhow::{Context, Result, anyhow};
use tilewright::{Convolution, ImageLayout};

use crate::choice::one_of;
use crate::precision::Precision;
use crate::shape;

pub const NO_WEIGHTS: &str = "only a GEMM's weights can be quantised";
pub const NAMES: [&str; 3] = ["X", "DY", "DW"];
const LAYOUTS: [(&str, ImageLayout); 3] =
    [("nhwc", ImageLayout::Nhwc), ("chwn", ImageLayout::Chwn), ("nchw", ImageLayout::Nchw)];

#[derive(clap::Args)]
pub struct ConvolutionFlags {
    /// The size of a convolution's filter: RxS, or one number for both
    #[arg(long, value_name = "RxS", value_parser = parse_pair, allow_hyphen_values = true)]
    pub filter: Option<[usize; 2]>,
    /// The convolution's stride: one number, or HxW
    #[arg(long, value_name = "HxW", default_value = "1", requires = "filter")]
    #[arg(value_parser = parse_pair, allow_hyphen_values = true)]
    stride: [usize; 2],
    /// The zero padding around X: one number, HxW, or top,bottom,left,right
    #[arg(long, default_value = "0", requires = "filter", value_parser = parse_padding, allow_hyphen_values = true)]
    pad: [[usize; 2]; 2],
    /// The filter's dilation: one number, or HxW
    #[arg(long, value_name = "HxW", default_value = "1", requires = "filter")]
    #[arg(value_parser = parse_pair, allow_hyphen_values = true)]
    dilation: [usize; 2],
    /// The number of groups that divide the channels and the filters; C for a depthwise convolution
    #[arg(long, value_name = "COUNT", default_value_t = 1, requires = "filter")]
    groups: usize,
    /// The order of the axes of X and DY
    #[arg(long, default_value = "nhwc", ignore_case = true, requires = "filter", value_parser = one_of(LAYOUTS))]
    layout: ImageLayout,
}

fn parse_pair(text: &str) -> Result<[usize; 2], &'static str> {
    match shape::sizes(text).as_deref() {
        Some(&[both]) => Ok([both; 2]),
        Some(&[down, across]) => Ok([down, across]),
        _ => Err("it is one whole number, or one for H and one for W, as in 3x2"),
    }
}

fn parse_padding(text: &str) -> Result<[[usize; 2]; 2], &'static str> {
    match (shape::sizes(text).as_deref(), parse_pair(text)) {
        (Some(&[top, bottom, left, right]), _) => Ok([[top, bottom], [left, right]]),
        (_, Ok(pair)) => Ok(pair.map(|both| [both; 2])),
        _ => Err("it is one whole number, HxW as in 1x2, or top,bottom,left,right as in 0,1,0,1"),
    }
}

/// A convolution with shapes that suit it.
#[derive(Clone, Copy)]
pub struct Layer {
    pub convolution: Convolution,
    /// The shapes of X and DY, in the layout's order, and of DW.
    pub shapes: [[usize; 4]; 3],
}

impl ConvolutionFlags {
    fn convolution(&self) -> Result<Convolution> {
        let convolution =
            Convolution::new(self.filter.context("NxHxWxCxK is a convolution's shape; give its --filter")?);
        let convolution = convolution.stride(self.stride).dilation(self.dilation).uneven_padding(self.pad);
        Ok(convolution.groups(self.groups).layout(self.layout))
    }

    pub fn with_shape(&self, [n, h, w, c, k]: [usize; 5]) -> Result<Layer> {
        let convolution = self.convolution()?;
        let x = convolution.layout.arrange([n, h, w, c]);
        self.with_operands(&x, &convolution.output_shape(&x, k)?)
    }

    pub fn with_operands(&self, x: &[usize], dy: &[usize]) -> Result<Layer> {
        let convolution = self.convolution()?;
        let dw = convolution.gradient_shape(x, dy).map_err(|error| {
            match LAYOUTS.iter().find(|(_, layout)| convolution.layout(*layout).gradient_shape(x, dy).is_ok()) {
                Some((layout, _)) => anyhow!("{error}; they would fit with --layout {layout}"),
                None => error.into(),
            }
        })?;
        Ok(Layer { convolution, shapes: [x.try_into()?, dy.try_into()?, dw] })
    }
}

impl Layer {
    pub fn shapes(&self) -> [&[usize]; 3] {
        self.shapes.each_ref().map(|shape| &shape[..])
    }

    pub fn equation(&self, precision: Precision) -> String {
        format!("{}, {}", precision.equation(NAMES, self.shapes()), self.convolution)
    }
}
