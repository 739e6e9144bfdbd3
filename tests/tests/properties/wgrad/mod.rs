//! A convolution's weight gradient.

mod variants;
