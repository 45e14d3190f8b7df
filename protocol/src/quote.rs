//! Names and strings as SQL.

/// An identifier, in backticks.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Identifiers with commas between them.
pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

/// A string that means the same in every `sql_mode`, to a session in utf8mb4.
pub fn text(text: &str) -> String {
    if is_plain(text) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        format!("_utf8mb4 {}", bytes(text.as_bytes()))
    }
}

/// Whether a string can stand between quotes with no backslash.
pub fn is_plain(text: &str) -> bool {
    !text.contains(|character: char| character == '\\' || character.is_control())
}

/// A binary string.
pub fn bytes(bytes: &[u8]) -> String {
    format!("x'{}'", hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_ends_a_name_or_a_string_early() {
        assert_eq!(names(["a`b", "c"]), "`a``b`, `c`");
        assert_eq!(text("it's"), "'it''s'");
        assert_eq!(text("\\'"), "_utf8mb4 x'5c27'");
    }
}
