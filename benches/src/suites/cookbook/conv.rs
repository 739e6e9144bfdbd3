//! The cookbook's forward convolution.

use serde_json::json;
use tilewright::{Arch, Convolution, DType, Result, Stream};
use tilewright_cookbook::{FewFilters, ManyFilters, PortableFilters, conv};

use super::{Peer, Prepared, dot, is_close};

const SIDE: usize = 3;

/// A 3x3 convolution with a padding of 1.
#[derive(Clone, Copy, Debug)]
pub struct ForwardConv {
    /// The images' N, H, W and C.
    pub x: [usize; 4],
    /// The output's channels.
    pub filters: usize,
    /// The stride along both axes.
    pub stride: usize,
}

impl ForwardConv {
    /// Layers of VGG and ResNet at training batch sizes.
    pub(super) const SUITE: [Self; 5] = [
        Self { x: [64, 56, 56, 256], filters: 256, stride: 1 },
        Self { x: [128, 28, 28, 512], filters: 512, stride: 1 },
        Self { x: [256, 28, 28, 128], filters: 128, stride: 1 },
        Self { x: [256, 28, 28, 256], filters: 256, stride: 2 },
        Self { x: [128, 56, 56, 256], filters: 512, stride: 2 },
    ];

    pub(super) fn name(&self) -> String {
        let Self { x: [n, h, w, c], filters, stride } = self;
        format!("conv-{n}x{h}x{w}x{c}-k{filters}-s{stride}")
    }

    /// The M, N and K of the implicit GEMM.
    pub(super) fn gemm_shape(&self) -> [usize; 3] {
        let Self { x: [n, h, w, c], filters, stride } = *self;
        [n * h.div_ceil(stride) * w.div_ceil(stride), filters, SIDE * SIDE * c]
    }

    pub(super) fn prepare(self, stream: &Stream, portable: bool) -> Result<Prepared> {
        let (device, [m, n, k], [images, height, width, channels]) = (stream.device(), self.gemm_shape(), self.x);
        let (x, filters, y) = (
            device.random(DType::BF16, self.x, 1)?,
            device.random(DType::BF16, [n, k], 2)?,
            device.empty(DType::BF16, [m, n])?,
        );
        let patches = x.im2col(Convolution::new([SIDE; 2]).stride([self.stride; 2]).padding([1, 1]))?;
        let is_portable = device.best_arch(portable) == Arch::Sm80;
        let variant = if is_portable {
            "PortableFilters"
        } else if n >= 256 {
            "ManyFilters"
        } else {
            "FewFilters"
        };
        let (own, weights, output) = (stream.clone(), filters.t(), y.clone());
        let launch = move || {
            let (device, arguments) = (own.device(), (&patches, &weights, &output));
            match (is_portable, n >= 256) {
                (true, _) => device.kernel::<conv<PortableFilters>>()?.on(&own).run(arguments),
                (_, true) => device.kernel::<conv<ManyFilters>>()?.on(&own).run(arguments),
                _ => device.kernel::<conv<FewFilters>>()?.on(&own).run(arguments),
            }
        };
        launch()?;

        // The first pixel of the last image, whose taps above and to the left are padding.
        let (image, mut patch) = (x.narrow(0, images - 1..)?.to_f64()?, vec![0.0; k]);
        for (down, across) in
            [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().filter(|&(down, across)| down < height && across < width)
        {
            let pixel = &image[(down * width + across) * channels..][..channels];
            patch[((down + 1) * SIDE + across + 1) * channels..][..channels].copy_from_slice(pixel);
        }
        let exact: Vec<_> = filters.to_f64()?.chunks(k).map(|filter| dot(filter, &patch)).collect();
        let row = m - m / images;
        let is_right = is_close(&y.narrow(0, row..=row)?.to_f64()?, &exact, 1.0 / 4096.0);
        let peer = Peer::Torch(json!({ "do": "prepare-conv", "x": self.x, "filters": n, "stride": self.stride }));
        Ok(Prepared { variant, is_right, launch: Box::new(launch), peer })
    }
}
