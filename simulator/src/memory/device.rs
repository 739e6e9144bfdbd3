//! Global, constant and parameter memory, which all blocks of a launch see. Every access to them passes through here.

use super::global::Regions;
use super::space::{PARAM_BASE, Space, is_variable};
use crate::finding::{Finding, FindingKind, Outcome, fault};

pub(crate) struct DeviceMemory<'a> {
    pub heap: &'a mut Regions,
    pub variables: &'a mut Regions,
    pub params: &'a [u8],
    /// Whether writes can be undone, for the checker to replay the launch.
    pub saves: bool,
}

impl DeviceMemory<'_> {
    #[inline]
    pub fn read(&self, address: u64, len: usize) -> Outcome<&[u8]> {
        let found = if Space::of(address) == Space::Param {
            let offset = param_offset(address) as usize;
            self.params.get(offset..).and_then(|rest| rest.get(..len))
        } else {
            self.regions(address).get(address, len)
        };
        found.ok_or_else(|| self.outside("read", address, len))
    }

    #[inline]
    pub fn write(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        if matches!(Space::of(address), Space::Param | Space::Constant) {
            fault!(IllegalInstruction, "a write to {address:#x}, which is a kernel parameter or a constant");
        }
        if self.regions(address).get(address, len).is_none() {
            return Err(self.outside("write", address, len));
        }
        let regions = if is_variable(address) { &mut self.variables } else { &mut self.heap };
        Ok(regions.get_mut(address, len, self.saves).unwrap_or_default())
    }

    /// Checks that these bytes exist.
    pub fn check(&self, verb: &str, address: u64, len: usize) -> Outcome {
        self.read(address, len).map(drop).map_err(|_| self.outside(verb, address, len))
    }

    pub fn was_written(&self, address: u64, len: usize) -> bool {
        self.regions(address).was_written(address, len)
    }

    #[inline]
    fn regions(&self, address: u64) -> &Regions {
        if is_variable(address) { self.variables } else { self.heap }
    }

    #[cold]
    fn outside(&self, verb: &str, address: u64, len: usize) -> Box<Finding> {
        let place = match Space::of(address) {
            Space::Param => format!("offset {} of {} bytes of parameters", param_offset(address), self.params.len()),
            _ => self.regions(address).describe(address),
        };
        Finding::new(FindingKind::OutOfBounds, format!("a {verb} of {len} bytes at {address:#x}, which is {place}"))
    }
}

fn param_offset(address: u64) -> i64 {
    address.wrapping_sub(Space::Param.window() + PARAM_BASE) as i64
}
