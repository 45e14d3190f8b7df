//! The expressions that a server works out for each row: generated columns, functional indexes and
//! checks. They are found in the text of SHOW CREATE TABLE, which has a line for each.

const OPENINGS: [&str; 4] = [" GENERATED ALWAYS AS (", " CHECK (", " ((", ",("];

pub(super) struct Computed<'a> {
    /// As in `` `day` `` or `` KEY `by_day` ``.
    owner: &'a str,
    /// Its value is kept in the row or in an index.
    is_kept: bool,
    is_check: bool,
    /// An index has its value and the row has not, so each change must work the old one out again.
    pub is_only_in_index: bool,
    reads_time_zone: bool,
}

pub(super) fn expressions(definition: &str) -> impl Iterator<Item = Computed<'_>> {
    let lines = || {
        let lines = definition.lines().filter_map(|line| line.strip_prefix("  "));
        lines.map(|line| line.split(" COMMENT '").next().unwrap_or(line))
    };
    lines().filter_map(move |line| {
        let start = OPENINGS.iter().filter_map(|opening| line.find(opening)).min()?;
        let (owner, expression) = line.split_at(start);
        let is_check = expression.starts_with(" CHECK");
        let is_column = expression.starts_with(" GENERATED");
        if !is_check && !is_column && !is_index(owner) {
            return None;
        }
        let is_timestamp = |line: &&str| split_name(line).1.starts_with("timestamp");
        let name = split_name(owner).0;
        let mut timestamps = lines().filter(is_timestamp).map(|line| split_name(line).0);
        let mut indexes = lines().filter(|line| is_index(line));
        let is_stored = is_column && expression.contains(") STORED");
        let is_indexed = !is_check && (!is_column || indexes.any(|index| index.contains(name)));
        Some(Computed {
            owner: if is_column { name } else { owner.split(" (").next().unwrap_or(owner) },
            is_kept: is_stored || is_indexed,
            is_check,
            is_only_in_index: is_indexed && !is_stored,
            reads_time_zone: is_column && is_timestamp(&owner)
                || ["from_unixtime(", "unix_timestamp("].iter().any(|it| expression.contains(it))
                || timestamps.any(|name| expression.contains(name)),
        })
    })
}

pub(super) fn reads_time_zone(definition: &[u8]) -> bool {
    expressions(&String::from_utf8_lossy(definition)).any(|it| it.reads_time_zone)
}

/// The columns and indexes whose stored values depend on the time zone that they were written in.
pub(super) fn kept_by_time_zone(definition: &str) -> impl Iterator<Item = &str> {
    let kept = expressions(definition).filter(|it| it.is_kept && it.reads_time_zone);
    kept.map(|it| it.owner.split('`').nth(1).unwrap_or(it.owner))
}

/// Whether the time zone of an INSERT decides what is stored, or whether it succeeds.
pub(super) fn inserts_by_time_zone(definition: &[u8]) -> bool {
    expressions(&String::from_utf8_lossy(definition))
        .any(|it| it.reads_time_zone && (it.is_kept || it.is_check))
}

fn is_index(line: &str) -> bool {
    ["KEY ", "UNIQUE KEY ", "PRIMARY KEY "].iter().any(|kind| line.starts_with(kind))
}

/// A column's name as it is written, and what follows it.
fn split_name(line: &str) -> (&str, &str) {
    let end = match line.chars().next() {
        Some(quote @ ('`' | '"')) => line[1..].find(&format!("{quote} ")).map(|at| at + 2),
        _ => line.find(' '),
    };
    end.map_or((line, ""), |end| (&line[..end], &line[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_is_kept_and_what_reads_the_time_zone() {
        let definition = "CREATE TABLE `t` (
  `at` timestamp NULL COMMENT 'a CHECK (`at`)',
  `n` int DEFAULT ((1 + 2)),
  `plain` int GENERATED ALWAYS AS (concat(`n`)) STORED,
  `day` date GENERATED ALWAYS AS (cast(`at` as date)) VIRTUAL,
  `hour` int GENERATED ALWAYS AS (hour(`at`)) VIRTUAL,
  `stamp` timestamp GENERATED ALWAYS AS (`n`) STORED NULL,
  KEY `by_day` (`day`),
  KEY `by_time` (`n`,(from_unixtime(`n`))),
  CONSTRAINT `late` CHECK ((`at` > 0))
)";
        let found: Vec<_> =
            expressions(definition).map(|it| (it.owner, it.is_kept, it.reads_time_zone)).collect();
        let expected = [
            ("`plain`", true, false),
            ("`day`", true, true),
            ("`hour`", false, true),
            ("`stamp`", true, true),
            ("KEY `by_time`", true, true),
            ("CONSTRAINT `late`", false, true),
        ];
        assert_eq!(found, expected);
    }
}
