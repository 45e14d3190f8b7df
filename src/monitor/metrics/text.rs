//! Prometheus's text format, version 0.0.4.
//!
//! The official Rust client writes only OpenMetrics, whose counters `promtool check metrics` rejects.

use std::time::Duration;

pub(crate) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Label pairs, already escaped.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels(String);

impl Labels {
    pub fn of(key: &str, value: impl ToString) -> Self {
        Self::default().and(key, value)
    }

    pub fn and(&self, key: &str, value: impl ToString) -> Self {
        let value =
            value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self(format!("{}{comma}{key}=\"{value}\"", self.0))
    }
}

/// A sample's value. One that is unknown has no sample, so that it cannot be taken for 0.
pub(super) trait Value {
    fn number(self) -> Option<f64>;
}

macro_rules! values {
    ($($type:ty: $convert:expr,)*) => {$(
        impl Value for $type {
            fn number(self) -> Option<f64> {
                Some($convert(self))
            }
        }
    )*};
}

values! {
    f64: f64::from,
    bool: f64::from,
    u64: |n| n as f64,
    usize: |n| n as f64,
    Duration: |d: Duration| d.as_secs_f64(),
}

impl<T: Value> Value for Option<T> {
    fn number(self) -> Option<f64> {
        self?.number()
    }
}

/// A scrape being written. Every name gets the prefix `binrelay_`.
#[derive(Default)]
pub(super) struct Scrape(String);

impl Scrape {
    /// A counter if `name` ends in `_total`, as Prometheus's conventions have it, and else a gauge.
    pub fn family<V: Value>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, V)>,
    ) {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            self.sample(name, &labels, value);
        }
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Value) {
        self.family(name, help, [(Labels::default(), value)]);
    }

    /// For families that have a sample for each of `items`.
    pub fn each<'a, T>(&'a mut self, items: &'a [(Labels, T)]) -> Each<'a, T> {
        Each { scrape: self, items }
    }

    /// Each histogram has a count for each of `bounds` and one for the rest, and its sum.
    pub fn histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        bounds: &[f64],
        histograms: impl IntoIterator<Item = (&'a Labels, &'a [u64], Duration)>,
    ) {
        self.describe(name, help, "histogram");
        for (labels, counts, sum) in histograms {
            let mut total = 0;
            let bounds = bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
            for (bound, count) in bounds.zip(counts) {
                total += count;
                self.sample(&format!("{name}_bucket"), &labels.and("le", bound), total);
            }
            self.sample(&format!("{name}_sum"), labels, sum);
            self.sample(&format!("{name}_count"), labels, total);
        }
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn describe(&mut self, name: &str, help: &str, kind: &str) {
        self.0 += &format!("# HELP binrelay_{name} {help}\n# TYPE binrelay_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, Labels(labels): &Labels, value: impl Value) {
        let Some(value) = value.number() else { return };
        self.0 += &match labels.is_empty() {
            true => format!("binrelay_{name} {value}\n"),
            false => format!("binrelay_{name}{{{labels}}} {value}\n"),
        };
    }
}

pub(super) struct Each<'a, T> {
    scrape: &'a mut Scrape,
    items: &'a [(Labels, T)],
}

impl<T> Each<'_, T> {
    pub fn add<V: Value>(&mut self, name: &str, help: &str, value: impl Fn(&T) -> V) {
        let samples = self.items.iter().map(|(labels, item)| (labels.clone(), value(item)));
        self.scrape.family(name, help, samples);
    }

    /// Several samples for each item, told apart by one more label.
    pub fn split<V: Value, const N: usize>(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        parts: impl Fn(&T) -> [(&'static str, V); N],
    ) {
        let samples = self.items.iter().flat_map(|(labels, item)| {
            parts(item).map(|(part, value)| (labels.and(label, part), value))
        });
        self.scrape.family(name, help, samples);
    }
}
