//! The procedural macros of tilewright-dsl.
