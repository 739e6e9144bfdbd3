//! The losses as curves, and the step time and peak memory as bars.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use tilewright::DeviceDescription;

use super::report::loss_range;
use super::run::Outcome;

/// The chart's width and height. All sizes here are in pixels.
const SIZE: (u32, u32) = (900, 440);
const TITLE_HEIGHT: u32 = 40;
const CURVES_WIDTH: u32 = 560;
const LONGEST_BAR: f64 = 130.0;
const ROW_HEIGHT: i32 = 25;
const FONT: &str = "sans-serif";
/// One colour for each run. Colour-blind readers can also tell them apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];

pub fn svg(device: &DeviceDescription, outcomes: &[Outcome]) -> Result<String> {
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        whole.fill(&WHITE)?;
        let place = if device.is_simulated { "the simulator, whose times are the CPU's" } else { &device.name };
        whole.draw(&Text::new(format!("A GPT trained on {place}"), (12, 12), (FONT, 20)))?;
        let (curves, bars) = whole.split_vertically(TITLE_HEIGHT).1.split_horizontally(CURVES_WIDTH);

        let ([least, most], steps) = (loss_range(outcomes), outcomes[0].losses.len());
        let mut builder = ChartBuilder::on(&curves);
        builder.margin(12).x_label_area_size(44).y_label_area_size(64);
        let mut chart = builder.build_cartesian_2d(0..steps, (least..most).log_scale())?;
        chart.configure_mesh().disable_mesh().label_style((FONT, 15)).x_desc("step").y_desc("loss").draw()?;
        for (outcome, colour) in outcomes.iter().zip(COLOURS) {
            let points = (1..).zip(outcome.losses.iter().map(|&loss| f64::from(loss).max(least)));
            let points: Vec<_> = points.step_by(steps.div_ceil(CURVES_WIDTH as usize)).collect();
            chart.plotting_area().draw(&PathElement::new(points, colour.stroke_width(2)))?;
        }

        let (upper, lower) = bars.split_vertically((SIZE.1 - TITLE_HEIGHT) / 2);
        draw_bars(&upper, "milliseconds in a step", outcomes, |(ms, _)| ms)?;
        draw_bars(&lower, "peak memory in MB", outcomes, |(_, bytes)| bytes as f64 / 1e6)?;
        whole.present()?;
    }
    Ok(svg)
}

fn draw_bars(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    outcomes: &[Outcome],
    value: fn((f64, u64)) -> f64,
) -> Result<()> {
    area.draw(&Text::new(title, (0, 12), (FONT, 17)))?;
    let largest = outcomes.iter().filter_map(|outcome| outcome.cost.map(value)).fold(f64::MIN_POSITIVE, f64::max);
    for ((outcome, colour), y) in outcomes.iter().zip(COLOURS).zip((40..).step_by(ROW_HEIGHT as usize)) {
        let value = outcome.cost.map(value);
        let end = 130 + ((LONGEST_BAR * value.unwrap_or(0.0) / largest) as i32).max(4);
        area.draw(&Text::new(outcome.precision.label(), (0, y + 3), (FONT, 16)))?;
        area.draw(&Rectangle::new([(130, y), (end, y + ROW_HEIGHT - 6)], colour.filled()))?;
        let figure = value.map_or("not measured".into(), |value| format!("{value:.2}"));
        area.draw(&Text::new(figure, (end + 6, y + 3), (FONT, 16)))?;
    }
    Ok(())
}
