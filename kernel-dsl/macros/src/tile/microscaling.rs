//! The block-scaled input formats of Blackwell.

/// A format whose block scales the tensor cores apply.
#[derive(Clone, Copy)]
pub struct Microscaling {
    pub format: &'static str,
    /// The name of its `ScaleBlock`.
    pub block: &'static str,
    /// The values of K in a stage, and the scales that they have in each row.
    pub depth: u32,
    pub scales: u32,
}

impl Microscaling {
    pub fn of(format: &'static str) -> Option<Self> {
        let (block, depth, scales) = match format {
            "mxfp8" | "mxfp8_e5m2" => ("Mx", 128, 4),
            "mxfp4" => ("Mx", 256, 8),
            "nvfp4" => ("Nv", 256, 16),
            _ => return None,
        };
        Some(Self { format, block, depth, scales })
    }
}
