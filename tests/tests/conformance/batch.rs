//! Kernels that share a module and an input, and how they run on the simulator.

use tilewright_codegen::{Arch, Ptxas};
use tilewright_sim::{Config, ElementType, Gpu, Launch, Module, Swizzle, TensorMap};
use tilewright_skip::{Need, skip};

pub const SHARED_BYTES: u32 = 16 << 10;
/// What the output holds before a kernel runs.
pub const UNWRITTEN: u8 = 0xA5;

/// Describes each form that differs, from the input, the simulator's output and the GPU's.
pub type Compare = Box<dyn Fn(&[u8], &[u8], &[u8]) -> Vec<String>>;

/// A tensor map of the input as dense 16-bit elements.
pub struct Map {
    pub dims: Vec<u64>,
    /// For im2col, the channels and the pixels.
    pub box_dims: Vec<u32>,
    pub steps: Vec<u32>,
    pub corners: Option<Vec<[i32; 2]>>,
    pub swizzle: Swizzle,
}

/// One kernel. The registers `in`, `out`, `map`, `tid`, `cta`, `index` (in the grid) and `smem` are set for its body.
pub struct Case {
    pub body: String,
    pub blocks: u32,
    pub threads: u32,
    pub output_bytes: usize,
    pub map: Option<Map>,
    pub compare: Compare,
}

pub struct Batch {
    pub name: &'static str,
    pub forms: usize,
    pub input: Vec<u8>,
    pub cases: Vec<Case>,
}

/// The `index`th little-endian number of `size` bytes.
pub fn element(bytes: &[u8], size: usize, index: usize) -> u64 {
    bytes[size * index..][..size].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte))
}

impl Map {
    pub fn strides(&self) -> Vec<u64> {
        (1..self.dims.len()).map(|axis| 2 * self.dims[..axis].iter().product::<u64>()).collect()
    }

    fn simulated(&self, address: u64) -> [u8; 128] {
        let (Self { dims, box_dims, .. }, strides) = (self, &self.strides());
        let map = match &self.corners {
            Some(corners) => {
                TensorMap::im2col(ElementType::U16, address, dims, strides, corners, box_dims[0], box_dims[1])
            }
            None => TensorMap::new(ElementType::U16, address, dims, strides, box_dims),
        };
        map.element_strides(&self.steps).swizzle(self.swizzle).encode().unwrap()
    }
}

impl Batch {
    /// The module, in which case n is the entry `case_n`.
    pub fn ptx(&self) -> String {
        let entries = self.cases.iter().enumerate().map(|(index, Case { body, .. })| {
            format!(
                ".visible .entry case_{index}(.param .u64 p0, .param .u64 p1, .param .align 64 .b8 p2[128]) {{
                .reg .b64 in, out, map; .reg .b32 tid, cta, index, smem;
                ld.param.u64 in, [p0]; ld.param.u64 out, [p1]; mov.b64 map, p2; cvta.param.u64 map, map;
                mov.u32 tid, %tid.x; mov.u32 cta, %ctaid.x; mov.u32 index, %ntid.x; mad.lo.u32 index, index, cta, tid;
                mov.u32 smem, dynamic;
                {body}
                ret;
                }}\n"
            )
        });
        let header = ".version 8.7\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 dynamic[];\n";
        header.to_owned() + &entries.collect::<String>()
    }

    /// The output of each case.
    pub fn simulate(&self) -> Vec<Vec<u8>> {
        let module = Module::parse(&self.ptx()).unwrap();
        assert_eq!(module.unsupported().collect::<Vec<_>>(), []);
        let mut gpu = Gpu::new(Config::default().checks(false));
        let input = gpu.alloc(self.input.len() as u64).unwrap();
        gpu.write(input, &self.input).unwrap();
        let run = |(index, case): (usize, &Case)| {
            let mut bytes = vec![UNWRITTEN; case.output_bytes];
            let output = gpu.alloc(bytes.len() as u64).unwrap();
            gpu.write(output, &bytes).unwrap();
            let map = case.map.as_ref().map_or([0; 128], |map| map.simulated(input));
            let launch = Launch::new([case.blocks, 1, 1], [case.threads, 1, 1]).shared_bytes(SHARED_BYTES);
            let parameters: [&[u8]; 3] = [&input.to_le_bytes(), &output.to_le_bytes(), &map];
            gpu.launch(&module, &format!("case_{index}"), &launch, &parameters).unwrap_or_else(|it| panic!("{it}"));
            gpu.read(output, &mut bytes).unwrap();
            assert!(bytes.iter().any(|&byte| byte != UNWRITTEN), "nothing was written by {}", case.body);
            bytes
        };
        self.cases.iter().enumerate().map(run).collect()
    }

    pub fn assemble(&self) {
        let Some(ptxas) = Ptxas::find().or_else(|| skip(Need::Ptxas)) else { return };
        ptxas.assemble(&self.ptx(), Arch::Sm90a).expect(self.name);
    }
}
