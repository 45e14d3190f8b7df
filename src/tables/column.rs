//! How to read a column's values without loss, and write them back as SQL.

/// What [`Column::read`] selects, or `None` for NULL.
pub(crate) type Value = Option<Vec<u8>>;

/// Values longer than this are cut short for display.
const SHOWN_BYTES: usize = 60;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Column {
    pub name: String,
    /// As in CREATE TABLE, in one spelling for all versions.
    pub sql_type: String,
    pub kind: Kind,
    /// Empty unless it holds text.
    pub charset: String,
    pub collation: String,
    /// In characters, for strings.
    pub max_length: u64,
    pub nullable: bool,
    pub generated: bool,
    /// Has ON UPDATE CURRENT_TIMESTAMP.
    pub stamps_updates: bool,
    /// Can be longer than a row: TEXT, BLOB, JSON, geometry or VECTOR.
    pub large: bool,
    /// Read its text as utf8mb4, and not as it is stored.
    pub as_utf8mb4: bool,
    /// Read an ENUM or SET as its number, and not as its labels.
    pub by_number: bool,
}

/// Two columns of one kind read the same for the same value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Number { scale: u8 },
    Float,
    Bit,
    Date,
    Time { precision: u8 },
    DateTime { precision: u8 },
    Text,
    Enum,
    Set,
    Json,
    Bytes,
}

impl Kind {
    /// Takes `DATA_TYPE`, and the digits after the point.
    pub fn of(data_type: &str, digits: u8) -> Self {
        match data_type {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "decimal" => {
                Self::Number { scale: digits }
            }
            "float" | "double" => Self::Float,
            "bit" => Self::Bit,
            "date" => Self::Date,
            "time" => Self::Time { precision: digits },
            "datetime" | "timestamp" => Self::DateTime { precision: digits },
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text,
            "enum" => Self::Enum,
            "set" => Self::Set,
            "json" => Self::Json,
            _ => Self::Bytes,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Enum | Self::Set)
    }
}

impl Column {
    pub fn quoted(&self) -> String {
        quote_name(&self.name)
    }

    /// The expression that selects its exact value.
    pub fn read(&self) -> String {
        let name = self.quoted();
        match self.kind {
            // As text, a FLOAT has six digits, and from 8.0 on an expression's DOUBLE is cut to
            // 22 characters. A point holds the bits themselves.
            Kind::Float => format!("CAST(POINT({name}, 0) AS BINARY)"),
            _ if self.kind == Kind::Bit || self.by_number => format!("CAST({name} AS UNSIGNED)"),
            Kind::Number { .. } if self.sql_type.ends_with("zerofill") => format!("{name} + 0"),
            _ if self.as_utf8mb4 => format!("CONVERT({name} USING utf8mb4)"),
            _ => name,
        }
    }

    /// SQL for a value that [`read`](Self::read) gave. It means the same in every SQL mode.
    pub fn literal(&self, value: Option<&[u8]>) -> String {
        let Some(bytes) = value else { return "NULL".into() };
        let plain = || self.as_text(bytes).filter(|text| !text.contains(needs_escape));
        match self.kind {
            Kind::Float => {
                float_in_point(bytes).map_or_else(|| hex_literal(bytes), |x| format!("{x:e}"))
            }
            _ if self.reads_as_number() && is_number(bytes) => {
                String::from_utf8_lossy(bytes).into_owned()
            }
            Kind::Bytes => hex_literal(bytes),
            _ => match plain() {
                Some(text) => format!("'{}'", text.replace('\'', "''")),
                // The same bytes, without 8.0's warning about the name.
                None if self.read_charset() == "utf8mb3" => {
                    format!("_utf8mb4 {}", hex_literal(bytes))
                }
                None => format!("_{} {}", self.read_charset(), hex_literal(bytes)),
            },
        }
    }

    /// A value for people to read, cut short if it is long.
    pub fn display(&self, value: Option<&[u8]>) -> String {
        let Some(bytes) = value else { return "NULL".into() };
        let rest = match bytes.len() {
            length if length > SHOWN_BYTES => format!("… ({length} bytes)"),
            _ => String::new(),
        };
        match (self.kind, self.as_text(bytes), float_in_point(bytes)) {
            (Kind::Float, _, Some(number)) => format!("{number:?}"),
            _ if self.reads_as_number() => self.literal(value),
            (Kind::Bytes, ..) | (_, None, _) => {
                self.literal(Some(&bytes[..bytes.len().min(SHOWN_BYTES)])) + &rest
            }
            (_, Some(text), _) => {
                let start = &text[..text.floor_char_boundary(SHOWN_BYTES)];
                format!("'{}'{rest}", start.escape_debug().to_string().replace("\\\"", "\""))
            }
        }
    }

    /// No fewer than the members of an ENUM.
    pub fn members_at_most(&self) -> u64 {
        self.sql_type.matches("','").count() as u64 + 1
    }

    /// Whether it is an ENUM or SET with the member '', which prints as "no member" does.
    pub fn has_empty_member(&self) -> bool {
        let list = self.sql_type.split_once("('").and_then(|(_, rest)| rest.strip_suffix("')"));
        list.is_some_and(|list| list.split("','").any(str::is_empty))
    }

    /// Whether the server may have shown '?' for a character in `text`, a part of the column's
    /// definition. It keeps those in utf8mb3.
    pub fn may_be_garbled(&self, text: &str) -> bool {
        let is_wide = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"].contains(&&*self.charset);
        is_wide && text.contains('?')
    }

    fn reads_as_number(&self) -> bool {
        self.by_number || matches!(self.kind, Kind::Number { .. } | Kind::Bit)
    }

    fn read_charset(&self) -> &str {
        if self.as_utf8mb4 || self.charset.is_empty() { "utf8mb4" } else { &self.charset }
    }

    /// The text of `bytes`, if they mean in UTF-8 what they mean in the column.
    fn as_text<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        let same = match self.read_charset() {
            "utf8mb4" | "utf8mb3" => true,
            "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7" => false,
            _ => bytes.is_ascii(),
        };
        str::from_utf8(bytes).ok().filter(|_| same)
    }
}

pub(crate) fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// SQL for any text.
pub(crate) fn text_literal(text: &str) -> String {
    match text.contains(needs_escape) {
        true => format!("_utf8mb4 {}", hex_literal(text.as_bytes())),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

pub(crate) fn hex_literal(bytes: &[u8]) -> String {
    format!("x'{}'", hex::encode(bytes))
}

fn needs_escape(character: char) -> bool {
    character == '\\' || character.is_control()
}

fn is_number(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'))
}

/// A point is an SRID, a byte order, a type, and then x and y.
pub(crate) fn float_in_point(point: &[u8]) -> Option<f64> {
    Some(f64::from_le_bytes(point.get(9..17)?.try_into().ok()?))
}
