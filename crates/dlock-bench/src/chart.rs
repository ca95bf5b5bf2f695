//! The ratios as a bar chart.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::report::ServerReport;

/// A ratio's place on the axis. It is cut at 16, since a contestant that stalls gives one without bound.
fn position(ratio: f64) -> f64 {
    ratio.log2().clamp(-4.0, 4.0)
}

pub fn draw(path: &Path, reports: &[ServerReport]) -> Result<()> {
    let mut bars = Vec::new();
    for report in reports {
        for race in &report.races {
            let label = format!("{} {}", report.server.name(), race.workload);
            bars.extend(race.verdict.as_ref().map(|verdict| (label, verdict)));
        }
    }
    bars.reverse();
    let ratios = bars.iter().map(|(_, verdict)| verdict.ratio);
    let range = position(ratios.fold(0.5, f64::min) * 0.9)..position(f64::INFINITY);

    let root = SVGBackend::new(path, (760, 90 + 18 * bars.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&root)
        .caption("Times better than the peer (black marks are the targets)", ("sans-serif", 18))
        .margin(10)
        .x_label_area_size(25)
        .y_label_area_size(150)
        .build_cartesian_2d(range, (0..bars.len().max(2) - 1).into_segmented())?;
    let label = |row: &SegmentValue<usize>| match row {
        SegmentValue::CenterOf(row) => bars.get(*row).map_or(String::new(), |bar| bar.0.clone()),
        _ => String::new(),
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().light_line_style(TRANSPARENT).label_style(("sans-serif", 14));
    let ratio = |position: &f64| format!("{}", position.exp2());
    mesh.x_labels(9).x_label_formatter(&ratio);
    mesh.y_labels(bars.len()).y_label_formatter(&label).draw()?;

    for (row, (_, verdict)) in bars.iter().enumerate() {
        let (bottom, top) = (SegmentValue::Exact(row), SegmentValue::Exact(row + 1));
        let colour = if verdict.met { RGBColor(60, 120, 190) } else { RGBColor(225, 130, 40) };
        let corners = [(0.0, bottom.clone()), (position(verdict.ratio), top.clone())];
        let mut bar = Rectangle::new(corners, colour.filled());
        bar.set_margin(3, 3, 0, 0);
        chart.draw_series([bar])?;
        let mark = [bottom, top].map(|end| (position(verdict.target), end));
        chart.draw_series([PathElement::new(mark, BLACK.stroke_width(2))])?;
    }
    Ok(root.present()?)
}
