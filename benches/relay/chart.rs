//! The comparisons that have a target, as pairs of bars.

use crate::report::{Row, Target, figure};

const WIDTH: usize = 760;
const ROW_HEIGHT: usize = 78;
const MARGIN: usize = 20;
const BARS_AT: usize = 160;
const LONGEST_BAR: f64 = 420.0;

/// Returns `None` if there is nothing to draw.
pub fn draw(rows: &[Row]) -> Option<String> {
    let pairs: Vec<_> = rows.iter().filter_map(pair).collect();
    let height = pairs.len() * ROW_HEIGHT + MARGIN;
    let placed = pairs.iter().enumerate().map(|(index, pair)| {
        format!("<g transform='translate(0 {})'>\n{pair}</g>\n", MARGIN + index * ROW_HEIGHT)
    });
    let body: String = placed.collect();
    (!pairs.is_empty()).then(|| {
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
             viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
             <title>binrelay beside MySQL</title>\n\
             <rect width='{WIDTH}' height='{height}' rx='8' fill='#fff'/>\n{body}</svg>\n"
        )
    })
}

fn pair(row: &Row) -> Option<String> {
    let (name, other) = row.other.as_ref()?;
    let better = match row.target? {
        Target::AtLeast(_) => "more",
        Target::AtMost(_) => "less",
    };
    let (ours, theirs) = (row.hub.median(), other.median());
    let bar = |y: usize, name: &str, value: f64, colour: &str| {
        let width = (value / ours.max(theirs) * LONGEST_BAR).max(1.0);
        format!(
            "<text x='{}' y='{baseline}' text-anchor='end'>{}</text>\
             <rect x='{BARS_AT}' y='{y}' width='{width:.0}' height='16' rx='2' fill='{colour}'/>\
             <text x='{:.0}' y='{baseline}'>{} {}</text>\n",
            BARS_AT - 8,
            name.replace('`', ""),
            (BARS_AT + 6) as f64 + width,
            figure(value),
            row.unit,
            baseline = y + 13,
        )
    };
    Some(format!(
        "<text x='{MARGIN}' y='10' font-weight='bold'>{}</text>\
         <text x='{}' y='10' text-anchor='end' fill='#59636e'>{better} is better</text>\n{}{}",
        row.what,
        WIDTH - MARGIN,
        bar(20, "binrelay", ours, "#0969da"),
        bar(40, name, theirs, "#afb8c1"),
    ))
}
