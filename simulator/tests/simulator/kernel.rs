//! Wraps a few lines of PTX in a kernel, and runs it.

use tilewright_sim::{Config, Finding, Gpu, Launch, Module, Summary};

pub const HEADER: &str = ".version 8.7\n.target sm_90a\n.address_size 64\n";
const OUT_BYTES: usize = 1 << 16;

/// The body finds `tid`, `cta`, `smem` (the address of dynamic shared memory), `out` (a zeroed buffer), `mine` (its
/// thread's word there) and `map` (the address of a 128-byte parameter) set. At its end, `%r0` is stored to `mine`.
pub struct Kernel {
    pub gpu: Gpu,
    pub map: [u8; 128],
    pub out: u64,
    prelude: String,
    body: String,
    launch: Launch,
}

impl Kernel {
    pub fn new(body: &str) -> Self {
        Self::on(Config::default(), body)
    }

    pub fn on(config: Config, body: &str) -> Self {
        let mut gpu = Gpu::new(config);
        let out = gpu.alloc(OUT_BYTES as u64).unwrap();
        gpu.fill(out, 0, OUT_BYTES as u64).unwrap();
        let launch = Launch::new([1; 3], [1; 3]);
        Self { gpu, map: [0; 128], out, prelude: String::new(), body: body.to_owned(), launch }.shape(1, 32)
    }

    pub fn shape(self, blocks: u32, threads: u32) -> Self {
        self.launch(Launch::new([blocks, 1, 1], [threads, 1, 1]).shared_bytes(1 << 15))
    }

    pub fn cluster(self, blocks: u32) -> Self {
        let launch = self.launch.cluster([blocks, 1, 1]);
        self.launch(launch)
    }

    pub fn launch(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    /// Text for the top level of the module.
    pub fn prelude(self, prelude: &str) -> Self {
        Self { prelude: prelude.to_owned(), ..self }
    }

    pub fn upload(&mut self, bytes: &[u8]) -> u64 {
        let address = self.gpu.alloc(bytes.len() as u64).unwrap();
        self.gpu.write(address, bytes).unwrap();
        address
    }

    pub fn text(&self) -> String {
        let Self { prelude, body, .. } = self;
        format!(
            "{HEADER}.extern .shared .align 1024 .b8 dynamic[];
            {prelude}
            .visible .entry test(.param .u64 out_param, .param .align 64 .b8 map_param[128]) {{
                .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<64>, tid, cta, smem, size; .reg .b64 %d<8>, out, mine, map;
                ld.param.u64 out, [out_param]; mov.b64 map, map_param; cvta.param.u64 map, map; mov.u32 smem, dynamic;
                mov.u32 tid, %tid.x; mov.u32 cta, %ctaid.x; mov.u32 size, %ntid.x;
                mad.lo.u32 %r0, cta, size, tid; mad.wide.u32 mine, %r0, 4, out; mov.u32 %r0, 0;
                {body}
                st.global.u32 [mine], %r0;
            }}"
        )
    }

    pub fn run_module(&mut self, module: &Module) -> Result<Summary, Box<Finding>> {
        self.gpu.launch(module, "test", &self.launch, &[&self.out.to_le_bytes(), &self.map])
    }

    #[track_caller]
    pub fn run(&mut self) -> Result<Summary, Box<Finding>> {
        self.run_module(&Module::parse(&self.text()).unwrap())
    }

    pub fn read_words(&self, address: u64, count: usize) -> Vec<u32> {
        let mut bytes = vec![0; 4 * count];
        self.gpu.read(address, &mut bytes).unwrap();
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// Runs to the end, and returns the start of `out`.
    #[track_caller]
    pub fn words(&mut self, count: usize) -> Vec<u32> {
        if let Err(finding) = self.run() {
            panic!("{finding}\n{}", self.body);
        }
        self.read_words(self.out, count)
    }

    #[track_caller]
    pub fn finding(&mut self) -> Box<Finding> {
        self.run().expect_err("the kernel ran to its end")
    }
}

/// The default schedule and some shuffled ones.
pub fn schedules() -> impl Iterator<Item = Config> {
    (0..6).map(|seed| Config::default().seed(seed))
}

/// Checks the start of `out` under each of the [`schedules`].
#[track_caller]
pub fn assert_always_gives(body: &str, threads: u32, wanted: &[u32]) {
    for config in schedules() {
        assert_eq!(Kernel::on(config, body).shape(1, threads).words(wanted.len()), wanted);
    }
}

pub fn each(count: u32, value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..count).map(value).collect()
}

/// Waits for the phase of this parity to end.
pub fn wait(barrier: &str, parity: &str) -> String {
    format!(
        "{{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [{barrier}], {parity};
           @!over bra AGAIN; }}"
    )
}
