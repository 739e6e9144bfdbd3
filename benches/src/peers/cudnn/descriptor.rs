//! The backend API's one kind of object: attributes are set, it is finalised, and attributes are read.

use std::ptr;

use tilewright::Result;

use super::sys::{Api, Named, RawDescriptor, Value, failure};

/// A cuDNN backend descriptor. cuDNN may not copy one that is set in another, so it must outlive that other.
pub(super) struct Descriptor {
    api: &'static Api,
    kind: Named,
    pub raw: RawDescriptor,
}

impl Descriptor {
    pub fn new(api: &'static Api, kind: Named) -> Result<Self> {
        let mut raw = RawDescriptor::default();
        // SAFETY: the library writes one pointer, to `raw`.
        let status = unsafe { (api.cudnnBackendCreateDescriptor)(kind.0, &mut raw) };
        api.check(status, "cudnnBackendCreateDescriptor", kind.1).map(|()| Self { api, kind, raw })
    }

    pub fn with<T: Value>(self, attribute: Named, values: &[T]) -> Result<Self> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: `values` points to `count` elements of the C type that `T::CODE` names.
        let status = unsafe { (self.api.cudnnBackendSetAttribute)(self.raw, attribute.0, T::CODE, count, values) };
        self.api.check(status, "cudnnBackendSetAttribute", attribute.1).map(|()| self)
    }

    pub fn finalize(self) -> Result<Self> {
        // SAFETY: the descriptor is live, and so is every descriptor that was set as one of its attributes.
        let status = unsafe { (self.api.cudnnBackendFinalize)(self.raw) };
        self.api.check(status, "cudnnBackendFinalize", self.kind.1).map(|()| self)
    }

    /// Reads an attribute into `values`, and returns the count read. If `values` is empty, returns the count available.
    fn read<T: Value>(&self, attribute: Named, values: &mut [T]) -> Result<usize> {
        let (room, mut count) = (values.len() as i64, 0);
        let values = if room == 0 { ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: `values` has room for `room` elements of the C type that `T::CODE` names, or is null if `room` is 0.
        let status =
            unsafe { (self.api.cudnnBackendGetAttribute)(self.raw, attribute.0, T::CODE, room, &mut count, values) };
        self.api.check(status, "cudnnBackendGetAttribute", attribute.1).map(|()| count.max(0) as usize)
    }

    /// How many descriptors an attribute holds.
    pub fn count(&self, attribute: Named) -> Result<usize> {
        self.read::<RawDescriptor>(attribute, &mut [])
    }

    pub fn value<T: Value + Default>(&self, attribute: Named) -> Result<T> {
        let mut value = [T::default()];
        self.read(attribute, &mut value).map(|_| value[0])
    }

    pub fn values<T: Value + Default>(&self, attribute: Named, most: usize) -> Result<Vec<T>> {
        let mut values = vec![T::default(); most];
        let count = self.read(attribute, &mut values)?;
        values.truncate(count);
        Ok(values)
    }

    /// Up to `most` of the descriptors that an attribute holds. The library fills ones that the caller has made.
    pub fn children(&self, attribute: Named, kind: Named, most: usize) -> Result<Vec<Self>> {
        let mut children = (0..most).map(|_| Self::new(self.api, kind)).collect::<Result<Vec<_>>>()?;
        let count = self.read(attribute, &mut children.iter().map(|child| child.raw).collect::<Vec<_>>())?;
        children.truncate(count);
        Ok(children)
    }

    pub fn child(&self, attribute: Named, kind: Named) -> Result<Self> {
        self.children(attribute, kind, 1)?.pop().ok_or_else(|| failure(format!("{} is empty", attribute.1)))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live, and is not used again.
        unsafe { (self.api.cudnnBackendDestroyDescriptor)(self.raw) };
    }
}
