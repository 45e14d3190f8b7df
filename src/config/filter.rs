//! The filter keys that users and pipelines share.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};

use super::values::{List, Name, choice};
use super::working_table::{Original, holds_keys, originals};
use super::{ColumnRules, TablePattern};

/// Where a two-way pipeline keeps rows of any table.
const CONFLICTS: (&str, &str) = ("binrelay", "conflict");
/// Where a pipeline keeps the triggers of any table.
const HELD_BACK: (&str, &str) = ("binrelay", "held_back");

choice! {
    /// What a consumer does about the rows that foreign keys change and the source does not log.
    enum Cascades {
        Follow = "follow",
        Ignore = "ignore",
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FilterRules {
    /// Empty means every table.
    pub include_tables: Vec<TablePattern>,
    pub exclude_tables: Vec<TablePattern>,
    pub skip_loop_tags: LoopTags,
    pub skip_marker_tables: Vec<TablePattern>,
    pub columns: ColumnRules,
    pub source_case: SourceCase,
}

/// Declares a table of the file that has the filter keys too. Serde's `flatten` would let unknown keys pass.
macro_rules! with_filter_keys {
    ($visibility:vis struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
            $($own)*
            include_tables: Option<List<super::TablePattern>>,
            #[serde(default)]
            exclude_tables: List<super::TablePattern>,
            skip_loop_tags: Option<super::LoopTags>,
            #[serde(default)]
            skip_marker_tables: List<super::TablePattern>,
            #[serde(default)]
            exclude_columns: List<super::ColumnPattern>,
            #[serde(default)]
            mask_columns: List<super::ColumnPattern>,
            mask_key_file: Option<PathBuf>,
            mask_key: Option<Secret>,
        }

        impl $name {
            fn take_filter(&mut self, folder: &Path) -> Result<FilterRules, String> {
                use std::mem::take;
                let mut filter = FilterRules::new(
                    self.include_tables.take(),
                    take(&mut self.exclude_tables),
                    self.skip_loop_tags.take().unwrap_or_default(),
                    take(&mut self.skip_marker_tables),
                )?;
                filter.columns = super::ColumnRules::new(
                    take(&mut self.exclude_columns),
                    take(&mut self.mask_columns),
                    (self.mask_key_file.take(), self.mask_key.take()),
                    folder,
                )?;
                Ok(filter)
            }
        }
    };
}
pub(super) use with_filter_keys;

/// Asks whether the source ignores the case of names, which is not known when the rules are read.
/// It is no setting, so it makes no two rules differ.
#[derive(Clone, Default)]
pub(crate) struct SourceCase(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl PartialEq for SourceCase {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for SourceCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SourceCase")
    }
}

impl FilterRules {
    pub(super) fn new(
        include_tables: Option<List<TablePattern>>,
        exclude_tables: List<TablePattern>,
        skip_loop_tags: LoopTags,
        skip_marker_tables: List<TablePattern>,
    ) -> Result<Self, String> {
        if include_tables.as_ref().is_some_and(|list| list.0.is_empty()) {
            return Err(
                "`include_tables` is empty; list some tables, or remove it to include all".into()
            );
        }
        Ok(Self {
            include_tables: include_tables.unwrap_or_default().0,
            exclude_tables: exclude_tables.0,
            skip_loop_tags,
            skip_marker_tables: skip_marker_tables.0,
            ..Self::default()
        })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The same for the same source, but with the two lists of `other`.
    pub fn with_tables_of(&self, other: Self) -> Self {
        let Self { include_tables, exclude_tables, .. } = other;
        Self { include_tables, exclude_tables, ..self.clone() }
    }

    pub fn selects_tables(&self) -> bool {
        !self.include_tables.is_empty() || !self.exclude_tables.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &TablePattern> {
        self.include_tables.iter().chain(&self.exclude_tables).chain(&self.skip_marker_tables)
    }

    pub fn ignore_case_if(&mut self, source_does: impl Fn() -> bool + Send + Sync + 'static) {
        self.source_case = SourceCase(Some(Arc::new(source_does)));
    }

    /// Whether case is to be ignored. The source is asked only if it could make a difference.
    fn folds(&self, names: [&str; 2]) -> bool {
        let Some(source_does) = &self.source_case.0 else { return false };
        let has_capitals = |name: &&str| name.chars().any(char::is_uppercase);
        (self.patterns().any(TablePattern::has_capitals) || names.iter().any(has_capitals))
            && source_does()
    }

    /// The same for a pattern that may not be one of its lists'.
    fn folds_for(&self, pattern: &TablePattern) -> bool {
        pattern.has_capitals()
            && self.source_case.0.as_ref().is_some_and(|source_does| source_does())
    }

    /// Some of its patterns, for rules that cannot ask the source: also in lower case, if that ignores case.
    pub fn spelt_out(&self, patterns: &[TablePattern]) -> Vec<TablePattern> {
        let to_fold = patterns.iter().filter(|it| it.has_capitals() && self.folds(["", ""]));
        patterns.iter().chain(to_fold.map(TablePattern::in_lower_case)).cloned().collect()
    }

    /// For one of its patterns. The table counts under its own name alone.
    pub fn matches(&self, pattern: &TablePattern, database: &str, table: &str) -> bool {
        if self.folds([database, table]) || self.folds_for(pattern) {
            pattern.in_lower_case().matches(&database.to_lowercase(), &table.to_lowercase())
        } else {
            pattern.matches(database, table)
        }
    }

    pub fn matches_database(&self, pattern: &TablePattern, database: &str) -> bool {
        if self.folds([database, ""]) || self.folds_for(pattern) {
            pattern.in_lower_case().database.matches(&database.to_lowercase())
        } else {
            pattern.database.matches(database)
        }
    }

    /// Whether `include_tables` has the database without a wildcard.
    pub fn names_database(&self, database: &str) -> bool {
        let mut literal = self.include_tables.iter().filter(|it| it.only_database().is_some());
        literal.any(|pattern| self.matches_database(pattern, database))
    }

    /// The working table of an online schema change goes where its table goes.
    pub fn wants_table(&self, database: &str, table: &str) -> bool {
        if [CONFLICTS, HELD_BACK].contains(&(database, table))
            && self.selects_tables()
            && !self.names_database(database)
        {
            return false;
        }
        // These have values of other tables, in columns that no pattern could name.
        if (database, table) == CONFLICTS && !self.columns.is_empty()
            || !self.columns.mask.is_empty() && holds_keys(table)
        {
            return false;
        }
        let (by_name, by_original) = self.fates(database, table);
        match by_original {
            None => by_name == Fate::Included,
            _ if by_name == Fate::Excluded => false,
            Some(Fate::Included) => true,
            // Such a table may be no tool's, so a pattern that is aimed at it brings it in.
            Some(fate) => self.include_tables.iter().any(|pattern| {
                let is_aimed = pattern.only_table().is_some()
                    || fate == Fate::Unlisted && pattern.table.pattern_chars().starts_with(&['_']);
                is_aimed && self.matches(pattern, database, table)
            }),
        }
    }

    /// Whether the name is that of a working table of a wanted table, even if it is itself excluded.
    pub fn serves_wanted_table(&self, database: &str, table: &str) -> bool {
        self.fates(database, table).1 == Some(Fate::Included)
    }

    /// By the table's own name and, if that is a working table's, by the name of its table.
    fn fates(&self, database: &str, table: &str) -> (Fate, Option<Fate>) {
        let folds = self.folds([database, table]);
        let folded = folds.then(|| [database, table].map(str::to_lowercase));
        let [database, table] = folded.as_ref().map_or([database, table], |[a, b]| [a, b]);
        let fate_of = |names: &[Original<'_>]| {
            let any = |patterns: &[TablePattern], matches_cut: fn(&TablePattern, &str) -> bool| {
                let patterns =
                    patterns.iter().map(|it| if folds { it.in_lower_case() } else { it });
                patterns.filter(|it| it.database.matches(database)).any(|pattern| {
                    names.iter().any(|&Original { name, is_cut }| {
                        pattern.table.matches(name) || is_cut && matches_cut(pattern, name)
                    })
                })
            };
            // Where a name was cut, a doubt keeps the table out.
            if any(&self.exclude_tables, TablePattern::may_match_from) {
                Fate::Excluded
            } else if self.include_tables.is_empty()
                || any(&self.include_tables, TablePattern::is_meant_for)
            {
                Fate::Included
            } else {
                Fate::Unlisted
            }
        };
        let originals = originals(table);
        let by_original = (!originals.is_empty()).then(|| fate_of(&originals));
        (fate_of(&[Original { name: table, is_cut: false }]), by_original)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Included,
    Excluded,
    /// Neither list has it.
    Unlisted,
}

/// Which transactions under a link UUID to remove.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum LoopTags {
    #[default]
    None,
    All,
    Sites(Vec<String>),
}

impl<'de> Deserialize<'de> for LoopTags {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let problem =
            || de::Error::custom("expected true, false, or a list of sites such as [\"east\"]");
        match toml::Value::deserialize(from)? {
            toml::Value::Boolean(all) => Ok(if all { Self::All } else { Self::None }),
            toml::Value::Array(sites) if sites.is_empty() => Ok(Self::None),
            sites @ toml::Value::Array(_) => {
                let sites: Vec<Name> = sites.try_into().map_err(|_| problem())?;
                Ok(Self::Sites(sites.into_iter().map(|site| site.0).collect()))
            }
            _ => Err(problem()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(include: &[&str], exclude: &[&str]) -> FilterRules {
        let patterns = |list: &[&str]| list.iter().map(|it| it.parse().unwrap()).collect();
        let (include_tables, exclude_tables) = (patterns(include), patterns(exclude));
        FilterRules { include_tables, exclude_tables, ..FilterRules::default() }
    }

    /// As the tools make them.
    fn working_tables(table: &str) -> Vec<String> {
        let endings = "_gho _ghc _ghk _del _rev_del _20260131235959_del _20260131235959_rev_del \
                       _new _old _chkpnt _old_20260131_235959";
        let stem_cut = |ending: &str| format!("_{table:.0$}{ending}", 63 - ending.len());
        let mut names = Vec::from_iter(endings.split(' ').map(stem_cut));
        for front in ["_", "__", "__________", "X7K2QA__________", "0B1C2D_X7K2QA__________"] {
            let end_cut = |ending| format!("{:.64}", format!("{front}{table}{ending}"));
            names.extend(["_new", "_old"].map(end_cut));
        }
        names
    }

    #[test]
    fn working_tables_follow_their_table_whatever_its_length() {
        let long = "cards_".repeat(11);
        let tables = (1..=64).map(|length| &long[..length]).chain(["_cards", "cards_new", "__"]);
        for table in tables {
            let pattern = format!("shop.{table}");
            for working in working_tables(table) {
                let wants = |include: &[&str], exclude: &[&str]| {
                    rules(include, exclude).wants_table("shop", &working)
                };
                assert!(
                    wants(&[&pattern], &["shop.other", "shop.*_secret_rows_of_other_people"]),
                    "{working}"
                );
                assert!(!wants(&[], &[&pattern]), "{working}");
                assert!(!wants(&["shop.other", "hr.*"], &[]), "{working}");
                // In a name that may have been cut, the ending could be the table's own.
                let is_unclear = working.len() == 64 || table == "cards_new";
                assert!(is_unclear || !wants(&["shop.*_gho", "shop.*_new"], &[]), "{working}");
            }
        }
    }

    #[test]
    fn names_that_only_look_alike_go_their_own_way() {
        for table in
            ["cards_new", "_cards", "_cards_newer", "__cards_gho", "_cards_2026_del", "_new"]
        {
            assert!(rules(&[], &["shop.cards"]).wants_table("shop", table), "{table}");
            assert!(!rules(&["shop.cards"], &[]).wants_table("shop", table), "{table}");
        }
    }

    #[test]
    fn a_pattern_for_the_working_table_itself_counts() {
        let wants = |include, exclude| rules(include, exclude).wants_table("shop", "_cards_old");
        assert!(wants(&["shop._*"], &[]));
        assert!(wants(&["shop._cards_old"], &["shop.cards"]));
        assert!(!wants(&["shop._*"], &["shop.cards"]));
        assert!(!wants(&["shop.cards"], &["shop.*_old"]));
    }

    #[test]
    fn tables_that_hold_values_of_other_tables_pass_only_with_all_of_those() {
        let (whole, part) = (rules(&["shop.*"], &["hr.pay"]), rules(&[], &["shop.cards"]));
        assert!(whole.wants_table("shop", "_spirit_checkpoint"));
        assert!(!part.wants_table("shop", "_spirit_checkpoint"));
        assert!(!rules(&["shop.orders"], &[]).wants_table("shop", "_spirit_checkpoint"));
        assert!(rules(&[], &[]).wants_table("binrelay", "conflict"));
        assert!(rules(&["binrelay.conflict"], &[]).wants_table("binrelay", "conflict"));
        assert!(!part.wants_table("binrelay", "conflict"));
    }

    #[test]
    fn case_is_ignored_only_where_the_source_ignores_it() {
        let mut rules = rules(&[], &["Shop.Cards", "shop.pay"]);
        let names = [("shop", "cards"), ("shop", "_cards_gho"), ("SHOP", "Pay")];
        assert!(names.iter().all(|(database, table)| rules.wants_table(database, table)));
        rules.ignore_case_if(|| true);
        assert!(!names.iter().any(|(database, table)| rules.wants_table(database, table)));
    }
}
