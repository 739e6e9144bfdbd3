//! The values of operands, special registers included.

use crate::machine::geometry::coordinates;
use crate::machine::turn::Turn;
use crate::memory::space::{RANK_SHIFT, SHARED_BASE};
use crate::program::{Lanes, Source, Special};

/// How far `%clock` and `%globaltimer` advance in a round.
const ROUND_TICKS: u64 = 1000;

impl Turn<'_, '_> {
    #[inline]
    pub fn value(&self, source: Source, lane: usize) -> u64 {
        let own_shared = |offset: u32| (self.warp.rank as u64) << RANK_SHIFT | u64::from(offset);
        match source {
            Source::Register(register) => self.warp.registers.get(register, lane),
            Source::Negated(register) => !self.warp.registers.get(register, lane),
            Source::Constant(value) => value,
            Source::Special(special) => self.special(special, lane),
            Source::Frame(offset) => self.warp.stacks[lane].base.wrapping_add(offset).into(),
            Source::Shared(offset) => own_shared(offset),
            Source::Dynamic(offset) => own_shared(self.grid.geometry.dynamic_start.wrapping_add(offset)),
        }
    }

    #[inline]
    pub fn read(&self, source: Source, values: &mut Lanes) {
        match source {
            Source::Register(register) => self.warp.registers.read(register, values),
            Source::Constant(value) => values.fill(value),
            _ => values.iter_mut().enumerate().for_each(|(lane, value)| *value = self.value(source, lane)),
        }
    }

    /// A 32-bit operand in every lane.
    pub fn row(&self, source: Source) -> [u32; 32] {
        match source {
            Source::Register(register) => self.warp.registers.0[register.row as usize],
            _ => std::array::from_fn(|lane| self.value(source, lane) as u32),
        }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub fn truths(&self, predicate: Source) -> u32 {
        match predicate {
            Source::Negated(register) => !self.truths(Source::Register(register)),
            _ => self.row(predicate).iter().zip(0..32).fold(0, |mask, (value, lane)| mask | (value & 1) << lane),
        }
    }

    fn special(&self, special: Special, lane: usize) -> u64 {
        let (geometry, rank) = (&self.grid.geometry, self.warp.rank);
        let along = |point: [u32; 3], axis: u8| point[usize::from(axis)];
        let ticks = self.grid.schedule.round * ROUND_TICKS;
        u64::from(match special {
            Special::Thread(0) if geometry.block[1..] == [1, 1] => (self.warp.index * 32 + lane) as u32,
            Special::Thread(axis) => along(coordinates((self.warp.index * 32 + lane) as u64, geometry.block), axis),
            Special::BlockSize(axis) => along(geometry.block, axis),
            Special::Block(axis) => along(self.cluster.blocks[rank].index, axis),
            Special::GridSize(axis) => along(geometry.grid, axis),
            Special::Cluster(axis) => along(self.cluster.index, axis),
            Special::ClusterCount(axis) => along(geometry.clusters(), axis),
            Special::BlockInCluster(axis) => along(coordinates(rank as u64, geometry.cluster), axis),
            Special::ClusterSize(axis) => along(geometry.cluster, axis),
            Special::Rank => rank as u32,
            Special::RankCount => self.cluster.blocks.len() as u32,
            Special::IsExplicitCluster => geometry.is_explicit_cluster.into(),
            Special::Lane => lane as u32,
            Special::LaneMask(parts) => {
                let masks = [(1 << lane) - 1, 1 << lane, !1 << lane];
                masks.into_iter().zip(parts).filter(|&(_, wanted)| wanted).map(|(mask, _)| mask).sum::<u32>()
            }
            Special::Warp => self.warp.index as u32,
            Special::WarpCount => 64,
            Special::Sm => (self.cluster.slot * self.cluster.blocks.len() as u32 + rank as u32) % geometry.sm_count,
            Special::SmCount => geometry.sm_count,
            Special::Clock => return ticks,
            Special::ClockHigh => (ticks >> 32) as u32,
            Special::DynamicSharedBytes => geometry.shared_end - geometry.dynamic_start,
            Special::TotalSharedBytes => geometry.shared_end - SHARED_BASE,
            Special::ReservedShared(offset) => (rank as u32) << RANK_SHIFT | offset,
            Special::GridWorkspace { is_high } => (self.grid.workspace >> if is_high { 32 } else { 0 }) as u32,
            Special::Zero => 0,
        })
    }
}
