//! The columns in which results are shown.

use super::report::Row;
use crate::report_file::printable;

/// Each column's heading, and its width: positive for numbers, and negative for text.
const COLUMNS: [(&str, isize); 14] = [
    ("case", -22),
    ("dtype", -9),
    ("us", 10),
    ("TFLOP/s", 8),
    ("GB/s", 6),
    ("peer us", 10),
    ("speed", 6),
    ("peer", -15),
    ("host us", 8),
    ("peer's", 7),
    ("peak MB", 8),
    ("peer MB", 8),
    ("split", 5),
    ("variant", -1),
];

/// Which columns a suite has.
#[derive(Clone, Copy)]
pub enum Table {
    Plain,
    /// Adds the peer's name and the host times.
    Grouped,
    /// Adds the peer's name and the number of K-splits.
    Wgrad,
    /// Adds the peer's name.
    Peers,
    /// Has GB/s in place of TFLOP/s, the peer's name, and no variant.
    Bandwidth,
    /// Adds the peak memory, and has no variant.
    Layer,
}

impl Table {
    pub fn of(rows: &[Row]) -> Self {
        match rows {
            _ if rows.iter().any(|row| row.host_us.is_some()) => Self::Grouped,
            _ if rows.iter().any(|row| row.layout.is_some()) => Self::Wgrad,
            _ if rows.iter().any(|row| row.gb_per_s.is_some()) => Self::Bandwidth,
            _ if rows.iter().any(|row| row.peak_bytes.is_some()) => Self::Layer,
            _ if rows.iter().any(|row| row.dtype == "q4_0" || row.dtype == "block") => Self::Peers,
            _ => Self::Plain,
        }
    }

    fn shown<T>(self, all: [T; COLUMNS.len()]) -> Vec<T> {
        let hidden: &[&str] = match self {
            Self::Plain => &["GB/s", "peer", "host us", "peer's", "split", "peak MB", "peer MB"],
            Self::Grouped => &["GB/s", "split", "peak MB", "peer MB"],
            Self::Wgrad => &["GB/s", "host us", "peer's", "peak MB", "peer MB"],
            Self::Peers => &["GB/s", "host us", "peer's", "split", "peak MB", "peer MB"],
            Self::Bandwidth => &["TFLOP/s", "host us", "peer's", "split", "variant", "peak MB", "peer MB"],
            Self::Layer => &["GB/s", "peer", "host us", "peer's", "split", "variant"],
        };
        all.into_iter().zip(COLUMNS).filter(|(_, (heading, _))| !hidden.contains(heading)).map(|(it, _)| it).collect()
    }

    pub fn headings(self) -> Vec<String> {
        self.shown(COLUMNS.map(|(heading, _)| heading.to_owned()))
    }

    /// The alignment row of a Markdown table.
    pub fn rules(self) -> Vec<&'static str> {
        self.shown(COLUMNS.map(|(_, width)| if width > 0 { "--:" } else { "---" }))
    }

    pub fn line(self, cells: &[String]) -> String {
        let mut widths = COLUMNS.map(|(_, width)| width);
        widths[0] = match self {
            Self::Plain | Self::Layer => widths[0],
            Self::Peers => -26,
            Self::Grouped => -34,
            Self::Wgrad => -42,
            Self::Bandwidth => -26,
        };
        let (mut line, mut follows_number) = (String::new(), false);
        for (cell, width) in cells.iter().zip(self.shown(widths)) {
            let (room, gap) = (width.unsigned_abs(), if follows_number { " " } else { "" });
            line += &if width > 0 { format!("{cell:>room$} ") } else { format!("{gap}{cell:<room$} ") };
            follows_number = width > 0;
        }
        line
    }

    /// A row's cells, and then those of its other variants.
    pub fn cells(self, row: &Row) -> impl Iterator<Item = Vec<String>> {
        let number = |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
        let named = [(row, row.name.as_str())].into_iter().chain(row.others.iter().map(|other| (other, "")));
        named.map(move |(row, name)| {
            self.shown([
                printable(name),
                printable(&row.dtype),
                number(row.us, 2),
                number(row.tflops, 1),
                number(row.gb_per_s, 0),
                number(row.peer_us, 2),
                number(row.speed, 3),
                printable(row.peer.as_deref().unwrap_or("-")),
                number(row.host_us, 1),
                number(row.peer_host_us, 1),
                number(row.peak_bytes.map(|bytes| bytes as f64 / 1e6), 0),
                number(row.peer_peak_bytes.map(|bytes| bytes as f64 / 1e6), 0),
                number(row.split.map(f64::from), 0),
                printable(row.variant.as_deref().unwrap_or_default()),
            ])
        })
    }
}
