//! A bar for each case, and a panel for each type and peer.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::{Report, Row, Series};
use crate::report_file::printable;

/// The chart's width. All sizes here are in pixels.
const WIDTH: u32 = 760;
const TITLE_HEIGHT: u32 = 36;
const ROW_HEIGHT: u32 = 16;
const PANEL_EXTRA_HEIGHT: u32 = 84;
const MIN_NAMES_WIDTH: u32 = 190;
const LETTER_WIDTH: u32 = 7;
/// Blue and vermilion, which colour-blind readers can also tell apart.
const AHEAD: RGBColor = RGBColor(0, 114, 178);
const BEHIND: RGBColor = RGBColor(213, 94, 0);
const FONT: &str = "sans-serif";

pub fn svg(report: &Report) -> Result<String> {
    let panels = report.series();
    let height = |rows: &[&Row]| PANEL_EXTRA_HEIGHT + ROW_HEIGHT * rows.len() as u32;
    let total_height = TITLE_HEIGHT + panels.iter().map(|series| height(&series.rows)).sum::<u32>();
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, total_height)).into_drawing_area();
        whole.fill(&WHITE)?;
        whole.draw(&Text::new(report.title(), (12, 12), (FONT, 18)))?;
        let mut rest = whole.split_vertically(TITLE_HEIGHT).1;
        for series in &panels {
            let (panel, below) = rest.split_vertically(height(&series.rows));
            draw_panel(&panel, series)?;
            rest = below;
        }
        whole.present()?;
    }
    Ok(svg)
}

/// Draws each speed-up as a bar to the left or right of 1. Without a peer, the bars show our times.
fn draw_panel(panel: &DrawingArea<SVGBackend<'_>, Shift>, series: &Series<'_>) -> Result<()> {
    let (summary, dtype, rows) = (series.summary(), series.label(), &series.rows);
    let names_width =
        rows.iter().map(|row| row.name.len().min(40) as u32 * LETTER_WIDTH).fold(MIN_NAMES_WIDTH, u32::max);
    let value =
        |row: &Row| if summary.is_some() { row.speed } else { row.us }.filter(|value| (1e-9..1e12).contains(value));
    let (caption, axis, base, unit) = match &summary {
        Some(it) => {
            let caption =
                format!("{dtype}: geometric mean {:.3}x {}, worst {:.3}x", it.geometric_mean, series.rival(), it.worst);
            (caption, "speed: the peer's time over ours", 1.0, "x")
        }
        None => (dtype, "microseconds", 0.0, " us"),
    };
    let values = || rows.iter().filter_map(|row| value(row));
    let (least, most) = (values().fold(0.95 * base, f64::min), values().fold(base + 0.05, f64::max));
    let room = 0.15 * (most - least);
    let left = if summary.is_some() { least - room } else { 0.0 };
    let mut chart = ChartBuilder::on(panel)
        .caption(caption, (FONT, 17))
        .margin(8)
        .margin_left(names_width)
        .x_label_area_size(38)
        .build_cartesian_2d(left..most + room, 0.0..rows.len() as f64)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .disable_y_axis()
        .max_light_lines(0)
        .x_labels(8)
        .label_style((FONT, 14))
        .x_desc(axis)
        .draw()?;

    let text = |side| TextStyle::from((FONT, 14)).pos(Pos::new(side, VPos::Center));
    let plot = chart.plotting_area();
    for (index, row) in rows.iter().enumerate() {
        let y = (rows.len() - index) as f64 - 0.5;
        plot.draw(&(EmptyElement::at((left, y)) + Text::new(printable(&row.name), (-8, 0), text(HPos::Right))))?;
        let (end, label) = match value(row) {
            Some(value) => (value, format!("{value:.2}{unit}")),
            None => (base, if row.us.is_some() { "no peer" } else { "failed its check" }.to_owned()),
        };
        let (colour, side, gap) = if end < base { (BEHIND, HPos::Right, -4) } else { (AHEAD, HPos::Left, 4) };
        plot.draw(&Rectangle::new([(base, y - 0.38), (end, y + 0.38)], colour.filled()))?;
        plot.draw(&(EmptyElement::at((end, y)) + Text::new(label, (gap, 0), text(side))))?;
    }
    Ok(plot.draw(&PathElement::new([(base, 0.0), (base, rows.len() as f64)], BLACK))?)
}
