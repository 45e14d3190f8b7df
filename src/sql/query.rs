//! `SELECT`, and the `WHERE` of a `SHOW`.

use binrelay_protocol::wire::result::{Column, Kind, Value};

use super::error::{Code, Result};
use super::evaluate::{Evaluator, Row};
use super::syntax::{Expr, Limit, Scope, Select};
use super::{Rows, Session};

impl Session {
    pub(super) fn select(&self, select: &Select) -> Result<Rows> {
        let table = match select.table.as_deref() {
            None if select.items.is_empty() => return Err(Code::SYNTAX.error("* needs a table")),
            None => Rows::new(Vec::new(), vec![Vec::new()]),
            Some(name) => self.table(name)?,
        };
        let Rows { columns, rows } = self.keep(table, select.condition.as_ref())?;
        let Limit { skip, take } = select.limit;
        if select.items.is_empty() {
            return Ok(Rows { columns, rows: Box::new(rows.skip(skip).take(take)) });
        }
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let inputs = if select.items.iter().any(|(expr, _)| counts(expr)) {
            vec![Row { columns: &columns, values: &[], group: Some(&rows) }]
        } else {
            rows.iter().map(|values| Row::new(&columns, values)).collect()
        };
        let (mut evaluator, mut results) = (Evaluator::new(self), Vec::new());
        for row in inputs.into_iter().skip(skip).take(take) {
            let items = select.items.iter().map(|(expr, _)| evaluator.value_in(row, expr));
            results.push(items.collect::<Result<Vec<_>>>()?);
        }
        let columns =
            select.items.iter().enumerate().map(|(at, (_, name))| {
                Column::new(name, kind_of(results.iter().map(|row| &row[at])))
            });
        Ok(Rows::new(columns.collect(), results))
    }

    /// The rows for which `condition` holds.
    pub(super) fn keep(&self, table: Rows, condition: Option<&Expr>) -> Result<Rows> {
        let Some(condition) = condition else { return Ok(table) };
        let (mut evaluator, mut kept) = (Evaluator::new(self), Vec::new());
        for values in table.rows {
            let values = values?;
            if evaluator.holds(Row::new(&table.columns, &values), condition)? {
                kept.push(values);
            }
        }
        Ok(Rows::new(table.columns, kept))
    }

    /// The few tables that monitors read in place of a `SHOW`.
    fn table(&self, name: &str) -> Result<Rows> {
        let rows = match name.split_once('.') {
            Some(("information_schema" | "performance_schema", table)) => match table {
                "processlist" => Some(self.processlist()),
                "global_variables" => Some(self.variables(Scope::Global)?),
                "session_variables" => Some(self.variables(Scope::Session)?),
                "global_status" | "session_status" => Some(self.status()?),
                // mysqld_exporter reads these by default. They are empty on any server without InnoDB.
                "innodb_cmp" | "innodb_cmpmem" => {
                    Some(Rows::new(vec![Column::new("page_size", Kind::Signed)], Vec::new()))
                }
                _ => None,
            },
            _ => None,
        };
        let rows = rows.ok_or_else(|| {
            let message =
                format!("Table '{name:.130}' doesn't exist: a hub keeps a log, not tables");
            Code::UNKNOWN_TABLE.error(message)
        })?;
        Ok(rows.renamed(|name| match name {
            "Value" => "VARIABLE_VALUE".into(),
            name => name.to_uppercase(),
        }))
    }
}

/// Whether it has a `COUNT` anywhere.
fn counts(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(_) | Expr::User(_) | Expr::System(..) | Expr::Column(_) => false,
        Expr::Call(name, arguments) => name == "COUNT" || arguments.iter().any(counts),
        Expr::Chain(first, links) => counts(first) || links.iter().any(|(_, next)| counts(next)),
        Expr::In(needle, choices) => counts(needle) || choices.iter().any(counts),
        Expr::Not(inner) | Expr::IsNull(inner) | Expr::Interval(inner, _) => counts(inner),
    }
}

/// The kind of column that holds all of `values`.
fn kind_of<'a>(values: impl Iterator<Item = &'a Value>) -> Kind {
    let kinds = values.filter_map(|value| match value {
        Value::Null => None,
        Value::Integer(number) if i64::try_from(*number).is_ok() => Some(Kind::Signed),
        Value::Integer(_) => Some(Kind::Unsigned),
        Value::Double(_) => Some(Kind::Double),
        Value::Text(_) => Some(Kind::Text),
    });
    kinds.reduce(|a, b| if a == b { a } else { Kind::Text }).unwrap_or(Kind::Text)
}
