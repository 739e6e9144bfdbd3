//! `explain` for convolutions, and snapshots of its choices on described cards.

use std::fmt::Write;

use tilewright::{Accumulation, ConvWgrad, Convolution, DType, DeviceDescription, ImageLayout, Tensor};

use crate::sandbox::{Sandbox, described_cards};

/// N, the side of an image, C, K, the side of the filter, its stride, and the groups. The padding is half a filter.
const LAYERS: [[usize; 7]; 10] = [
    [64, 56, 64, 64, 3, 1, 1],
    [64, 28, 128, 128, 3, 1, 1],
    [64, 7, 512, 512, 3, 1, 1],
    [64, 56, 128, 128, 3, 2, 1],
    [64, 56, 64, 256, 1, 1, 1],
    [64, 14, 1024, 256, 1, 1, 1],
    [64, 224, 3, 64, 7, 2, 1],
    [100, 14, 2048, 2048, 3, 2, 32],
    [64, 56, 144, 144, 3, 1, 144],
    [3, 512, 32, 32, 3, 1, 1],
];

fn choices(device: &DeviceDescription) -> String {
    let mut text = String::new();
    for layout in [ImageLayout::Nhwc, ImageLayout::Chwn] {
        for (title, dtype, accumulation) in [
            ("f16", DType::F16, Accumulation::Promoted),
            ("e4m3", DType::E4M3, Accumulation::Promoted),
            ("e4m3, fast", DType::E4M3, Accumulation::Fast),
        ] {
            writeln!(text, "{layout}, {title}").unwrap();
            for [n, side, c, k, taps, stride, groups] in LAYERS {
                let convolution = Convolution::new([taps; 2]).padding([taps / 2; 2]).stride([stride; 2]);
                let (convolution, x) = (convolution.groups(groups).layout(layout), layout.arrange([n, side, side, c]));
                let [x, dy] =
                    [x, convolution.output_shape(&x, k).unwrap()].map(|it| Tensor::placeholder(dtype, it).unwrap());
                let dw = Tensor::placeholder(DType::F32, [k, taps, taps, c / groups]).unwrap();
                let wgrad = ConvWgrad::new(&x, &dy, convolution).accumulation(accumulation);
                let layer = format!("{n}x{side}x{side}x{c}x{k} {taps}x{taps} s{stride} g{groups}");
                writeln!(text, "  {layer:<30} {}", wgrad.explain_for(&dw, device).unwrap().candidates[0]).unwrap();
            }
        }
    }
    text
}

#[test]
fn choices_on_described_cards() {
    for (name, device) in described_cards() {
        insta::assert_snapshot!(name, choices(&device));
    }
}

#[test]
fn explain_needs_neither_the_card_nor_the_memory() {
    let sandbox = Sandbox::new();
    let text = sandbox.run("explain --shape 64x512x512x256x256 --filter 3 --layout nchw --gpu h200", 0).0;
    for words in ["NVIDIA H200", "DY[64, 256, 510, 510]", "is copied to", "by the cost model"] {
        assert!(text.contains(words), "no `{words}` in\n{text}");
    }
    let huge = "explain --shape 4096x512x512x256x256 --filter 3 --gpu h200";
    assert!(
        sandbox.run(huge, 0).0.contains("choice")
            && sandbox.run(&format!("{huge} --layout nchw"), 2).1.contains("16 GiB")
    );
    assert!(sandbox.run("explain --shape 0x4x4x8x8 --filter 3 --gpu rtx3090", 0).0.contains("sm80"));
}
