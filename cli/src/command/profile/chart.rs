//! A bar for each precision: the time of a step, in its three passes and its quantisation.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::advice::advise;
use super::subject::Subject;
use super::table::figure;
use super::timings::{Column, Mode, Timings};
use crate::report_file::printable;

/// The chart's width. All sizes here are in pixels.
const WIDTH: u32 = 860;
const TITLE_HEIGHT: u32 = 92;
const ROW_HEIGHT: u32 = 36;
const AXIS_HEIGHT: u32 = 44;
const NAMES_WIDTH: u32 = 140;
const FIGURES_WIDTH: u32 = 220;
const KEY_WIDTH: i32 = 96;
/// The segments of a bar, in colours that colour-blind readers can also tell apart.
const PARTS: [(&str, RGBColor); 4] = [
    ("fprop", RGBColor(0, 114, 178)),
    ("dgrad", RGBColor(86, 180, 233)),
    ("wgrad", RGBColor(0, 158, 115)),
    ("quantising", RGBColor(230, 159, 0)),
];
const NAME_LETTERS: usize = 44;
const FONT: &str = "sans-serif";

/// Shortens a long name to its end, which is the most informative part of a path.
fn last_letters(name: &str) -> String {
    name.char_indices().rev().nth(NAME_LETTERS).map_or(name.to_owned(), |(at, _)| format!("...{}", &name[at..]))
}

pub fn svg(subject: &Subject, timings: &Timings) -> Result<String> {
    let (step, columns) = (&subject.step, &timings.columns);
    let parts = |column: &Column| {
        let [fprop, dgrad, wgrad] = column.pass_ms(step, Mode::Prequantized);
        [fprop, dgrad, wgrad, column.quantizing_share(step) * column.step_ms(step, Mode::Autocast)]
    };
    let longest = columns.iter().map(|column| parts(column).iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
    let text = |side| TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));
    let mut svg = String::new();
    {
        let height = TITLE_HEIGHT + ROW_HEIGHT * columns.len() as u32 + AXIS_HEIGHT;
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        whole.fill(&WHITE)?;
        let title = format!("{}: {}", last_letters(&printable(&subject.name)), subject.workload());
        whole.draw(&Text::new(title, (12, 12), (FONT, 20)))?;
        let recommended = advise(step, timings).precision.name();
        whole.draw(&Text::new(format!("{}. Recommended: {recommended}", timings.source()), (12, 40), (FONT, 16)))?;
        for ((name, colour), x) in PARTS.into_iter().zip((NAMES_WIDTH as i32..).step_by(KEY_WIDTH as usize)) {
            whole.draw(&Rectangle::new([(x, 70), (x + 12, 82)], colour.filled()))?;
            whole.draw(&Text::new(name, (x + 18, 76), text(HPos::Left)))?;
        }

        let mut chart = ChartBuilder::on(&whole)
            .margin_top(TITLE_HEIGHT)
            .margin_left(NAMES_WIDTH)
            .margin_right(FIGURES_WIDTH)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(0.0..longest, 0.0..columns.len() as f64)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh().disable_y_axis().x_labels(6).label_style((FONT, 15));
        mesh.x_desc("milliseconds of linear layers in a step").draw()?;
        let plot = chart.plotting_area();
        for (index, column) in columns.iter().enumerate() {
            let (y, mut end) = ((columns.len() - index) as f64 - 0.5, 0.0);
            for (ms, (_, colour)) in parts(column).into_iter().zip(PARTS).filter(|(ms, _)| *ms > 0.0) {
                plot.draw(&Rectangle::new([(end, y - 0.36), (end + ms, y + 0.36)], colour.filled()))?;
                end += ms;
            }
            let (ms, speedup) = (column.step_ms(step, Mode::Autocast), timings.speedup(column, step, Mode::Autocast));
            let error = column.worst_error().map(|error| format!(", error {:.1}%", 100.0 * error)).unwrap_or_default();
            let figures = format!("{} ms, {speedup:.2}x{error}", figure(ms));
            plot.draw(&(EmptyElement::at((0.0, y)) + Text::new(column.precision.label(), (-8, 0), text(HPos::Right))))?;
            plot.draw(&(EmptyElement::at((end, y)) + Text::new(figures, (6, 0), text(HPos::Left))))?;
        }
        whole.present()?;
    }
    Ok(svg)
}
