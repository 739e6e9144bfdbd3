//! Parsers for the shapes of GEMMs and convolutions on the command line.

pub const TIMES: [char; 3] = ['x', 'X', '×'];

pub fn sizes(text: &str) -> Option<Vec<usize>> {
    text.split(|sign| sign == ',' || TIMES.contains(&sign)).map(|size| size.trim().parse().ok()).collect()
}

/// Reads `MxNxK`.
pub fn parse(text: &str) -> Result<[usize; 3], &'static str> {
    sizes(text).and_then(|sizes| sizes.try_into().ok()).ok_or("a shape is MxNxK, as in 512x512x512")
}

/// Reads `RxC`.
pub fn parse_matrix(text: &str) -> Result<[usize; 2], &'static str> {
    let shape = sizes(text).filter(|sizes| !sizes.contains(&0)).and_then(|sizes| sizes.try_into().ok());
    shape.ok_or("a shape is RxC, with at least one row and one column, as in 64x4096")
}

/// A GEMM's shape whose row count may be left out, for the group sizes to decide.
#[derive(Clone, Copy)]
pub struct OpenShape {
    pub rows: Option<usize>,
    pub n: usize,
    pub k: usize,
}

/// Reads `NxK`, with or without the rows in front.
pub fn parse_open(text: &str) -> Result<OpenShape, &'static str> {
    match sizes(text).as_deref() {
        Some(&[n, k]) => Ok(OpenShape { rows: None, n, k }),
        Some(&[rows, n, k]) => Ok(OpenShape { rows: Some(rows), n, k }),
        _ => Err("a shape is ROWSxNxK, as in 512x512x512; beside --sizes, NxK will do"),
    }
}

/// Reads `NxHxWxCxK`.
pub fn parse_convolution(text: &str) -> Result<[usize; 5], &'static str> {
    sizes(text).and_then(|sizes| sizes.try_into().ok()).ok_or(CONVOLUTION)
}

pub const CONVOLUTION: &str = "a convolution's shape is NxHxWxCxK in every layout, as in 64x56x56x64x128";

#[derive(Clone, Copy)]
pub enum AnyShape {
    Product(OpenShape),
    Convolution([usize; 5]),
}

pub fn parse_any(text: &str) -> Result<AnyShape, String> {
    let product = |_| parse_open(text).map(AnyShape::Product).map_err(|product| format!("{product}; {CONVOLUTION}"));
    parse_convolution(text).map(AnyShape::Convolution).or_else(product)
}
