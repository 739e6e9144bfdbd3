//! Issuing asynchronous copies, waiting for their groups, and editing tensor maps.

use crate::decode::combine;
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::geometry::coordinates;
use crate::machine::state::copy::{PendingCopy, Work};
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, SharedPointer};
use crate::numeric::types::Type;
use crate::program::{Address, AsyncCopy, MapField, Prefix, Queue, Signal, Source, TensorCoords, lanes_of};
use crate::tensor_map::{ElementType, MAX_RANK, MapFields, OobFill, Swizzle};
use crate::tma::{Direction, IllegalCopy, TiledCopy};

/// Once a thread has this many copies in flight, its oldest land without a wait. This bounds the host's memory.
const MAX_PENDING: usize = 1024;
/// A copy counts against the step limit as one more step for every so many bytes.
const BYTES_PER_STEP: u32 = 256;
const MAP_BYTES: usize = 128;
const MAP_ALIGNMENT: usize = 64;

fn element_type(element: ElementType) -> Type {
    let name = match element {
        ElementType::U8 | ElementType::U4 | ElementType::U4Padded | ElementType::U6Padded => "u8",
        ElementType::U16 => "u16",
        ElementType::U32 => "u32",
        ElementType::I32 => "s32",
        ElementType::U64 => "u64",
        ElementType::I64 => "s64",
        ElementType::F16 => "f16",
        ElementType::Bf16 => "bf16",
        ElementType::F64 => "f64",
        ElementType::F32 | ElementType::F32Ftz | ElementType::Tf32 | ElementType::Tf32Ftz => "f32",
    };
    Type::named(name).unwrap_or(Type::U32)
}

impl Turn<'_, '_> {
    pub fn copy(&mut self, copy: &AsyncCopy) -> Outcome {
        if let AsyncCopy::PublishMap { .. } = copy {
            self.on_warp_sync(self.active);
        }
        lanes_of(self.issuing_lanes(copy)).try_for_each(|lane| self.copy_in_lane(copy, lane))?;
        if let AsyncCopy::Wait { queue, .. } = *copy {
            self.on_group_wait(queue);
        }
        Ok(())
    }

    /// Lanes that give one bulk store the same operands make one store, as a whole warp does in CUTLASS's epilogues.
    fn issuing_lanes(&self, copy: &AsyncCopy) -> u32 {
        let operands = match copy {
            AsyncCopy::TensorStore { map, at, from, reduce: None } => {
                [&[map.base, from.base], &at.coordinates[..], at.offsets.as_deref().unwrap_or_default()].concat()
            }
            AsyncCopy::Bulk { to, from, bytes, reduce: None, signal: None } => vec![to.base, from.base, *bytes],
            _ => return self.active,
        };
        lanes_of(self.active).fold(0, |issuers, lane| {
            let repeats = |other| operands.iter().all(|&it| self.value(it, lane) == self.value(it, other));
            issuers | u32::from(!lanes_of(issuers).any(repeats)) << lane
        })
    }

    fn copy_in_lane(&mut self, copy: &AsyncCopy, lane: usize) -> Outcome {
        match *copy {
            AsyncCopy::CpAsync { to, from, bytes, prefix } => {
                let read_bytes = match prefix {
                    Prefix::Bytes(count) => self.value(count, lane) as u32,
                    Prefix::NoneIf(skips) => bytes * (!self.value(skips, lane) as u32 & 1),
                };
                if read_bytes > bytes {
                    fault!(IllegalInstruction, "lane {lane} reads {read_bytes} bytes for a copy of {bytes}");
                }
                let to = Pointer::Shared(self.shared_pointer(to, lane, bytes as usize)?);
                let from = self.pointer(from, lane, if read_bytes == 0 { 1 } else { bytes as usize })?;
                self.enqueue(lane, Queue::CpAsync, Work::Linear { to, from, bytes, read_bytes, reducer: None })
            }
            AsyncCopy::Bulk { to, from, bytes, ref reduce, signal } => {
                let (from, bytes) = (self.pointer(from, lane, 16)?, self.value(bytes, lane) as u32);
                if !bytes.is_multiple_of(16) {
                    fault!(Misaligned, "a bulk copy of {bytes} bytes, which is not a multiple of 16");
                }
                let reducer = || reduce.as_ref().map(|(ty, combine)| (ty.bytes() as usize, combine.clone()));
                let work = |to| Work::Linear { to, from, bytes, read_bytes: bytes, reducer: reducer() };
                let Some(signal) = signal else {
                    return self.enqueue(lane, Queue::Bulk, work(self.pointer(to, lane, 16)?));
                };
                self.send_to_blocks(lane, self.shared_pointer(to, lane, 16)?, signal, &|to| work(Pointer::Shared(to)))
            }
            AsyncCopy::TensorLoad { to, map, ref at, signal } => {
                let to = self.shared_pointer(to, lane, 1)?;
                let (copy, _) = self.tiled_copy(lane, map, Direction::Load, at, to)?;
                self.send_to_blocks(lane, to, signal, &|to| Work::TensorLoad { copy, rank: to.rank })
            }
            AsyncCopy::TensorStore { map, ref at, from, reduce } => {
                let from = self.shared_pointer(from, lane, 1)?;
                let (copy, element) = self.tiled_copy(lane, map, Direction::Store, at, from)?;
                self.grid.counters[self.path.pc as usize].is_exact = element_type(element).float().is_none();
                let flushes = matches!(element, ElementType::F32Ftz | ElementType::Tf32Ftz);
                if reduce.is_some() && element.bits() < 8 {
                    fault!(IllegalTensorMap, "a reducing copy cannot take 4-bit values");
                }
                let reducer =
                    reduce.map(|op| (element.bits() as usize / 8, combine(op, element_type(element), flushes)));
                self.enqueue(lane, Queue::Bulk, Work::TensorStore { copy, reducer })
            }
            AsyncCopy::Remote { to, ref values, ty, ref combine, barrier } => {
                let size = ty.bytes() as usize;
                let element = |&value: &Source| self.value(value, lane).to_le_bytes().into_iter().take(size);
                let bytes: Vec<u8> = values.iter().flat_map(element).collect();
                let to = Pointer::Shared(self.shared_pointer(to, lane, bytes.len())?);
                let work = Work::Values { to, bytes, reducer: combine.clone().map(|combine| (size, combine)) };
                self.signal_with(lane, work, self.shared_pointer(barrier, lane, 8)?, None)
            }
            AsyncCopy::CancelCluster { to, barrier, is_multicast } => {
                let geometry = &self.grid.geometry;
                let cancelled = self
                    .grid
                    .waiting
                    .next()
                    .map(|index| geometry.block_index(coordinates(index, geometry.clusters()), 0));
                let answer = cancelled.map_or([0; 4], |[x, y, z]| [x, y, z, 1]).map(u32::to_le_bytes).concat();
                let multicast = is_multicast.then_some(Source::Constant((1 << self.cluster.blocks.len()) - 1));
                let work = |to| Work::Values { to: Pointer::Shared(to), bytes: answer.clone(), reducer: None };
                self.send_to_blocks(
                    lane,
                    self.shared_pointer(to, lane, 16)?,
                    Signal { barrier, multicast, is_pair: false },
                    &work,
                )
            }
            AsyncCopy::Commit(queue) => {
                self.groups(lane, queue).commit();
                // A group normally lands as late as possible. A seeded schedule sometimes lands it at once.
                if self.grid.schedule.choose(4) == 3 { self.wait_for_groups(lane, queue, 0) } else { Ok(()) }
            }
            AsyncCopy::Wait { queue, pending, commits } => {
                let groups = self.groups(lane, queue);
                if commits {
                    groups.commit();
                }
                groups.await_all_but(pending);
                self.wait_for_groups(lane, queue, pending)
            }
            AsyncCopy::EditMap { map, field, value } => self.edit_map(lane, map, field, self.value(value, lane)),
            AsyncCopy::PublishMap { to, from } => {
                let bytes = self.load_map(self.pointer(from, lane, MAP_BYTES)?, lane)?;
                self.store(self.pointer(to, lane, MAP_BYTES)?, lane, &bytes)
            }
        }
    }

    fn count_copy(&mut self, work: &Work, reads: bool) {
        self.grid.summary.count_copy(work, reads);
        if let Some(profiler) = &mut self.grid.profiler {
            profiler.note_copy(work);
        }
    }

    fn enqueue(&mut self, lane: usize, queue: Queue, work: Work) -> Outcome {
        self.grid.schedule.spend((work.bytes() / BYTES_PER_STEP).into())?;
        let serial = self.groups(lane, queue).issued + 1;
        self.on_grouped_copy(lane, queue, serial, &work)?;
        self.count_copy(&work, true);
        let transfer = PendingCopy { origin: self.origin(), work, barrier: None };
        let groups = self.groups(lane, queue);
        groups.issued = serial;
        groups.pending.push_back((groups.committed, transfer));
        let owner = (self.warp.rank, self.thread(lane), queue);
        self.cluster.land_groups(self.grid, owner, &|groups, _| groups.pending.len() > MAX_PENDING)
    }

    fn wait_for_groups(&mut self, lane: usize, queue: Queue, pending: u64) -> Outcome {
        let owner = (self.warp.rank, self.thread(lane), queue);
        self.cluster.land_groups(self.grid, owner, &|groups, group| groups.committed - group > pending)
    }

    pub fn send(&mut self, transfer: PendingCopy) -> Outcome {
        self.grid.schedule.spend((transfer.work.bytes() / BYTES_PER_STEP).into())?;
        self.grid.schedule.progress();
        self.cluster.in_flight.push((self.grid.schedule.due(), transfer));
        Ok(())
    }

    /// Issues a copy that signals `barrier`. In a multicast, `part` is the index of this destination block.
    fn signal_with(&mut self, lane: usize, work: Work, barrier: SharedPointer, part: Option<usize>) -> Outcome {
        self.on_mbarrier_copy(lane, barrier, &work, part.is_some())?;
        self.count_copy(&work, part.unwrap_or(0) == 0);
        self.send(PendingCopy { origin: self.origin(), work, barrier: Some(barrier) })
    }

    /// A multicast writes, and signals, at the same offsets in every block of its mask.
    fn send_to_blocks(
        &mut self,
        lane: usize,
        to: SharedPointer,
        signal: Signal,
        work: &dyn Fn(SharedPointer) -> Work,
    ) -> Outcome {
        let barrier = self.shared_pointer(signal.barrier, lane, 8)?;
        // In a CTA pair, the block that is signalled is the even or the odd one, as the mbarrier's address says.
        let signalled = |rank: usize| if signal.is_pair { rank & !1 | barrier.rank & 1 } else { rank };
        let Some(mask) = signal.multicast else {
            if barrier.rank != signalled(to.rank) {
                fault!(IllegalInstruction, "a copy to the block of rank {} signals rank {}", to.rank, barrier.rank);
            }
            return self.signal_with(lane, work(to), barrier, None);
        };
        lanes_of((self.value(mask, lane) as u16).into()).enumerate().try_for_each(|(part, rank)| {
            let barrier = SharedPointer { rank: signalled(rank), ..barrier };
            self.signal_with(lane, work(SharedPointer { rank, ..to }), barrier, Some(part))
        })
    }

    fn load_map(&mut self, ptr: Pointer, lane: usize) -> Outcome<[u8; MAP_BYTES]> {
        let mut bytes = [0; MAP_BYTES];
        self.load(ptr, lane, &mut bytes).map(|()| bytes)
    }

    fn tensor_map(&mut self, lane: usize, ptr: Pointer) -> Outcome<MapFields> {
        match self.load_map(ptr, lane)?.first_chunk().and_then(MapFields::from_bytes) {
            Some(fields) => Ok(fields),
            None => fault!(IllegalTensorMap, "the operand is not a tensor map that `TensorMap::encode` made"),
        }
    }

    fn tiled_copy(
        &mut self,
        lane: usize,
        map: Address,
        direction: Direction,
        at: &TensorCoords,
        shared: SharedPointer,
    ) -> Outcome<(TiledCopy, ElementType)> {
        let ptr @ Pointer::Device(_) = self.pointer(map, lane, MAP_ALIGNMENT)? else {
            fault!(IllegalTensorMap, "a tensor map must be in global memory, a constant or a kernel parameter");
        };
        let map = self.tensor_map(lane, ptr)?;
        map.check().map_err(|error| Finding::new(FindingKind::IllegalTensorMap, error.to_string()))?;
        let coordinates: Vec<_> = at.coordinates.iter().map(|&at| self.value(at, lane) as i32).collect();
        let copy = match &at.offsets {
            None => TiledCopy::new(&map, direction, &coordinates, shared.offset),
            Some(offsets) => {
                let offsets: Vec<_> = offsets.iter().map(|&offset| self.value(offset, lane) as u16).collect();
                TiledCopy::im2col(&map, direction, &coordinates, &offsets, shared.offset)
            }
        };
        match copy {
            Ok(copy) => {
                let span = copy.shared_span();
                self.block().shared.range("TMA copy", span.start, span.len()).map(|_| (copy, map.element))
            }
            Err(error @ IllegalCopy::SharedAlignment(_)) => fault!(Misaligned, "{error}"),
            Err(error @ IllegalCopy::TooLarge { .. }) => fault!(OutOfBounds, "{error}"),
            Err(error @ (IllegalCopy::Rank { .. } | IllegalCopy::Mode)) => fault!(IllegalTensorMap, "{error}"),
            Err(error) => fault!(IllegalInstruction, "{error}"),
        }
    }

    fn edit_map(&mut self, lane: usize, map: Address, field: MapField, value: u64) -> Outcome {
        use ElementType::*;
        /// In the instruction's order, which is not the driver's.
        const ELEMENTS: [ElementType; 16] =
            [U8, U16, U32, I32, U64, I64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz, U4, U4Padded, U6Padded];
        fn nth<T: Copy>(choices: &[T], index: u64) -> Outcome<T> {
            match choices.get(index as usize) {
                Some(&choice) => Ok(choice),
                None => fault!(IllegalTensorMap, "{index} is not a value of this field of a tensor map"),
            }
        }
        let ptr = self.pointer(map, lane, MAP_BYTES)?;
        // A kernel may build a map from nothing, by zeroing it and then setting each field.
        let is_blank = self.load_map(ptr, lane)? == [0; MAP_BYTES];
        let mut map = if is_blank { MapFields::BLANK } else { self.tensor_map(lane, ptr)? };
        if map.corners.is_some() {
            fault!(IllegalTensorMap, "`tensormap.replace` edits only tiled maps, and this one is im2col");
        }
        match field {
            MapField::Address => map.address = value,
            MapField::Rank => map.rank = nth(&[1, 2, 3, 4, MAX_RANK], value)?,
            MapField::Dim(axis) => map.dims[axis] = (value as u32).into(),
            MapField::Stride(axis) => map.strides[axis] = value,
            MapField::BoxDim(axis) => map.box_dims[axis] = value as u32,
            MapField::ElementStride(axis) => map.element_strides[axis] = value as u32,
            MapField::Element => map.element = nth(&ELEMENTS, value)?,
            MapField::Swizzle => map.swizzle = nth(&Swizzle::ALL, value)?,
            MapField::Fill => map.oob_fill = nth(&[OobFill::Zero, OobFill::Nan], value)?,
            MapField::Interleave => {}
        }
        self.store(ptr, lane, &map.to_bytes())
    }
}
