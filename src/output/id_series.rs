//! The AUTO_INCREMENT values that a server or a session hands out.

use std::fmt;

use binrelay_protocol::event::StatusVariables;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdSeries {
    pub increment: u16,
    pub offset: u16,
}

impl Default for IdSeries {
    fn default() -> Self {
        Self { increment: 1, offset: 1 }
    }
}

impl IdSeries {
    pub fn logged(session: &StatusVariables<'_>) -> Self {
        let series = session.auto_increment.map(|(increment, offset)| Self { increment, offset });
        series.unwrap_or_default()
    }

    /// Whether it can hand out any value. MySQL ignores an offset that is above the increment.
    pub fn is_unrestricted(self) -> bool {
        self.increment <= 1 || self.offset > self.increment
    }

    /// Whether the two have a value in common.
    pub fn meets(self, other: Self) -> bool {
        let (mut divisor, mut rest) = (self.increment, other.increment);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        self.is_unrestricted()
            || other.is_unrestricted()
            || self.offset.abs_diff(other.offset).is_multiple_of(divisor)
    }
}

impl fmt::Display for IdSeries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "increment {} and offset {}", self.increment, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_series_meet_exactly_if_they_share_a_value() {
        let all = (1..=8).flat_map(|increment| {
            (1..=increment).map(move |offset| IdSeries { increment, offset })
        });
        let has = |series: IdSeries, id: u16| {
            id >= series.offset && (id - series.offset).is_multiple_of(series.increment)
        };
        for a in all.clone() {
            for b in all.clone() {
                assert_eq!(a.meets(b), (1..200).any(|id| has(a, id) && has(b, id)), "{a}, {b}");
            }
        }
    }
}
