//! Columns over time, as SVG.

use plotters::prelude::*;

use super::numbers::number;

const BLUE: RGBColor = RGBColor(47, 111, 173);
const ORANGE: RGBColor = RGBColor(230, 140, 50);

pub struct Column {
    /// A day or a month.
    pub name: String,
    pub hours: f64,
    pub idle_hours: f64,
}

pub fn columns(all: &[Column]) -> anyhow::Result<String> {
    let highest = all.iter().map(|column| column.hours).fold(0.001, f64::max);
    let name = |at: &f64| match all.get(at.round() as usize) {
        Some(column) if (at - at.round()).abs() < 0.01 => column.name.clone(),
        _ => String::new(),
    };
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (500, 240)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .margin_right(30)
            .x_label_area_size(24)
            .y_label_area_size(60)
            .build_cartesian_2d(-0.5..all.len() as f64 - 0.5, 0.0..highest * 1.05)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .x_labels(5)
            .y_labels(5)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&name)
            .y_label_formatter(&|hours| number(*hours))
            .draw()?;
        for (at, column) in all.iter().enumerate() {
            let bar = |from: f64, to: f64, colour: RGBColor| {
                Rectangle::new(
                    [(at as f64 - 0.4, from), (at as f64 + 0.4, to)],
                    colour.filled(),
                )
            };
            let used = column.hours - column.idle_hours;
            chart.draw_series([bar(0.0, used, BLUE), bar(used, column.hours, ORANGE)])?;
        }
        area.present()?;
    }
    Ok(svg)
}
