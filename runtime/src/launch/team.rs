//! The launch of a chain kernel: its schedule, its grid, and its own kinds of parameter.

use tilewright_dsl::Divisor;
use tilewright_dsl::chain::{SequencesLayout, TeamSchedule, rows_on};
use tilewright_dsl::parameter::Kind;

use super::argument::Value;
use super::call::Call;
use super::encode::{Prefix, sequences};
use super::grid::Grid;
use crate::Arch;
use crate::device::{Function, Stream};
use crate::error::{Error, Result};

const MAX_TILES: usize = 1 << 30;

impl Call<'_> {
    /// The first `PanelsMut`'s index, and its batch, rows and tiles across. Every other must agree with those.
    fn team_extents(&self) -> Result<Option<(usize, [usize; 3])>> {
        let mut first = None;
        for (index, kind, output) in self.tensors() {
            let Kind::PanelsMut(_, width) = kind else { continue };
            let [planes, rows, cols] = output.extents();
            let extents = [planes, rows, cols.div_ceil(width.into())];
            let (source, wanted) = *first.get_or_insert((index, extents));
            if extents != wanted {
                let reason = format!(
                    "has shape {:?}, so its batch, rows and tiles across are {extents:?}, but those of {} are {wanted:?}",
                    output.shape(),
                    self.name(source)
                );
                return Err(self.refuse(index, reason));
            }
        }
        Ok(first)
    }

    fn team_schedule(&self, arch: Arch) -> Result<Option<TeamSchedule>> {
        let Some((index, [planes, rows, across])) = self.team_extents()? else { return Ok(None) };
        let given = self.pairs().iter().find(|(kind, _)| *kind == Kind::Sequences);
        let sequences = sequences(given.map_or(Value::Absent, |&(_, value)| value));
        let height = rows_on(arch) as usize;
        let down = match sequences.count as usize {
            0 => rows.div_ceil(height),
            _ if planes != 1 => {
                return Err(self.refuse(index, "has a batch axis, but packed sequences lie in one matrix".into()));
            }
            count => rows / height + count,
        };
        let tiles = planes.saturating_mul(down).saturating_mul(across);
        if tiles >= MAX_TILES {
            return Err(Error::TooLarge {
                what: format!("{}, with {tiles} tiles,", self.name(index)),
                limit: "2^30 tiles".into(),
            });
        }
        let (down, across) = (Divisor::new(down as u32), Divisor::new(across as u32));
        Ok(Some(TeamSchedule { sequences, rows: rows as u32, down, across, tiles: tiles as u32 }))
    }

    /// Queues a chain kernel. Without a `grid`, its first `PanelsMut` gives one.
    pub fn launch_team(&self, stream: &Stream, function: &Function, grid: Option<Grid>) -> Result<()> {
        let (compiled, sm_count) = (function.kernel().compiled, stream.device().description().sm_count);
        let misuse = |reason: &str| Err(Error::BadKernel { kernel: self.kernel, reason: reason.to_owned() });
        let schedule = self.team_schedule(compiled.arch)?;
        let grid = match (grid, schedule) {
            (Some(grid), Some(_)) if !grid.is_along_x() => {
                return misuse("its tiles are shared among blocks along x alone; call `run`");
            }
            (Some(grid), _) => grid,
            (None, None) => {
                return misuse("it has no `PanelsMut`, so it needs a grid; call `launch` with `Grid::blocks`");
            }
            // On Hopper one block fills an SM, and loads its next tile while it finishes the last.
            (None, Some(TeamSchedule { tiles, .. })) if compiled.arch == Arch::Sm90a => {
                Grid::blocks([tiles.min(sm_count)])
            }
            // Elsewhere a block takes two tiles, which balance each other, if that leaves enough blocks.
            (None, Some(TeamSchedule { tiles, .. })) => {
                Grid::blocks([if tiles >= 2 * sm_count { tiles.div_ceil(2) } else { tiles }])
            }
        };
        let one = Divisor::new(1);
        let empty = TeamSchedule { sequences: SequencesLayout::default(), rows: 0, down: one, across: one, tiles: 0 };
        self.launch_after(stream, function, grid, Prefix::Team(schedule.unwrap_or(empty)))
    }
}
