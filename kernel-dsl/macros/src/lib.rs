//! The procedural macros of `tilewright-dsl`, which re-exports them and shows them in use.
//!
//! Each parses its input, checks it against the hardware's limits, and then generates types, descriptors and entry
//! points. None writes kernel logic: that is ordinary Rust in the DSL. After a mistake a macro still emits the type
//! that it was asked for, so that one mistake gives one message.

mod arch;
mod attention;
mod derive;
mod family;
mod fields;
mod gemm;
mod kernel;
mod pass;
mod tile;
mod wgrad;

use proc_macro::TokenStream;

/// Declares a family of GEMM kernels: one variant for each combination of its lists.
///
/// | Key | Value |
/// |---|---|
/// | `inputs` | Pairs of element types: two of `f16`, `bf16`, `tf32`, `i8` or (on `sm_80`) `f32`, or any two of `e4m3` and `e5m2`. On `sm_100a` and `sm_120a` also two of `mxfp4` or `nvfp4`, or any two of `mxfp8` and `mxfp8_e5m2` |
/// | `layouts` | Pairs of `RowMajor` and `ColMajor`, for A\[M, K\] and B\[K, N\]. 8- and 32-bit types need `(RowMajor, ColMajor)` |
/// | `accumulation` | `[Promoted]` (the default), `[Fast]` or both. It concerns only fp8 on `sm_89` and `sm_90a` |
/// | `tiles` | Tiles with the keys of [`tile!`], whose `arch` may also be `sm_89`, `sm_100a` or `sm_120a`. A tile may also override any of the three lists above |
/// | `epilogue` | A closure `\|sum, at, name: Type, ..\| value`, or a type that implements `Epilogue`. Optional |
/// | `reference` | What the epilogue means, as a closure with the same parameters in `f64`. Tests compare with it |
#[proc_macro]
pub fn gemm(input: TokenStream) -> TokenStream {
    pass::report_device_errors();
    gemm::expand(input.into(), false).into()
}

/// Declares a family of grouped GEMM kernels, whose group sizes lie on the device. It takes the keys of [`gemm!`], and
/// one more list, which a tile may also replace.
///
/// | `groups` | Serves | Layouts |
/// |---|---|---|
/// | `[M]`, the default | The forward pass, masked or not, and the input's gradient | As in `gemm!`, with a `RowMajor` A |
/// | `[K]` | The weight's gradient | `(ColMajor, RowMajor)` for 16-bit types, and `(RowMajor, ColMajor)` for others |
///
/// A tile with `gather: A` or `gather: B` reads that operand's rows through an index tensor.
#[proc_macro]
pub fn grouped_gemm(input: TokenStream) -> TokenStream {
    pass::report_device_errors();
    gemm::expand(input.into(), true).into()
}

/// Declares a family of kernels for a convolution's weight gradient: one variant for each combination of its lists.
///
/// | Key | Value |
/// |---|---|
/// | `inputs` | The element types of x and dy: two of `f16` or `bf16`, any two of `e4m3` and `e5m2`, or on `sm_80` two of `f32` or `tf32` |
/// | `layouts` | `Nhwc`, `Chwn` or both. 32-bit types need `Nhwc` |
/// | `accumulation` | `[Promoted]` (the default), `[Fast]` or both. It concerns 8-bit types only |
/// | `tiles` | Tiles with the keys below. A tile may also replace any of the three lists above |
///
/// | Key of a tile | Value | Default |
/// |---|---|---|
/// | `shape` | Rows, for pairs of a tap and a channel of x (a multiple of 64, up to 1024), and columns, for the channels of dy (32, 64 or 128). A launch may leave rows unused at no cost | |
/// | `stages` | The stages of the ring, which divide shared memory equally: 2 to 8 | 4, and 3 on `sm_80` |
/// | `consumers` | The warpgroups that multiply: 1, 2 or 3 | The most that share the rows evenly; 2 on `sm_80` |
/// | `arch` | `sm_90a` or `sm_80` | `sm_90a` |
#[proc_macro]
pub fn conv_wgrad(input: TokenStream) -> TokenStream {
    pass::report_device_errors();
    wgrad::expand(input.into()).into()
}

/// Declares a variant of flash attention: kernels for its forward and backward passes, for both architectures.
///
/// | Key | Value |
/// |---|---|
/// | `inputs` | `f16`, `bf16` or both |
/// | `heads` | Head sizes: any of 64, 128 and 256 |
/// | `arguments` | `[name: Type, ..]`: up to 7 numbers, structs or `View`s, which the closures below may use. Optional |
/// | `mask` | `\|at\| start..end`: the keys that a query sees. Neither end may fall as `at.query` rises. By default, all |
/// | `score` | `\|score, at\| ..`: a function of each scaled `Score`, ahead of the softmax. Optional |
/// | `reference` | `\|score, at\| ..`: the same in `f64` as an `Option`, with `None` for a hidden key. Tests compare with it |
#[proc_macro]
pub fn attention(input: TokenStream) -> TokenStream {
    pass::report_device_errors();
    attention::expand(input.into()).into()
}

/// Declares tile shapes as types, such as `pub Wide = { shape: [128, 256], cluster: [2, 1] };`.
///
/// | Key | Value | Default |
/// |---|---|---|
/// | `shape` | Rows (64, 128, 192 or 256) and columns (a multiple of 16, up to 256) | |
/// | `stages` | The slots of the operand ring, at least 2 | As many as fit, up to 8 |
/// | `cluster` | The blocks that share operands, along M and N: up to 4 in all | `[1, 1]` |
/// | `consumers` | The warpgroups that multiply: 1, 2 or 3 | 1 for 64 rows, 3 for 192, else 2 |
/// | `schedule` | `Cooperative`: the consumers share a tile's rows. `PingPong`: two take whole tiles in turn. `Unified`, in an `sm_80` family: one also loads | `Cooperative` |
/// | `arch` | `sm_90a`: Hopper. `sm_80`: every GPU from Ampere on, with no cluster and no ping-pong | `sm_90a` |
/// | `gather` | `A` or `B`, if that operand is `Gathered` or `Im2col`. The producer is then a whole warpgroup | None |
#[proc_macro]
pub fn tile(input: TokenStream) -> TokenStream {
    pass::report_device_errors();
    tile::expand(input.into()).into()
}

/// Makes a function a kernel, and declares a type of the same name by which the host launches it.
///
/// Its first parameter says what it works on: a `Row` or a `Tile` of the output, a `Block<T>` of tensor-core tiles, or a
/// `Team` for a chain. With none of those, each thread runs it, and it may take `SharedMemory` first.
///
/// | Option | Meaning |
/// |---|---|
/// | `for T in [f16, bf16]`, `for N in [4, 8]` | The instances to compile, with one list for each generic parameter |
/// | `arch: [sm_80, sm_90a]` | The architectures to compile for; a device loads the one that suits it best. By default a `Row` kernel has both, a `Block` kernel its tile's, and any other the builder's |
/// | `pdl` | A per-thread kernel for `sm_90a` is launched before the stream's previous kernel ends, and waits for it first. Kernels over rows and tiles always are |
#[proc_macro_attribute]
pub fn kernel(attribute: TokenStream, item: TokenStream) -> TokenStream {
    pass::report_device_errors();
    kernel::expand(attribute.into(), item.into()).into()
}

/// Lets a kernel take a struct, or an enum without fields, by value. The host passes a reference to it.
///
/// The type must be `Copy`. Its fields are numbers, `bool`, `usize`, arrays, and other types with this derive.
#[proc_macro_derive(Parameter)]
pub fn parameter(item: TokenStream) -> TokenStream {
    pass::report_device_errors();
    derive::expand(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
