//! A launch file to fill in, made from a kernel's declaration.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use tilewright_sim::{Entry, Module, Param};

use crate::console;

const DEFAULT_BLOCK: [u32; 3] = [128, 1, 1];
const TENSOR_MAP_BYTES: usize = 128;

/// Where a compiler marks no parameter as a pointer, each 64-bit integer is taken for one.
fn argument(index: usize, param: &Param, marks_pointers: bool) -> String {
    let Param { name, type_name, bytes, alignment, is_pointer, .. } = param;
    let buffer = format!(r#""buffer": "arg{index}.npy""#);
    let is_scalar = type_name[1..].parse() == Ok(8 * bytes) && *bytes <= 8;
    let keys = match (&type_name[..1], bytes) {
        ("b" | "u", 8) if is_scalar && (*is_pointer || !marks_pointers) => buffer,
        ("f", 4 | 8) if is_scalar => format!(r#""{type_name}": 0.0"#),
        (class, _) if is_scalar => format!(r#""{}{}": 0"#, if class == "s" { 'i' } else { 'u' }, 8 * bytes),
        (_, &TENSOR_MAP_BYTES) if *alignment >= 64 => {
            format!(r#"{buffer}, "tensor_map": {{"type": "f16", "dims": [64, 64], "strides": [128], "box": [64, 64]}}"#)
        }
        _ => r#""struct": []"#.to_owned(),
    };
    let declaration = if is_scalar { format!(".{type_name} {name}") } else { format!("{name}, {bytes} bytes") };
    format!(r#"    {{{keys}, "about": {}}}"#, json!(declaration))
}

pub fn print(path: &Path, module: &Module, name: Option<&str>) -> Result<()> {
    let names: Vec<_> = module.entries().iter().map(Entry::name).collect();
    let entry = module.entries().iter().find(|entry| name.is_none_or(|name| name == entry.name()));
    let entry = entry.with_context(|| match name {
        Some(name) => format!("{} has no kernel `{name}`; it has {names:?}", path.display()),
        None => format!("{} has no kernel", path.display()),
    })?;
    if name.is_none() && names.len() > 1 {
        console::tell(format_args!("tilewright: this is for the first of {names:?}; --entry chooses another"));
    }
    let marks_pointers = entry.params().iter().any(|param| param.is_pointer);
    let arguments = entry.params().iter().enumerate().map(|(index, param)| argument(index, param, marks_pointers));
    let lines = [
        format!(r#""ptx": {}"#, json!(path.to_string_lossy())),
        format!(r#""entry": {}"#, json!(entry.name())),
        r#""grid": [1, 1, 1]"#.to_owned(),
        format!(r#""block": {:?}"#, entry.required_block().or(entry.largest_block()).unwrap_or(DEFAULT_BLOCK)),
        r#""shared_bytes": 0"#.to_owned(),
        format!("\"args\": [\n{}\n  ]", arguments.collect::<Vec<_>>().join(",\n")),
    ];
    console::print(format_args!("{{\n  {}\n}}", lines.join(",\n  ")))
}
