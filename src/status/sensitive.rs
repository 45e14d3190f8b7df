//! Users' data within a message, which only an admin may see.
//!
//! Messages are strings that are built in layers, so the data is marked in the text itself, with the
//! two invisible characters by which Unicode isolates inserted text. Whatever sends a message out of
//! the process calls [`hide`] or [`reveal`].

use std::borrow::Cow;
use std::fmt::Display;

const START: char = '\u{2068}';
const END: char = '\u{2069}';
const HIDDEN: &str = "<hidden>";

pub(crate) fn mark(data: impl Display) -> String {
    format!("{START}{}{END}", reveal(&data.to_string()))
}

/// For SQL, or a server's message: marks all from the first string or number on.
pub(crate) fn mark_literals(text: &str) -> String {
    let mut is_in_word = false;
    let first = text.find(|c: char| {
        let opens = matches!(c, '\'' | '"') || c.is_ascii_digit() && !is_in_word;
        is_in_word = c.is_alphanumeric() || c == '_';
        opens
    });
    match first.map(|at| text.split_at(at)) {
        Some((words, rest)) => format!("{words}{}", mark(rest)),
        None => text.into(),
    }
}

/// A message that was cut short within the data is hidden to its end.
pub(crate) fn hide(message: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = message.split_once(START) else { return message.into() };
    let after_data = rest.split(START).map(|piece| piece.split_once(END).map_or("", |it| it.1));
    after_data.fold(plain.to_owned(), |text, piece| text + HIDDEN + piece).into()
}

pub(crate) fn reveal(message: &str) -> String {
    message.replace([START, END], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_cannot_end_its_own_mark_or_outlast_a_cut() {
        let message = format!("row {} of t, and {}", mark(format!("a{END}b{START}")), mark(4111));
        assert_eq!(hide(&message), "row <hidden> of t, and <hidden>");
        assert_eq!(reveal(&message), "row ab of t, and 4111");
        assert_eq!(hide(&message[..message.len() - 4]), "row <hidden> of t, and <hidden>");
    }

    #[test]
    fn the_words_before_the_first_literal_stay() {
        for (text, shown) in [
            ("Duplicate entry 'it's' for key 'k'", "Duplicate entry <hidden>"),
            ("Table has no partition for value 4111", "Table has no partition for value <hidden>"),
            (
                "ALTER TABLE t_2 ADD c2 INT DEFAULT 0x41",
                "ALTER TABLE t_2 ADD c2 INT DEFAULT <hidden>",
            ),
            ("DROP TABLE t1", "DROP TABLE t1"),
        ] {
            assert_eq!(hide(&mark_literals(text)), shown);
        }
    }
}
