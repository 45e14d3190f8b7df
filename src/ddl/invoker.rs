//! Statements whose meaning depends on the account that runs them.

use std::borrow::Cow;

use super::tokens::Tokens;
use super::{Dialect, Kind, Object, Statement, Verb};

impl Statement {
    /// Its `text`, naming `account` wherever it means the current one. `account` is SQL.
    pub fn as_run_by<'a>(&self, text: &'a [u8], dialect: Dialect, account: &str) -> Cow<'a, [u8]> {
        let mut tokens = Tokens::new(text, dialect);
        let is_event = self.kind == Kind::Ddl(Verb::Alter, Object::Event);
        // Whoever alters an event becomes its definer.
        if is_event && tokens.eat("ALTER") && !tokens.sees("DEFINER") {
            let (head, tail) = text.split_at(tokens.offset());
            return [head, format!(" DEFINER = {account} ").as_bytes(), tail].concat().into();
        }
        if !is_event && self.kind != Kind::Account {
            return text.into();
        }
        let (mut named, mut from) = (Vec::new(), 0);
        while let Some(token) = tokens.next().filter(|token| !(is_event && token.is("EVENT"))) {
            if token.is("CURRENT_USER") {
                tokens.eat("( )");
                named.extend(&text[from..token.span().start]);
                named.extend(account.bytes());
                from = tokens.offset();
            }
        }
        named.extend(&text[from..]);
        named.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ddl::NameCase;

    #[test]
    fn the_current_account_is_named_but_not_in_a_body() {
        for (logged, expected) in [
            ("alter event e disable", "alter DEFINER = a@b  event e disable"),
            (
                "ALTER DEFINER=CURRENT_USER() EVENT e DO DO CURRENT_USER",
                "ALTER DEFINER=a@b EVENT e DO DO CURRENT_USER",
            ),
            ("ALTER DEFINER=x@y EVENT e DISABLE", "ALTER DEFINER=x@y EVENT e DISABLE"),
            ("RENAME USER current_user TO 'CURRENT_USER'", "RENAME USER a@b TO 'CURRENT_USER'"),
            ("CREATE VIEW v AS SELECT CURRENT_USER", "CREATE VIEW v AS SELECT CURRENT_USER"),
        ] {
            let (text, dialect) = (logged.as_bytes(), Dialect::default());
            let parsed = Statement::parse(text, dialect, "d", NameCase::AsWritten);
            assert_eq!(parsed.as_run_by(text, dialect, "a@b"), expected.as_bytes(), "{logged}");
        }
    }
}
