//! Unpacks the PTX that the builder embedded.

use tilewright_dsl::ptx_deltas;

use crate::Compiled;

/// The PTX of a kernel.
pub fn ptx(compiled: &Compiled) -> String {
    let bytes = miniz_oxide::inflate::decompress_to_vec_zlib(compiled.zlib_ptx);
    let mut text = Vec::new();
    ptx_deltas::decode(&bytes.expect("the builder embeds a whole zlib stream"), |piece| text.extend_from_slice(piece));
    String::from_utf8_lossy(&text).into_owned()
}
