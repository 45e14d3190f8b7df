//! A column's type, in any of its spellings.

use binrelay_protocol::sql_mode;

use super::tokens::{Dialect, TokenKind, Tokens};

/// Each spelling, and the name that information_schema gives. A longer phrase comes before its start.
const ALIASES: [(&str, &str); 32] = [
    ("INTEGER", "int"),
    ("INT1", "tinyint"),
    ("INT2", "smallint"),
    ("INT3", "mediumint"),
    ("MIDDLEINT", "mediumint"),
    ("INT4", "int"),
    ("INT8", "bigint"),
    ("BOOL", "tinyint"),
    ("BOOLEAN", "tinyint"),
    ("DEC", "decimal"),
    ("NUMERIC", "decimal"),
    ("FIXED", "decimal"),
    ("FLOAT4", "float"),
    ("FLOAT8", "double"),
    ("DOUBLE PRECISION", "double"),
    ("REAL", "double"),
    ("SQL_TSI_YEAR", "year"),
    ("CHAR VARYING", "varchar"),
    ("CHARACTER VARYING", "varchar"),
    ("VARCHARACTER", "varchar"),
    ("CHARACTER", "char"),
    ("NCHAR VARCHAR", "varchar"),
    ("NCHAR VARYING", "varchar"),
    ("NVARCHAR", "varchar"),
    ("NCHAR", "char"),
    ("LONG VARBINARY", "mediumblob"),
    ("LONG VARCHAR", "mediumtext"),
    ("LONG VARCHARACTER", "mediumtext"),
    ("LONG CHAR VARYING", "mediumtext"),
    ("LONG CHARACTER VARYING", "mediumtext"),
    ("LONG", "mediumtext"),
    ("GEOMETRYCOLLECTION", "geomcollection"),
];

const NAMES: &str = "tinyint smallint mediumint int bigint decimal float double bit year date time \
    datetime timestamp char varchar binary varbinary tinytext text mediumtext longtext tinyblob blob \
    mediumblob longblob enum set json vector geometry point linestring polygon multipoint \
    multilinestring multipolygon geomcollection";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct DataType {
    /// As information_schema's `DATA_TYPE`.
    pub name: &'static str,
    /// A length or a precision, and a scale.
    pub arguments: Vec<u64>,
    /// In the client's character set, unless they were written in hexadecimal.
    pub members: Vec<Vec<u8>>,
    /// The positions of those that were, which are in the column's character set.
    pub coded_members: Vec<usize>,
    pub unsigned: bool,
    pub zerofill: bool,
    pub charset: Option<String>,
    /// It takes its character set's binary collation.
    pub binary_collation: bool,
}

impl DataType {
    /// From information_schema's `COLUMN_TYPE`.
    pub fn of(column_type: &[u8]) -> Option<Self> {
        Self::parse(&mut Tokens::new(column_type, Dialect::default()))
    }

    /// The [`Self::name`] that is spelt so.
    pub fn known_name(name: &str) -> Option<&'static str> {
        NAMES.split(' ').find(|known| *known == name)
    }

    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        let is_national = tokens.eat("NATIONAL") || tokens.sees_any(&["NCHAR", "NVARCHAR"]);
        let is_boolean = tokens.sees_any(&["BOOL", "BOOLEAN"]);
        let is_float = tokens.dialect.has(sql_mode::REAL_AS_FLOAT) && tokens.sees("REAL");
        let alias = ALIASES.iter().find(|(phrase, _)| tokens.eat(phrase)).map(|(_, name)| *name);
        let name = alias.or_else(|| NAMES.split(' ').find(|name| tokens.eat(name)))?;
        let mut this = Self {
            name: if is_float { "float" } else { name },
            arguments: if is_boolean { vec![1] } else { Vec::new() },
            charset: is_national.then(|| "utf8mb3".into()),
            ..Self::default()
        };
        if tokens.eat("(") {
            while {
                match name {
                    "enum" | "set" if tokens.peek()?.kind == TokenKind::String => {
                        this.members.push(tokens.string()?);
                    }
                    "enum" | "set" => {
                        this.coded_members.push(this.members.len());
                        this.members.push(coded_string(tokens)?);
                    }
                    _ => this.arguments.push(tokens.number()?),
                }
                tokens.eat(",")
            } {}
            tokens.expect(")")?;
        }
        // FLOAT(p) gives the bits of the mantissa.
        if let ("float", &[bits]) = (this.name, &this.arguments[..]) {
            this.name = if bits > 24 { "double" } else { "float" };
            this.arguments.clear();
        }
        while this.modifier(tokens)? {}
        Some(this)
    }

    /// Says whether one came.
    fn modifier(&mut self, tokens: &mut Tokens<'_>) -> Option<bool> {
        const SHORTHANDS: [(&str, &str); 3] =
            [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")];
        if tokens.eat("UNSIGNED") {
            self.unsigned = true;
        } else if tokens.eat("ZEROFILL") {
            self.zerofill = true;
            self.unsigned = true;
        } else if tokens.eat("BINARY") {
            self.binary_collation = true;
        } else if tokens.eat_any(&super::CHARACTER_SET) {
            self.charset = Some(tokens.label()?);
        } else if let Some((_, charset)) = SHORTHANDS.iter().find(|(word, _)| tokens.eat(word)) {
            self.charset = Some((*charset).into());
        } else {
            return Some(tokens.eat("SIGNED"));
        }
        Some(true)
    }
}

/// `x'61'`, `0x61`, `b'1100001'` or `0b1100001`.
pub(super) fn coded_string(tokens: &mut Tokens<'_>) -> Option<Vec<u8>> {
    let (radix, digits) = match tokens.next()?.text {
        [b'0', radix, digits @ ..] => (*radix, digits.to_vec()),
        [radix] => (radix.to_ascii_lowercase(), tokens.string()?),
        _ => return None,
    };
    let (radix, per_byte) = match radix {
        b'x' => (16, 2),
        b'b' => (2, 8),
        _ => return None,
    };
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    digits.rchunks(per_byte).rev().map(byte).collect()
}
