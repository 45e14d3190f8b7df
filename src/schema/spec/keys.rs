//! What the server makes of a table's indexes: which it keeps, their names, and their order.

use binrelay_protocol::event::ColumnType;

use super::context::Context;
use super::model::{ColumnSpec, Key, Origin, Part, Reason, Spec, is_same_name};
use crate::ddl::{IndexDefinition, IndexKind, IndexPart};

pub(super) const PRIMARY: &str = "PRIMARY";
/// The column of `sql_generate_invisible_primary_key`.
pub(super) const GENERATED_KEY: &str = "my_row_id";

/// How much of a column's name goes before the number in a key's name. 9.6 takes more.
const NAME_STEM_BYTES: usize = 30;
/// The prefix that 5.7 gives a POINT in an index that is not spatial.
const POINT_BYTES: u64 = 25;

impl Key {
    pub fn declared(index: &IndexDefinition, context: &Context<'_>) -> Result<Self, Reason> {
        let part = |part: &IndexPart| match part {
            IndexPart::Column { name, prefix, descending } => Ok(Part {
                column: name.clone(),
                expression: None,
                prefix: prefix.map(u64::from),
                descending: *descending && !context.is_5_7(),
            }),
            IndexPart::Expression { expression, descending } => Ok(Part {
                expression: Some(context.expression(expression)?),
                descending: *descending,
                ..Part::default()
            }),
        };
        Ok(Self {
            name: index.name.clone().unwrap_or_default(),
            kind: index.kind,
            parts: index.parts.iter().map(part).collect::<Result<_, Reason>>()?,
            algorithm: index.algorithm.clone(),
            invisible: index.invisible,
            origin: Origin::Declared,
        })
    }

    pub fn on(kind: IndexKind, columns: &[String]) -> Self {
        let part = |column: &String| Part { column: column.clone(), ..Part::default() };
        let name = if kind == IndexKind::Primary { PRIMARY } else { "" };
        Self {
            name: name.into(),
            kind,
            parts: columns.iter().map(part).collect(),
            ..Self::default()
        }
    }

    pub fn is_functional(&self) -> bool {
        self.parts.iter().any(|part| part.expression.is_some())
    }

    pub fn starts(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&Part, &Part)| {
            is_same_name(&ours.column, &theirs.column)
                && (ours.prefix, ours.descending) == (theirs.prefix, theirs.descending)
        };
        self.parts.len() <= other.parts.len() && self.parts.iter().zip(&other.parts).all(is_same)
    }
}

impl Spec {
    /// The server too tells one only by its looks.
    pub fn has_generated_key(&self) -> bool {
        let (Some(column), Some(key)) = (self.columns.first(), self.keys.first()) else {
            return false;
        };
        column.name == GENERATED_KEY
            && column.type_name == "bigint"
            && column.unsigned
            && column.auto_increment
            && column.invisible
            && key.kind == IndexKind::Primary
            && matches!(&key.parts[..], [part] if part.column == GENERATED_KEY)
    }

    /// Takes the keys that a statement leaves, followed by those that it adds.
    pub fn settle_keys(&mut self, context: &Context<'_>) -> Result<(), Reason> {
        self.drop_needless_keys(context)?;
        let mut ranks = Vec::new();
        for mut key in std::mem::take(&mut self.keys) {
            self.settle_parts(&mut key, context)?;
            if key.name.is_empty() {
                key.name = made_up_name(&key, &self.keys, context)?;
            }
            if key.kind == IndexKind::Primary {
                let is_part =
                    |column: &&mut ColumnSpec| key.parts.iter().any(|it| it.column == column.name);
                self.columns.iter_mut().filter(is_part).for_each(|column| column.not_null = true);
            }
            // A key before the primary one is ranked while its columns still allow NULL.
            ranks.push(self.rank(&key));
            self.keys.push(key);
        }
        if context.is_shown {
            self.doubt_origins();
        } else {
            let mut ranked: Vec<_> = ranks.into_iter().zip(self.keys.drain(..)).collect();
            ranked.sort_by_key(|(rank, _)| *rank);
            self.keys = ranked.into_iter().map(|(_, key)| key).collect();
        }
        Ok(())
    }

    /// An index that was made for a foreign key goes if another starts with its columns.
    fn drop_needless_keys(&mut self, context: &Context<'_>) -> Result<(), Reason> {
        let kept_if = |doubtful: Origin| {
            let is_made = |key: &Key| match key.origin {
                Origin::Either => doubtful == Origin::ForeignKey,
                origin => origin == Origin::ForeignKey,
            };
            let serves = |key: &Key, made: &Key| {
                let is_btree = !matches!(key.kind, IndexKind::Fulltext | IndexKind::Spatial);
                is_made(made) && made.starts(key) && (is_btree || context.is_5_7())
            };
            let mut kept = vec![true; self.keys.len()];
            for (at, key) in self.keys.iter().enumerate() {
                let rival = (self.keys[..at].iter().enumerate()).find(|(at, earlier)| {
                    kept[*at] && (serves(key, earlier) || serves(earlier, key))
                });
                if let Some((earlier_at, earlier)) = rival {
                    kept[if serves(key, earlier) { earlier_at } else { at }] = false;
                }
            }
            kept
        };
        let kept = kept_if(Origin::Declared);
        if kept != kept_if(Origin::ForeignKey) {
            return Err("a new index replaced an older one if that was made for a foreign key, \
                        which the source does not show"
                .into());
        }
        let mut kept = kept.into_iter();
        self.keys.retain(|_| kept.next() == Some(true));
        Ok(())
    }

    /// Marks the indexes that the server could have made for a foreign key, even a dropped one.
    fn doubt_origins(&mut self) {
        for at in 0..self.keys.len() {
            let key = &self.keys[at];
            let is_plain = |part: &Part| part.expression.is_none() && !part.descending;
            let has_outlived = |other: &Key| other.name != key.name && key.starts(other);
            let btrees =
                self.keys.iter().filter(|it| it.is_unique() || it.kind == IndexKind::Plain);
            if key.kind == IndexKind::Plain
                && key.parts.iter().all(is_plain)
                && !btrees.into_iter().any(has_outlived)
            {
                self.keys[at].origin = Origin::Either;
            }
        }
    }

    fn settle_parts(&self, key: &mut Key, context: &Context<'_>) -> Result<(), Reason> {
        for part in key.parts.iter_mut().filter(|part| part.expression.is_none()) {
            let column = self.column(&part.column).ok_or_else(|| lacks("column", &part.column))?;
            part.column.clone_from(&column.name);
            if context.is_shown {
                continue;
            }
            if column.is_spatial() && key.kind != IndexKind::Spatial && context.is_5_7() {
                part.prefix = part.prefix.or(Some(POINT_BYTES));
                continue;
            }
            if column.is_spatial() {
                key.kind = IndexKind::Spatial;
            }
            if key.kind == IndexKind::Plain {
                part.prefix = self.shortened(part.prefix, column);
            }
            let is_whole = matches!(key.kind, IndexKind::Fulltext | IndexKind::Spatial)
                || column.length().is_some_and(|length| part.prefix >= Some(length))
                || column.length().is_none() && column.capacity().is_none();
            if is_whole {
                part.prefix = None;
            }
        }
        Ok(())
    }

    /// Outside strict mode, the server cuts a part that is too long for an index that is not unique.
    /// The limit is that of the engine's default row format.
    fn shortened(&self, prefix: Option<u64>, column: &ColumnSpec) -> Option<u64> {
        let most_bytes = if self.engine.as_deref() == Some("myisam") { 1000 } else { 3072 };
        let most = column.capacity().unwrap_or(most_bytes).min(most_bytes)
            / column.charset().map_or(1, |charset| charset.max_bytes());
        if prefix.or(column.length()) > Some(most) { Some(most) } else { prefix }
    }

    /// The server sorts by this, and keeps the order of equals.
    fn rank(&self, key: &Key) -> [bool; 6] {
        // An expression is a virtual column, which is taken to allow NULL.
        let has = |test: fn(&ColumnSpec) -> bool| {
            key.parts.iter().any(|part| self.column(&part.column).is_none_or(test))
        };
        // A prefix can cover all of a TINYTEXT or a POINT.
        let is_partial = |part: &Part| {
            let (Some(prefix), Some(column)) = (part.prefix, self.column(&part.column)) else {
                return false;
            };
            let bytes = prefix.saturating_mul(column.charset().map_or(1, |it| it.max_bytes()));
            column.capacity() != Some(bytes) && (column.type_name, prefix) != ("point", POINT_BYTES)
        };
        [
            !key.is_unique(),
            key.is_unique() && has(|column| !column.not_null),
            key.kind != IndexKind::Primary,
            key.is_unique() && key.parts.iter().any(is_partial),
            key.kind == IndexKind::Fulltext,
            has(|column| column.generated.is_some() && !column.stored),
        ]
    }
}

impl ColumnSpec {
    /// When an indexed ENUM or SET becomes a string, the server takes the bytes of its number for a prefix.
    pub fn prefix_as_string(&self) -> Result<Option<u64>, Reason> {
        let unsure =
            || format!("the index on {} depends on a character set that is not known", self.name);
        let (bytes_each, column) = (self.charset().ok_or_else(unsure)?.max_bytes(), self.column());
        let (ColumnType::Enum { bytes } | ColumnType::Set { bytes }) = column.kind else {
            return Ok(None);
        };
        let bytes = u64::from(bytes);
        Ok(Some(bytes / bytes_each)
            .filter(|&prefix| prefix > 0 && bytes != column.max_chars * bytes_each))
    }

    fn is_spatial(&self) -> bool {
        ["geom", "point", "linestring", "polygon"].iter().any(|it| self.type_name.contains(it))
    }
}

fn made_up_name(key: &Key, earlier: &[Key], context: &Context<'_>) -> Result<String, Reason> {
    let first = key.parts.first().filter(|_| !key.is_functional());
    let whole = first.map_or("functional_index", |part| &part.column);
    let is_free = |name: &str| {
        !is_same_name(name, PRIMARY) && !earlier.iter().any(|key| is_same_name(&key.name, name))
    };
    if is_free(whole) {
        return Ok(whole.into());
    }
    if whole.len() > NAME_STEM_BYTES && !context.is_5_7() {
        return Err(format!("the name of a second index on {whole} differs between releases"));
    }
    let stem = &whole[..whole.floor_char_boundary(NAME_STEM_BYTES)];
    let mut numbered = (2..).map(|number| format!("{stem}_{number}"));
    Ok(numbered.find(|name| is_free(name)).unwrap_or_default())
}

/// For DDL that the source ran, though it does not fit the definition.
pub(super) fn lacks(what: &str, name: &str) -> Reason {
    format!("its DDL names the {what} {name}, which it was not known to have")
}
