//! The tokens and paths of a document as MySQL prints it, marked or not.

/// A bracket, a comma, a colon, a word, a number, or a string with its quotes and its mark.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Token<'a> {
    pub at: usize,
    pub text: &'a str,
}

const PUNCTUATION: [char; 6] = ['{', '}', '[', ']', ',', ':'];

pub(super) fn tokens(document: &str) -> impl Iterator<Item = Token<'_>> {
    let mut rest = document;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(' ');
        let word = rest.find(|c| c == '"' || c == ' ' || PUNCTUATION.contains(&c));
        let length = match word {
            _ if rest.is_empty() => return None,
            Some(quote) if rest[quote..].starts_with('"') => quote + string_length(&rest[quote..]),
            Some(end) => end.max(1),
            None => rest.len(),
        };
        let token = Token { at: document.len() - rest.len(), text: &rest[..length] };
        rest = &rest[length..];
        Some(token)
    })
}

/// Of the string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut escaped = true;
    let is_end = |byte| {
        let is_end = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        is_end
    };
    text.bytes().position(is_end).map_or(text.len(), |end| end + 1)
}

/// Each value that is no container and is `wanted`, with its path.
pub(crate) fn leaves(
    document: &str,
    wanted: fn(Token<'_>) -> bool,
) -> impl Iterator<Item = (String, Token<'_>)> {
    enum Leg<'a> {
        Index(usize),
        /// `None` until the member's name has come.
        Member(Option<&'a str>),
    }
    let mut path = Vec::new();
    tokens(document).filter_map(move |token| {
        match (token.text, path.last_mut()) {
            ("[", _) => path.push(Leg::Index(0)),
            ("{", _) => path.push(Leg::Member(None)),
            ("]" | "}", _) => drop(path.pop()),
            (",", Some(Leg::Index(index))) => *index += 1,
            (",", Some(Leg::Member(name))) => *name = None,
            (":", _) => {}
            (text, Some(Leg::Member(name @ None))) => *name = Some(text),
            _ if !wanted(token) => {}
            _ => {
                let legs = path.iter().map(|leg| match leg {
                    Leg::Index(index) => format!("[{index}]"),
                    Leg::Member(name) => format!(".{}", name.unwrap_or_default()),
                });
                return Some((format!("${}", legs.collect::<String>()), token));
            }
        }
        None
    })
}

/// A path in a form that does not depend on how its names were quoted.
pub(super) fn legs(path: &str) -> Vec<String> {
    let (mut legs, mut rest) = (Vec::new(), path.trim_start_matches('$'));
    while let Some((sign, after)) = rest.split_at_checked(1) {
        let quoted = after.starts_with('"').then(|| string_length(after));
        let (name, next) = after.split_at(quoted.or(after.find(['.', '['])).unwrap_or(after.len()));
        let name = quoted.and_then(|_| serde_json::from_str(name).ok()).unwrap_or(name.to_owned());
        legs.push(format!("{sign}{name}"));
        rest = next;
    }
    legs
}
