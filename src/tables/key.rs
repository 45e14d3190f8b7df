//! A unique index: finding rows by it, and ranges of it.

use binrelay_protocol::quote;

use super::field::{Field, Form};
use crate::client::Datum;
use crate::schema::{Index, KeyPart, Table};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Key {
    pub index: String,
    pub parts: Vec<KeyField>,
    /// How many leading parts the index holds whole and in order. Only those can bound a range.
    pub ordered: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct KeyField {
    pub column: Field,
    pub descending: bool,
    /// The length of the prefix that is indexed, if not the whole value.
    pub prefix: Option<u32>,
}

/// A place in a key's order: what [`Key::bound_expressions`] select.
pub(crate) type Bound = Vec<Datum>;

/// The rows after one bound, up to and including another. `None` leaves that end open.
///
/// Only the server compares bounds, so ranges follow any collation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct KeyRange {
    pub after: Option<Bound>,
    pub through: Option<Bound>,
}

impl Key {
    pub fn of(table: &Table, index: &Index) -> Self {
        let parts = index.parts.iter().map(|&KeyPart { column, prefix, descending }| KeyField {
            column: Field::of(&table.columns[column]),
            descending,
            prefix,
        });
        let in_order =
            index.parts.iter().take_while(|part| index.is_ordered && part.prefix.is_none());
        Self { index: index.name.clone(), parts: parts.collect(), ordered: in_order.count() }
    }

    pub fn columns(&self) -> impl Iterator<Item = &Field> {
        self.parts.iter().map(|part| &part.column)
    }

    pub fn hint(&self) -> String {
        format!("FORCE INDEX ({})", quote::name(&self.index))
    }

    pub fn bound_expressions(&self) -> String {
        self.ordered_list(|part| match part.column.form {
            // These sort by their numbers, and not by their labels.
            Form::Enum | Form::Set => format!("CAST({} AS UNSIGNED)", part.column.quoted()),
            _ => part.column.read(),
        })
    }

    pub fn order_by(&self) -> String {
        self.ordered_list(|part| part.column.quoted() + if part.descending { " DESC" } else { "" })
    }

    /// The condition for the rows in `range`.
    pub fn within(&self, range: &KeyRange) -> String {
        let after = range.after.as_ref().map(|bound| self.beyond(bound, true));
        let through = range.through.as_ref().map(|bound| self.beyond(bound, false));
        let ends: Vec<_> = after.into_iter().chain(through).collect();
        if ends.is_empty() { "TRUE".into() } else { ends.join(" AND ") }
    }

    /// The condition for the rows that have one of `keys`, as the columns' collations see it.
    pub fn one_of<K: AsRef<[Datum]>>(&self, keys: impl IntoIterator<Item = K>) -> String {
        match &self.parts[..] {
            // The server searches a list, but tries each of a chain of ORs on each row.
            [KeyField { column, .. }]
                if matches!(column.form, Form::Number { .. } | Form::Text | Form::Bytes) =>
            {
                let literal =
                    |key: K| column.literal(key.as_ref().first().and_then(Option::as_deref));
                let list: Vec<_> = keys.into_iter().map(literal).collect();
                match &list[..] {
                    [only] => format!("{} = {only}", column.quoted()),
                    _ => format!("{} IN ({})", column.quoted(), list.join(", ")),
                }
            }
            _ => self.any(keys, KeyField::equals),
        }
    }

    /// The condition for the rows that could not be in this index beside one of `keys`.
    pub fn collides_with<K: AsRef<[Datum]>>(&self, keys: impl IntoIterator<Item = K>) -> String {
        self.any(keys, KeyField::collides)
    }

    fn any<K: AsRef<[Datum]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
        test: fn(&KeyField, &Datum) -> String,
    ) -> String {
        let each = keys.into_iter().map(|key| {
            let parts = self.parts.iter().zip(key.as_ref()).map(|(part, value)| test(part, value));
            parts.collect::<Vec<_>>().join(" AND ")
        });
        each.collect::<Vec<_>>().join(" OR ")
    }

    fn ordered_list(&self, each: impl Fn(&KeyField) -> String) -> String {
        self.parts.iter().take(self.ordered).map(each).collect::<Vec<_>>().join(", ")
    }

    /// The rows after `bound`, or the rest of them. It is spelled out part by part, because MySQL
    /// does not use an index for `(a, b) > (1, 2)`.
    fn beyond(&self, bound: &Bound, after: bool) -> String {
        let mut equal = Vec::new();
        let mut cases = Vec::new();
        for (part, value) in self.parts.iter().zip(bound) {
            let strict = part.compared(value, after != part.descending);
            cases.push([&equal[..], &[strict]].concat().join(" AND "));
            equal.push(format!("{} = {}", part.column.quoted(), part.bound_literal(value)));
        }
        if !after {
            cases.push(equal.join(" AND "));
        }
        format!("({})", cases.join(" OR "))
    }
}

impl KeyField {
    fn equals(&self, value: &Datum) -> String {
        format!("{} = {}", self.column.quoted(), self.column.literal(value.as_deref()))
    }

    fn collides(&self, value: &Datum) -> String {
        let (name, literal) = (self.column.quoted(), self.column.literal(value.as_deref()));
        match self.prefix {
            Some(length) => format!("LEFT({name}, {length}) = LEFT({literal}, {length})"),
            None => self.equals(value),
        }
    }

    fn compared(&self, value: &Datum, greater: bool) -> String {
        let name = self.column.quoted();
        if self.column.form != Form::Enum {
            return format!(
                "{name} {} {}",
                if greater { '>' } else { '<' },
                self.bound_literal(value)
            );
        }
        // An index on an ENUM serves only equality. Number 0 is the value that is no member.
        let bound = ordinal(value);
        let numbers =
            if greater { bound + 1..self.column.members.len() as u64 + 1 } else { 0..bound };
        let list: Vec<_> = numbers.map(|number| number.to_string()).collect();
        if list.is_empty() { "FALSE".into() } else { format!("{name} IN ({})", list.join(", ")) }
    }

    fn bound_literal(&self, value: &Datum) -> String {
        match self.column.form {
            Form::Enum | Form::Set => ordinal(value).to_string(),
            _ => self.column.literal(value.as_deref()),
        }
    }
}

fn ordinal(value: &Datum) -> u64 {
    String::from_utf8_lossy(value.as_deref().unwrap_or_default()).parse().unwrap_or(0)
}
