//! The text of SHOW CREATE TABLE, which has a line for each column, index and constraint.

const BETWEEN_LINES: &str = ",\n  ";
pub(super) const PLAIN_INDEX: &str = "KEY `";

/// Changes with the definition, and not with the rows.
pub(super) fn fingerprint(definition: &[u8]) -> u32 {
    let text = String::from_utf8_lossy(definition);
    let (lines, options) = text.split_once("\n)").unwrap_or((&text, ""));
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(lines.as_bytes());
    let words = options.split(' ').filter(|word| !word.starts_with("AUTO_INCREMENT="));
    words.for_each(|word| hasher.update(word.as_bytes()));
    hasher.finalize()
}

/// The next AUTO_INCREMENT value, which is shown once one has been used.
pub(super) fn next_auto_increment(definition: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(definition);
    let options = text.split_once("\n)")?.1.split(" COMMENT=").next()?;
    options.split_whitespace().find_map(|word| word.strip_prefix("AUTO_INCREMENT="))?.parse().ok()
}

/// Each way in which a foreign key changes the table's rows, as in ``(`user`) ON DELETE CASCADE``.
pub(super) fn cascades(definition: &[u8]) -> Vec<String> {
    const ACTIONS: [&str; 4] =
        ["ON DELETE CASCADE", "ON DELETE SET NULL", "ON UPDATE CASCADE", "ON UPDATE SET NULL"];
    let text = String::from_utf8_lossy(definition);
    let constraints = text.lines().filter(|line| line.starts_with("  CONSTRAINT "));
    let keys = constraints
        .filter_map(|line| line.split_once(" FOREIGN KEY ")?.1.split_once(" REFERENCES "));
    keys.flat_map(|(columns, rest)| {
        let actions = ACTIONS.into_iter().filter(move |action| rest.contains(action));
        actions.map(move |action| format!("{} {action}", columns.to_lowercase()))
    })
    .collect()
}

/// The definition without its plain indexes, and the clauses of an ALTER TABLE that adds them.
/// Building an index by sorting is much quicker than keeping it up row by row.
///
/// `None` if there are none, if the table may need one, or if they would come in another order.
pub(super) fn split_indexes(definition: &[u8]) -> Option<(String, String)> {
    let (lines, options) = str::from_utf8(definition).ok()?.split_once("\n)")?;
    let (indexes, kept): (Vec<_>, Vec<_>) =
        lines.split(BETWEEN_LINES).partition(|line| line.starts_with(PLAIN_INDEX));
    let primary = kept.iter().find_map(|line| line.strip_prefix("PRIMARY KEY ("))?;
    let leading_column = primary.split([',', ')']).next()?;
    let is_in_the_way = |line: &&str| {
        let line = line.rsplit("\n  ").next().unwrap_or(line);
        line.contains(" FOREIGN KEY ")
            || line.starts_with("FULLTEXT")
            || line.starts_with("SPATIAL")
            || line.contains(" AUTO_INCREMENT") && !line.starts_with(leading_column)
    };
    if indexes.is_empty() || kept.iter().any(is_in_the_way) {
        return None;
    }
    let bare = format!("{}\n){options}", kept.join(BETWEEN_LINES));
    Some((bare, format!("ADD {}", indexes.join(", ADD "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(lines: &[&str], options: &str) -> String {
        format!("CREATE TABLE `t` (\n  {}\n) {options}", lines.join(BETWEEN_LINES))
    }

    #[test]
    fn an_index_waits_unless_the_table_needs_it() {
        let (id, k) = ("`id` int AUTO_INCREMENT", "`k` int");
        let lines = [id, k, "PRIMARY KEY (`id`)", "KEY `a` (`k`)", "KEY `b` (`k`,`id`)"];
        assert_eq!(
            split_indexes(table(&lines, "ENGINE=InnoDB").as_bytes()),
            Some((
                table(&lines[..3], "ENGINE=InnoDB"),
                "ADD KEY `a` (`k`), ADD KEY `b` (`k`,`id`)".into()
            ))
        );
        let counted = table(&[id, k, "PRIMARY KEY (`k`,`id`)", "KEY `a` (`id`)"], "");
        assert_eq!(split_indexes(counted.as_bytes()), None);
    }

    #[test]
    fn the_next_auto_increment_value_is_no_part_of_a_definition() {
        let of = |column, options| fingerprint(table(&[column], options).as_bytes());
        assert_eq!(of("`a` int", "ENGINE=InnoDB AUTO_INCREMENT=7"), of("`a` int", "ENGINE=InnoDB"));
        assert_ne!(of("`a` int", "ENGINE=InnoDB"), of("`b` int", "ENGINE=InnoDB"));
    }
}
