//! The times that tuning measured, and the file that keeps them.

pub(crate) mod file;
pub(crate) mod key;
pub(crate) mod store;

pub(super) use self::key::identity;
pub(crate) use self::key::{Key, Label, Timed};
pub(crate) use self::store::Store;
