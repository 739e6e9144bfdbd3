//! The size of a product on the command line.

/// Reads `MxNxK`.
pub fn parse(text: &str) -> Result<[usize; 3], &'static str> {
    let sizes: Option<Vec<usize>> = text.split(['x', 'X', '×', ',']).map(|size| size.trim().parse().ok()).collect();
    sizes.and_then(|sizes| sizes.try_into().ok()).ok_or("a shape is MxNxK, as in 512x512x512")
}
