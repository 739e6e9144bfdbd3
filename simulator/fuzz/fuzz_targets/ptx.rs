//! Any text is refused at one of its lines, or gives kernels that end in a result or a finding.
#![no_main]

use tilewright_sim::{Config, Gpu, Launch, Module};

const BUFFER_BYTES: u64 = 4096;
const MAX_PARAMETER_BYTES: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let module = match Module::parse(&text) {
        Ok(module) => module,
        Err(error) => return assert!((1..=text.split('\n').count()).contains(&(error.line as usize)), "{error}"),
    };
    for entry in module.entries().iter().take(2) {
        let mut gpu = Gpu::new(Config::default().step_limit(2000).seed(bytes.len() as u64 % 3));
        let address = gpu.alloc(BUFFER_BYTES).unwrap();
        gpu.fill(address, 0, BUFFER_BYTES).unwrap();
        let parameter = |&size: &usize| address.to_le_bytes().into_iter().cycle().take(size.min(MAX_PARAMETER_BYTES));
        let parameters: Vec<Vec<u8>> = entry.param_sizes().iter().map(|size| parameter(size).collect()).collect();
        let parameters: Vec<&[u8]> = parameters.iter().map(Vec::as_slice).collect();
        let launch = Launch::new([1; 3], [128, 1, 1]).shared_bytes(4096);
        if let Err(finding) = gpu.launch(&module, entry.name(), &launch, &parameters) {
            assert!(!finding.to_string().is_empty());
        }
    }
});
