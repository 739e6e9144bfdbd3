//! Global memory: allocations with unmapped gaps between them.

use super::POISON;

const FIRST_ADDRESS: u64 = 0x7000_0000_0000;
const WORD_BYTES: usize = 4;
const ALIGNMENT: u64 = 256;
/// A launch saves what it overwrites in pieces of this size.
const PAGE_BYTES: usize = 4096;
/// Wide enough that an overrun by a few rows of a large matrix still lands in no allocation.
const GAP_BYTES: u64 = 1 << 24;

/// An allocation did not fit in the simulated device or in the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot allocate {requested} bytes on the simulated device, which has {free} free")]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The bytes asked for.
    pub requested: u64,
    /// The bytes that the device had free.
    pub free: u64,
}

/// The host named memory that is not within one live allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{bytes} bytes at {address:#x} are not within a live allocation of the simulated device")]
#[non_exhaustive]
pub struct BadAddress {
    /// The first byte named.
    pub address: u64,
    /// How many bytes were named.
    pub bytes: u64,
}

/// A mapped range of addresses.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub base: u64,
    pub bytes: Vec<u8>,
    /// Whether any byte of each word has been written. It is empty for a variable, which has an initial value.
    written: Vec<bool>,
    /// For each page that the running launch has written, its bytes and flags from before. `None` among those is a page
    /// that had never been written.
    saved: Vec<Option<Option<Box<SavedPage>>>>,
}

#[derive(Clone, Debug)]
struct SavedPage {
    bytes: Vec<u8>,
    written: Vec<bool>,
}

impl Region {
    /// A variable, all of whose bytes count as written.
    pub fn initialised(base: u64, bytes: Vec<u8>) -> Self {
        Self { base, bytes, written: Vec::new(), saved: Vec::new() }
    }

    /// The bytes and the flags of a page.
    fn page(&mut self, page: usize) -> (&mut [u8], &mut [bool]) {
        let (offset, len) = (page * PAGE_BYTES, PAGE_BYTES.min(self.bytes.len() - page * PAGE_BYTES));
        (&mut self.bytes[offset..][..len], self.written.get_mut(words(offset, len)).unwrap_or_default())
    }

    #[cold]
    fn save(&mut self, page: usize) {
        let (bytes, written) = self.page(page);
        let is_blank = !written.is_empty() && !written.contains(&true);
        let before = (!is_blank).then(|| Box::new(SavedPage { bytes: bytes.to_vec(), written: written.to_vec() }));
        self.saved.resize(self.saved.len().max(page + 1), None);
        self.saved[page] = Some(before);
    }

    fn restore(&mut self) {
        for (page, before) in std::mem::take(&mut self.saved).into_iter().enumerate() {
            match (before, self.page(page)) {
                (Some(Some(before)), (bytes, written)) => {
                    bytes.copy_from_slice(&before.bytes);
                    written.copy_from_slice(&before.written);
                }
                (Some(None), (bytes, written)) => {
                    bytes.fill(POISON);
                    written.fill(false);
                }
                (None, _) => {}
            }
        }
    }
}

fn words(offset: usize, len: usize) -> std::ops::Range<usize> {
    offset / WORD_BYTES..(offset + len).div_ceil(WORD_BYTES)
}

/// Disjoint regions, in order of address.
#[derive(Clone, Debug, Default)]
pub(crate) struct Regions(pub Vec<Region>);

impl Regions {
    fn at_or_below(&self, address: u64) -> Option<usize> {
        self.0.partition_point(|region| region.base <= address).checked_sub(1)
    }

    #[inline]
    pub fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        let region = &self.0[self.at_or_below(address)?];
        region.bytes.get(usize::try_from(address - region.base).ok()?..)?.get(..len)
    }

    /// Also marks the bytes as written. If `saves`, [`undo`](Self::undo) can bring their values back.
    #[inline]
    pub fn get_mut(&mut self, address: u64, len: usize, saves: bool) -> Option<&mut [u8]> {
        let index = self.at_or_below(address)?;
        let region = &mut self.0[index];
        let offset = usize::try_from(address - region.base).ok()?;
        region.bytes.get(offset..)?.get(..len)?;
        for page in (offset / PAGE_BYTES..(offset + len).div_ceil(PAGE_BYTES)).filter(|_| saves) {
            if region.saved.get(page).is_none_or(Option::is_none) {
                region.save(page);
            }
        }
        region.written.get_mut(words(offset, len)).unwrap_or_default().fill(true);
        Some(&mut region.bytes[offset..][..len])
    }

    /// Takes back the running launch's writes.
    pub fn undo(&mut self) {
        self.0.iter_mut().for_each(Region::restore);
    }

    /// Makes the running launch's writes final.
    pub fn keep(&mut self) {
        self.0.iter_mut().for_each(|region| region.saved = Vec::new());
    }

    /// Whether the host or any launch has written any of these bytes.
    pub fn was_written(&self, address: u64, len: usize) -> bool {
        let region = self.at_or_below(address).map(|index| &self.0[index]);
        let flags = region.and_then(|region| region.written.get(words((address - region.base) as usize, len)));
        flags.is_none_or(|flags| flags.contains(&true))
    }

    /// Says where a bad address lies relative to the nearest region.
    pub fn describe(&self, address: u64) -> String {
        let distance = |region: &&Region| {
            region.base.saturating_sub(address) + address.saturating_sub(region.base + region.bytes.len() as u64)
        };
        match self.0.iter().min_by_key(distance).filter(|region| distance(region) < GAP_BYTES / 2) {
            Some(Region { base, bytes, .. }) => {
                let offset = address.wrapping_sub(*base) as i64;
                format!("offset {offset} of the {}-byte allocation at {base:#x}", bytes.len())
            }
            None => "near no live allocation".to_owned(),
        }
    }
}

/// The allocator. Addresses are never reused, so that a use after free always faults.
#[derive(Debug)]
pub(crate) struct Heap {
    pub regions: Regions,
    next_address: u64,
    pub free_bytes: u64,
}

impl Heap {
    pub fn new(capacity: u64) -> Self {
        Self { regions: Regions::default(), next_address: FIRST_ADDRESS, free_bytes: capacity }
    }

    pub fn alloc(&mut self, requested: u64) -> Result<u64, OutOfMemory> {
        let refusal = OutOfMemory { requested, free: self.free_bytes };
        let len = usize::try_from(requested).ok().filter(|_| requested <= self.free_bytes).ok_or(refusal)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| refusal)?;
        bytes.resize(len, POISON);
        let base = self.next_address;
        self.next_address = base.checked_add(requested.next_multiple_of(ALIGNMENT) + GAP_BYTES).ok_or(refusal)?;
        self.free_bytes -= requested;
        self.regions.0.push(Region { base, bytes, written: vec![false; len.div_ceil(WORD_BYTES)], saved: Vec::new() });
        Ok(base)
    }

    pub fn free(&mut self, address: u64) -> Result<(), BadAddress> {
        let found = self.regions.0.binary_search_by_key(&address, |region| region.base);
        let index = found.map_err(|_| BadAddress { address, bytes: 0 })?;
        self.free_bytes += self.regions.0.remove(index).bytes.len() as u64;
        Ok(())
    }
}
