//! A line chart as an SVG picture.

use std::io;

use plotters::prelude::*;

use crate::palette::SERIES;
use crate::text::printable;
use crate::views::charts::{Across, Line, LineChart};

const CHART: (u32, u32) = (540, 240);

fn label(across: &Across, x: f64) -> String {
    match across {
        Across::Seconds(..) => format!("{} s", (x * 1e3).round() / 1e3),
        Across::Names(names) => {
            names.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6).cloned().unwrap_or_default()
        }
    }
}

pub fn draw(view: &LineChart) -> io::Result<String> {
    let mut svg = String::new();
    let points = || view.lines.iter().flat_map(|line| &line.points);
    let (last, highest) =
        points().fold((1e-3, 1e-9), |(last, highest): (f64, f64), &(x, y)| (last.max(x), highest.max(y)));
    let first = if let Across::Seconds(first, _) = view.across { first.min(last - 1e-3) } else { 0.0 };
    let mut draw = || {
        let page = SVGBackend::with_string(&mut svg, CHART).into_drawing_area();
        let mut chart = ChartBuilder::on(&page)
            .caption(printable(&view.title), ("sans-serif", 17))
            .margin(8)
            .margin_right(28)
            .x_label_area_size(24)
            .y_label_area_size(76)
            .build_cartesian_2d(first..last, 0.0..1.1 * highest)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 14))
            .x_labels(7)
            .y_labels(5)
            .x_label_formatter(&|&x| label(&view.across, x))
            .y_label_formatter(&|&y| view.unit.show(y))
            .draw()?;
        for (Line { name, points }, [red, green, blue]) in view.lines.iter().zip(SERIES) {
            let color = RGBColor(red, green, blue);
            let line = chart
                .draw_series(LineSeries::new(points.iter().copied(), color.filled().stroke_width(2)).point_size(2))?;
            if let Some(name) = name {
                line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], color.stroke_width(3)));
            }
        }
        chart.draw_series(view.marks.iter().map(|&at| Circle::new(at, 7, BLACK.stroke_width(2))))?;
        if view.lines.iter().any(|line| line.name.is_some()) {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::LowerLeft)
                .background_style(WHITE.mix(0.8))
                .draw()?;
        }
        page.present()
    };
    draw().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(svg)
}
