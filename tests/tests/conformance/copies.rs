//! TMA loads, tiled and im2col, at the edges of their tensors.

use tilewright_sim::Swizzle;

use crate::batch::{Batch, Case, Map, element};

const TILE_BYTES: usize = 8 << 10;
const THREADS: usize = 128;

/// Loads a box of `bytes`, and writes out the shared memory around it. `offsets` are those of an im2col load.
fn case(map: Map, coordinates: &str, offsets: &[u16], bytes: u32) -> Case {
    let names: Vec<_> = (0..offsets.len()).map(|axis| format!("h{axis}")).collect();
    let set: String = names.iter().zip(offsets).map(|(name, offset)| format!("mov.b16 {name}, {offset}; ")).collect();
    let (mode, taps) =
        if map.corners.is_some() { (".im2col", format!(", {{{}}}", names.join(", "))) } else { ("", String::new()) };
    let each_word = |code: &str| {
        (0..TILE_BYTES).step_by(4 * THREADS).map(|at| code.replace("AT", &at.to_string())).collect::<String>()
    };
    let clear = each_word("st.shared.b32 [own+AT], -1;\n");
    let save = each_word("ld.shared.b32 t, [own+AT]; st.global.b32 [out+AT], t;\n");
    let Map { dims, box_dims, steps, corners, swizzle } = &map;
    let name = format!(
        "TMA load of {box_dims:?} at [{coordinates}] + {offsets:?} in {dims:?}, steps {steps:?}, corners {corners:?}, {swizzle:?}"
    );
    // The wait gives up, so that a wrong byte count shows as a difference and does not hang the GPU.
    let body = format!(
        ".reg .b32 own, t; .reg .b16 h<3>; .reg .pred first, over; {set}
        mad.lo.u32 own, tid, 4, smem; mad.wide.u32 out, tid, 4, out; setp.eq.u32 first, tid, 0;\n{clear}
        @first mbarrier.init.shared.b64 [smem+{TILE_BYTES}], 1; fence.proxy.async; bar.sync 0;
        @first mbarrier.arrive.expect_tx.shared.b64 _, [smem+{TILE_BYTES}], {bytes};
        @first cp.async.bulk.tensor.{}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes
            [smem], [map, {{{coordinates}}}], [smem+{TILE_BYTES}]{taps};
        mov.b32 t, 0;
        AGAIN: mbarrier.test_wait.parity.shared.b64 over, [smem+{TILE_BYTES}], 0; @over bra SAVE;
        add.u32 t, t, 1; setp.lt.u32 over, t, 1000000; @over bra AGAIN; ret;
        SAVE: {save}",
        dims.len()
    );
    let compare = move |_: &[u8], simulated: &[u8], real: &[u8]| {
        let results =
            (0..TILE_BYTES / 2).map(|index| (index, [simulated, real].map(|output| element(output, 2, index))));
        let describe = |(index, [here, there]): (usize, [u64; 2])| {
            format!("{name}: element {index} is {here} here and {there} on the GPU")
        };
        results.filter(|(_, [here, there])| here != there).take(1).map(describe).collect()
    };
    let compare = Box::new(compare);
    Case { body, blocks: 1, threads: THREADS as u32, output_bytes: TILE_BYTES, map: Some(map), compare }
}

fn tiled(box_dims: [u32; 3], step: u32, swizzle: Swizzle, coordinates: &str) -> Case {
    let map =
        Map { dims: vec![72, 20, 50], box_dims: box_dims.into(), steps: vec![1, step, 1], corners: None, swizzle };
    case(map, coordinates, &[], 2 * box_dims[0] * box_dims[1].div_ceil(step) * box_dims[2])
}

/// 64 pixels of 32 channels, with the same `corners` and `step` along each spatial dimension.
fn im2col(dims: &[u64], corners: [i32; 2], step: u32, coordinates: &str, offsets: &[u16]) -> Case {
    let (steps, corners) = ([&[1][..], &vec![step; offsets.len()], &[1]].concat(), Some(vec![corners; offsets.len()]));
    let map = Map { dims: dims.to_vec(), box_dims: vec![32, 64], steps, corners, swizzle: Swizzle::Bytes64 };
    case(map, coordinates, offsets, 2 * 32 * 64)
}

pub fn batch() -> Batch {
    // Each tensor spans over 128 KiB; some drivers encode smaller ones wrongly.
    let cases = vec![
        tiled([24, 8, 2], 1, Swizzle::None, "-8, -3, 49"),
        tiled([16, 16, 2], 1, Swizzle::Bytes32, "64, 10, 0"),
        tiled([32, 9, 3], 2, Swizzle::Bytes64, "8, 15, -1"),
        tiled([64, 16, 2], 1, Swizzle::Bytes128, "16, 7, 3"),
        tiled([32, 16, 1], 1, Swizzle::Bytes128, "0, 0, 0"),
        im2col(&[48, 7, 5, 48], [-1, -1], 1, "0, -1, -1, 0", &[0, 0]),
        im2col(&[48, 7, 5, 48], [-1, -1], 1, "32, 3, 2, 5", &[2, 1]),
        im2col(&[48, 7, 5, 48], [-1, -1], 1, "0, 0, 0, 47", &[1, 1]),
        im2col(&[48, 8, 7, 32], [-1, -1], 2, "16, 3, 1, 2", &[0, 2]),
        im2col(&[48, 8, 7, 32], [0, -2], 3, "0, 0, 3, 2", &[2, 2]),
        im2col(&[48, 21, 80], [-2, 1], 1, "0, 10, 3", &[3]),
        im2col(&[48, 4, 3, 3, 48], [-1, -1], 1, "0, 1, 0, 1, 7", &[2, 0, 1]),
    ];
    let input = (0..1 << 17).flat_map(|index: u32| (index % 65_521 + 1).to_le_bytes().into_iter().take(2)).collect();
    Batch { name: "tensor copies", forms: cases.len(), input, cases }
}
