//! MySQL's collations, by name and by id.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use crate::Charset;

static COLLATIONS: LazyLock<Collations> =
    LazyLock::new(|| parse(include_str!("collations.txt")).expect("a test reads collations.txt"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Collation(&'static Definition);

#[derive(PartialEq, Eq)]
struct Definition {
    id: u16,
    name: String,
    charset: Charset,
}

#[derive(Default)]
struct Collations {
    by_id: Vec<Option<Definition>>,
    ids: HashMap<String, u16>,
    /// By the name of the character set.
    defaults: HashMap<&'static str, u16>,
}

impl Collation {
    pub fn with_id(id: u16) -> Option<Self> {
        COLLATIONS.by_id.get(usize::from(id))?.as_ref().map(Self)
    }

    /// In lower case. Takes `utf8_`, which `utf8mb3_` was before 8.0.30, too.
    pub fn named(name: &str) -> Option<Self> {
        let id = match name.strip_prefix("utf8_") {
            Some(rest) => COLLATIONS.ids.get(&format!("utf8mb3_{rest}")),
            None => COLLATIONS.ids.get(name),
        };
        Self::with_id(*id?)
    }

    /// As from 8.0 on. For utf8mb4 a session can choose another, and 5.7 has another.
    pub fn default_of(charset: Charset) -> Option<Self> {
        Self::with_id(*COLLATIONS.defaults.get(charset.name())?)
    }

    /// The one that the attribute BINARY stands for.
    pub fn binary_of(charset: Charset) -> Option<Self> {
        if charset.is_binary() {
            return Self::default_of(charset);
        }
        Self::named(&format!("{charset}_bin"))
    }

    pub fn id(self) -> u16 {
        self.0.id
    }

    pub fn name(self) -> &'static str {
        &self.0.name
    }

    pub fn charset(self) -> Charset {
        self.0.charset
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn parse(text: &str) -> Option<Collations> {
    let (mut all, mut current) = (Collations::default(), None);
    for word in text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
        let Some((id, ending)) = word.split_once('=') else {
            current = Charset::named(word);
            continue;
        };
        let (id, charset): (u16, _) = (id.parse().ok()?, current?);
        let name =
            if ending.is_empty() { charset.to_string() } else { format!("{charset}_{ending}") };
        all.defaults.entry(charset.name()).or_insert(id);
        all.ids.insert(name.clone(), id);
        all.by_id.resize_with(all.by_id.len().max(usize::from(id) + 1), || None);
        all.by_id[usize::from(id)] = Some(Definition { id, name, charset });
    }
    Some(all)
}
