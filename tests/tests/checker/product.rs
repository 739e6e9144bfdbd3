//! Small products that take a variant through several tiles, laps of its ring, and a tile cut along K.

use tilewright::{Device, Error, Finding, Gemm, GemmVariant, Result, SimulatorOptions};
use tilewright_dsl::GemmFamily;
use tilewright_tests::families::OddTiles;

pub const PLAIN: &str = "odd_tiles_bf16_rc_64x16_s2";
pub const PING_PONG: &str = "odd_tiles_bf16_rc_64x48_s3_pp";
pub const CLUSTERED: &str = "odd_tiles_bf16_rc_192x96_s3_c1x2";
pub const PROMOTED: &str = "odd_tiles_e4m3_rc_64x48_s3_pp";

/// Five tiles on two clusters leave one to be cut.
const TILES: usize = 5;
const CLUSTERS: u32 = 2;
const K_BYTES: usize = 8 * 128;

fn variant(name: &str) -> &'static GemmVariant {
    OddTiles::variants().iter().find(|variant| variant.name == name).expect("the variant exists")
}

pub fn options(name: &str, seed: u64) -> SimulatorOptions {
    SimulatorOptions::default().sm_count(CLUSTERS * variant(name).tile.cluster_blocks()).seed(seed)
}

pub fn shape(name: &str) -> [usize; 3] {
    let tile = variant(name).tile;
    let k = if name == PROMOTED { K_BYTES } else { K_BYTES / 2 };
    [TILES * (tile.rows * tile.cluster[0]) as usize, (tile.cols * tile.cluster[1]) as usize, k]
}

pub fn run(device: &Device, name: &str) -> Result<()> {
    let [m, n, k] = shape(name);
    let dtype = variant(name).inputs.0;
    let matrix = |rows: usize| {
        let bytes: Vec<u8> = (0..rows * K_BYTES).map(|index| 0x30 + (index % 13) as u8).collect();
        device.upload_bytes(dtype, &bytes, [rows, k])
    };
    let (a, b, d) = (matrix(m)?, matrix(n)?.t(), device.zeros::<f32>([m, n])?);
    let gemm = Gemm::new(&a, &b).family::<OddTiles>(()).variant(name).split(2);
    assert_eq!(gemm.plan(&d)?.split(), 2);
    gemm.run_into(&d)
}

pub fn finding_of(result: Result<()>) -> Option<Box<Finding>> {
    match result {
        Ok(()) => None,
        Err(Error::Fault { finding, .. }) => Some(finding),
        Err(other) => panic!("{other}"),
    }
}
