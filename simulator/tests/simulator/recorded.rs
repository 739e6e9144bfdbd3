//! Launches whose outputs were recorded on an H100.

use std::io::Write;
use std::path::Path;

use serde_json::Value;
use tilewright_sim::{Config, Gpu, Launch, Module};

fn npy_payload(path: &Path) -> Vec<u8> {
    let bytes = std::fs::read(path).unwrap();
    assert_eq!(bytes[..7], *b"\x93NUMPY\x01", "{}", path.display());
    bytes[10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]))..].to_vec()
}

fn replay(folder: &Path, config: Config) {
    let spec: Value = serde_json::from_slice(&std::fs::read(folder.join("launch.json")).unwrap()).unwrap();
    let file = |name: &Value| folder.join(name.as_str().unwrap());
    let extents = |key: &str| std::array::from_fn(|axis| spec[key][axis].as_u64().unwrap() as u32);
    let module = Module::parse(&std::fs::read_to_string(file(&spec["ptx"])).unwrap()).unwrap();
    assert_eq!(module.unsupported().next(), None);

    let (mut gpu, mut params, mut expected) = (Gpu::new(config), Vec::new(), Vec::new());
    for argument in spec["args"].as_array().unwrap() {
        params.push(if let Some(name) = argument.get("buffer") {
            let bytes = npy_payload(&file(name));
            let address = gpu.alloc(bytes.len() as u64).unwrap();
            gpu.write(address, &bytes).unwrap();
            expected.extend(argument.get("expect").map(|name| (address, file(name))));
            address.to_le_bytes().to_vec()
        } else if let Some(value) = argument["u32"].as_u64() {
            (value as u32).to_le_bytes().to_vec()
        } else {
            argument["u64"].as_u64().expect("a buffer, a u32 or a u64").to_le_bytes().to_vec()
        });
    }
    let shared_bytes = spec["shared_bytes"].as_u64().unwrap() as u32;
    let launch = Launch::new(extents("grid"), extents("block")).shared_bytes(shared_bytes);
    let params: Vec<&[u8]> = params.iter().map(Vec::as_slice).collect();
    if let Err(finding) = gpu.launch(&module, spec["entry"].as_str().unwrap(), &launch, &params) {
        panic!("{}: {finding}", folder.display());
    }

    assert!(!expected.is_empty(), "{} records no output", folder.display());
    for (address, path) in expected {
        let wanted = npy_payload(&path);
        let mut found = vec![0; wanted.len()];
        gpu.read(address, &mut found).unwrap();
        let first_difference = found.iter().zip(&wanted).position(|(found, wanted)| found != wanted);
        assert_eq!(first_difference, None, "{} with {config:?}", path.display());
    }
}

#[test]
fn recorded_launches_give_the_bits_of_an_h100() {
    let Some(data) = std::env::var_os("TILEWRIGHT_TEST_DATA") else {
        // Written directly, because the test harness hides what a passing test prints.
        let notice = "SKIPPED: recorded H100 launches; set TILEWRIGHT_TEST_DATA to the folder that holds `launches`";
        return writeln!(std::io::stderr(), "{notice}").unwrap();
    };
    let entries = std::fs::read_dir(Path::new(&data).join("launches")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        replay(&folder, Config::default());
        replay(&folder, Config::default().sm_count(1).seed(7));
    }
}
