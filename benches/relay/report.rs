//! Medians, spreads and ratios, printed as a Markdown table as they come.

use std::fmt;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, quantile: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * quantile).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl From<f64> for Samples {
    fn from(only: f64) -> Self {
        Self(vec![only])
    }
}

/// The median, then the least and the greatest.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&figure(self.median()))?;
        if self.0.len() > 1 {
            write!(f, " ({}–{})", figure(self.quantile(0.0)), figure(self.quantile(1.0)))?;
        }
        Ok(())
    }
}

/// Three significant digits, or all of a whole number.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}

/// Measures each side in turn, `rounds` times over, so that a slow spell of the machine falls on
/// all alike. Returns the `FIGURES` figures that each side gives.
pub fn alternate<const SIDES: usize, const FIGURES: usize>(
    rounds: u64,
    mut sides: [&mut dyn FnMut() -> [f64; FIGURES]; SIDES],
) -> [[Samples; FIGURES]; SIDES] {
    let mut all = [(); SIDES].map(|()| [(); FIGURES].map(|()| Samples::default()));
    for _ in 0..rounds {
        for (measure, figures) in sides.iter_mut().zip(&mut all) {
            figures.iter_mut().zip(measure()).for_each(|(samples, value)| samples.0.push(value));
        }
    }
    all
}

/// For the ratio of the hub's median to the other side's or, with no other side, for the median.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone)]
pub struct Row {
    pub what: String,
    pub unit: &'static str,
    pub hub: Samples,
    pub other: Option<(&'static str, Samples)>,
    pub target: Option<Target>,
}

impl Row {
    pub fn new(what: impl Into<String>, unit: &'static str, hub: &Samples) -> Self {
        Self { what: what.into(), unit, hub: hub.clone(), other: None, target: None }
    }

    pub fn against(self, name: &'static str, other: &Samples) -> Self {
        Self { other: Some((name, other.clone())), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    pub fn ratio(&self) -> Option<f64> {
        self.other.as_ref().map(|(_, other)| self.hub.median() / other.median())
    }

    fn verdict(&self) -> Option<String> {
        let (value, unit) = self.ratio().map_or((self.hub.median(), ""), |ratio| (ratio, "x"));
        let (sign, bound, is_met) = match self.target? {
            Target::AtLeast(bound) => ('≥', bound, value >= bound),
            Target::AtMost(bound) => ('≤', bound, value <= bound),
        };
        Some(format!("{sign} {bound}{unit}: {}", if is_met { "met" } else { "**missed**" }))
    }
}

pub struct Report(Vec<Row>);

impl Report {
    pub fn begin() -> Self {
        println!(
            "Medians, with the least and the greatest. The ratio is binrelay's over the other's.\n"
        );
        println!("| What | Unit | binrelay | Against | Its figure | Ratio | Target |");
        println!("|---|---|---:|---|---:|---:|---|");
        Self(Vec::new())
    }

    pub fn add(&mut self, row: Row) {
        let (name, other) =
            row.other.as_ref().map(|(name, other)| (*name, other.to_string())).unwrap_or_default();
        let ratio = row.ratio().map(|ratio| figure(ratio) + "x").unwrap_or_default();
        let verdict = row.verdict().unwrap_or_default();
        println!(
            "| {} | {} | {} | {name} | {other} | {ratio} | {verdict} |",
            row.what, row.unit, row.hub
        );
        self.0.push(row);
    }

    pub fn rows(&self) -> &[Row] {
        &self.0
    }
}
