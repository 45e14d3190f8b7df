//! What the server makes of a column's definition.

use binrelay_protocol::{Charset, Collation};

use super::GARBLED_MEMBERS;
use super::context::{Context, charset_named, collation_named};
use super::model::{ColumnDefault, ColumnSpec, Member, Reason};
use crate::ddl::{ColumnDefinition, DataType, DefaultValue, IndexKind, Literal};

/// Each with its binary twin and the most bytes that it holds.
const TEXTS: [(&str, &str, u64); 4] = [
    ("tinytext", "tinyblob", 0xff),
    ("text", "blob", 0xffff),
    ("mediumtext", "mediumblob", 0xff_ffff),
    ("longtext", "longblob", 0xffff_ffff),
];
const MAX_VARCHAR_BYTES: u64 = 0xffff;
/// Each with its display width when unsigned.
const INTEGERS: [(&str, u64); 5] =
    [("tinyint", 3), ("smallint", 5), ("mediumint", 8), ("int", 10), ("bigint", 20)];

impl ColumnSpec {
    /// `converted` is the collation of a CONVERT TO in the same statement, which overrides its own.
    pub fn declared(
        definition: &ColumnDefinition,
        inherited: Option<Collation>,
        converted: Option<Collation>,
        context: &Context<'_>,
    ) -> Result<Self, Reason> {
        let ColumnDefinition { data_type, generated, .. } = definition;
        let comment = context.dialect.charset.decode_name(&definition.comment);
        let mut column = Self {
            name: definition.name.clone(),
            type_name: data_type.name,
            arguments: arguments(data_type),
            unsigned: data_type.unsigned && data_type.name != "year",
            zerofill: data_type.zerofill && data_type.name != "year",
            not_null: definition.nullable == Some(false)
                || definition.keys.contains(&IndexKind::Primary)
                || definition.auto_increment && definition.nullable.is_none() && !context.is_shown,
            on_update_now: definition.stamps_updates,
            auto_increment: definition.auto_increment,
            generated: generated
                .as_ref()
                .map(|it| context.expression(&it.expression))
                .transpose()?,
            stored: generated.as_ref().is_some_and(|it| it.is_stored),
            invisible: definition.invisible,
            srid: definition.srid,
            comment: comment.unwrap_or_else(|| String::from_utf8_lossy(&definition.comment)).into(),
            ..Self::default()
        };
        if column.has_collation() {
            let own = collation(definition, inherited, context)?;
            column.collation = converted.filter(|_| !is_binary(own)).or(own);
            if data_type.binary_collation {
                // The server keeps the BINARY after CHARACTER SET, and not that beside ASCII or UNICODE.
                let may_be_lost = |it: &str| context.is_5_7() || matches!(it, "latin1" | "ucs2");
                if converted.is_some() && data_type.charset.as_deref().is_some_and(may_be_lost) {
                    return Err(format!("one ALTER both redefined and converted {}", column.name));
                }
                column.collation =
                    column.collation.and_then(|it| Collation::binary_of(it.charset()));
            }
        }
        if context.is_5_7() && column.capacity().is_some() {
            column.arguments.retain(|&length| length > 0);
        }
        column.fit_type()?;
        column.read_members(data_type, context)?;
        column.set_default(definition.default.as_ref(), context)?;
        if column.type_name == "timestamp" && definition.nullable.is_none() && generated.is_none() {
            let unlogged = "the log does not give explicit_defaults_for_timestamp for its DDL";
            column.not_null |= !context.explicit_timestamps.ok_or(unlogged)?;
        }
        Ok(column)
    }

    pub fn has_collation(&self) -> bool {
        matches!(self.type_name, "char" | "varchar" | "enum" | "set")
            || self.type_name.ends_with("text")
    }

    /// CHAR, VARCHAR, BINARY or VARBINARY: its length in characters.
    pub fn length(&self) -> Option<u64> {
        let is_string = matches!(self.type_name, "char" | "varchar" | "binary" | "varbinary");
        self.arguments.first().copied().filter(|_| is_string)
    }

    /// TEXT or BLOB: the most bytes that it holds.
    pub fn capacity(&self) -> Option<u64> {
        let found = TEXTS.iter().find(|(text, blob, _)| [*text, *blob].contains(&self.type_name));
        found.map(|(.., bytes)| *bytes)
    }

    /// `None` if it is not known.
    pub fn charset(&self) -> Option<Charset> {
        if self.has_collation() {
            return self.collation.map(Collation::charset);
        }
        Charset::of_collation(Charset::BINARY_COLLATION)
    }

    pub fn is_number(&self) -> bool {
        INTEGERS.iter().any(|(name, _)| *name == self.type_name)
            || matches!(self.type_name, "decimal" | "float" | "double")
    }

    /// CONVERT TO CHARACTER SET, for a column that the statement does not define.
    pub fn convert(&mut self, to: Collation) -> Result<(), Reason> {
        if !self.has_collation() || is_binary(self.collation) {
            return Ok(());
        }
        let from =
            self.charset().ok_or("it was converted from a character set that is not known")?;
        // The server keeps the bytes of members, and reads them in the new character set.
        let keeps_meaning = |member: &Member| {
            from.is_subset_of(to.charset())
                || !self.doubtful_members
                    && member.bytes().is_ascii()
                    && from.extends_ascii()
                    && to.charset().extends_ascii()
        };
        if !self.members.iter().all(keeps_meaning) {
            self.members = self.garbled_members(from, to.charset())?;
        }
        // A number meant a member's place or its name, by the version and the old character set.
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        if matches!(&self.default, Some(ColumnDefault::Literal(text)) if is_number(text))
            && !self.members.is_empty()
        {
            return Err(format!("CONVERT TO hides which member is the default of {}", self.name));
        }
        if let Some(ColumnDefault::Text(text)) = &self.default
            && to.charset().is_binary()
            && self.members.is_empty()
            && !(from.is_utf8() || from.extends_ascii() && text.is_ascii())
        {
            return Err(format!("CONVERT TO turned the default of {} into bytes", self.name));
        }
        if let Some(bytes) = self.capacity() {
            self.arguments = vec![bytes / from.max_bytes()];
        }
        self.collation = Some(to);
        self.fit_type()
    }

    /// Its members, if some of their bytes are no text in `to`. A server shows those cut short, so only
    /// this can say what they are. Any others are left for it to show.
    fn garbled_members(&self, from: Charset, to: Charset) -> Result<Vec<Member>, Reason> {
        let can_be_shown =
            || Err(format!("CONVERT TO may have changed the members of {}", self.name));
        if to.is_binary() || to.name() == "latin1" {
            return can_be_shown();
        }
        let stored = self.members.iter().map(|member| match member {
            _ if self.doubtful_members => None,
            Member::Text(text) => encode(text, from),
            Member::Bytes(bytes) => Some(bytes.clone()),
        });
        let stored: Vec<_> = stored.collect::<Option<_>>().ok_or(GARBLED_MEMBERS)?;
        if stored.iter().all(|bytes| to.decode(bytes).is_some()) {
            return can_be_shown();
        }
        Ok(stored.into_iter().map(Member::Bytes).collect())
    }

    /// Chooses the type that holds the declared length, and the binary twin for binary text.
    fn fit_type(&mut self) -> Result<(), Reason> {
        let fitting = |bytes_each| self.type_for(bytes_each);
        let name = match self.charset() {
            Some(charset) => fitting(charset.max_bytes()),
            None if fitting(1) == fitting(4) => fitting(1),
            None => {
                let name = &self.name;
                return Err(format!(
                    "the type of {name} depends on a character set that is not known"
                ));
            }
        };
        self.type_name = name;
        if self.capacity().is_some() {
            self.arguments.clear();
        }
        if is_binary(self.collation) && !matches!(name, "enum" | "set") {
            self.collation = None;
            self.type_name = match name {
                "char" => "binary",
                "varchar" => "varbinary",
                _ => TEXTS.iter().find(|(text, ..)| *text == name).map_or(name, |twins| twins.1),
            };
        }
        Ok(())
    }

    fn type_for(&self, bytes_each: u64) -> &'static str {
        let bytes = self.arguments.first().map_or(0, |length| length.saturating_mul(bytes_each));
        let is_sized = match self.type_name {
            // An error in strict mode.
            "varchar" | "varbinary" => bytes > MAX_VARCHAR_BYTES,
            _ => !self.arguments.is_empty() && self.capacity().is_some(),
        };
        if !is_sized {
            return self.type_name;
        }
        let (text, blob, _) =
            TEXTS.into_iter().find(|(.., most)| bytes <= *most).unwrap_or(TEXTS[3]);
        if self.has_collation() { text } else { blob }
    }

    fn read_members(&mut self, data_type: &DataType, context: &Context<'_>) -> Result<(), Reason> {
        for (at, bytes) in data_type.members.iter().enumerate() {
            let is_coded = data_type.coded_members.binary_search(&at).is_ok();
            let member = match self.member(bytes, is_coded, context) {
                Some(member) => member,
                // The server holds bytes that are no text in the column's character set.
                None if context.is_shown => {
                    self.doubtful_members = true;
                    Member::Text(String::from_utf8_lossy(bytes).into())
                }
                None => {
                    return Err(format!(
                        "a member of {} may have changed in its character set",
                        self.name
                    ));
                }
            };
            self.members.push(member);
        }
        self.doubtful_members |= context.is_shown
            && self.charset().is_some_and(Charset::is_wide)
            && data_type.members.iter().any(|member| member.contains(&b'?'));
        Ok(())
    }

    fn member(&self, bytes: &[u8], is_coded: bool, context: &Context<'_>) -> Option<Member> {
        let client = context.dialect.charset;
        let connection = context.connection.filter(|_| !is_coded);
        if is_binary(self.collation) {
            let is_unconverted =
                |it: Charset| it == client || bytes.is_ascii() && it.extends_ascii();
            connection.is_none_or(is_unconverted).then_some(())?;
            let text = String::from_utf8(bytes.into());
            return Some(text.map_or_else(|_| Member::Bytes(bytes.into()), Member::Text));
        }
        let text = match connection {
            Some(connection) => client.decode(bytes).filter(|text| {
                connection.can_hold(text) && self.charset().is_none_or(|own| own.can_hold(text))
            })?,
            None => self.charset()?.decode(bytes)?,
        };
        Some(Member::Text(text.trim_end_matches(' ').into()))
    }

    pub fn set_default(
        &mut self,
        default: Option<&DefaultValue>,
        context: &Context<'_>,
    ) -> Result<(), Reason> {
        self.default = match default {
            _ if self.auto_increment || self.generated.is_some() => None,
            None | Some(DefaultValue::Null) => None,
            Some(DefaultValue::Now) => Some(ColumnDefault::Now),
            Some(DefaultValue::Expression(it)) => {
                Some(ColumnDefault::Expression(context.expression(it)?))
            }
            Some(DefaultValue::Literal(span)) => {
                let text = context.text.get(span.clone());
                let literal = text.and_then(|text| Literal::parse(text, context.dialect));
                let literal = literal.ok_or_else(|| context.not_understood(span))?;
                // Outside strict mode, these types take an empty default and forget it.
                let has_none = self.capacity().is_some() || self.type_name == "json";
                (!has_none).then(|| self.constant(literal, context))
            }
        };
        Ok(())
    }

    fn constant(&self, literal: Literal, context: &Context<'_>) -> ColumnDefault {
        let coded = |bytes: &[u8]| match bytes {
            [] => ColumnDefault::Text(String::new()),
            _ if self.type_name == "bit" => {
                let bits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
                ColumnDefault::Literal(format!("b'{:0>1}'", bits.trim_start_matches('0')))
            }
            _ => ColumnDefault::Literal(format!("0x{}", hex::encode_upper(bytes))),
        };
        match literal {
            Literal::Number(number) if self.is_number() && !number.contains(['e', 'E']) => {
                ColumnDefault::Text(number)
            }
            Literal::Number(number) => match number.parse::<u64>() {
                Ok(bits) if self.type_name == "bit" => coded(&bits.to_be_bytes()),
                _ => ColumnDefault::Literal(number),
            },
            // As text, it keeps its meaning when the column is converted.
            Literal::Coded(bytes) => {
                let text = self.charset().and_then(|charset| {
                    let padding =
                        bytes.len().next_multiple_of(charset.min_bytes() as usize) - bytes.len();
                    charset.decode(&[&vec![0; padding], &bytes[..]].concat()).map(String::from)
                });
                text.map_or_else(|| coded(&bytes), ColumnDefault::Text)
            }
            Literal::String(bytes, introducer) => {
                let written = introducer.or(context.connection.map(|_| context.dialect.charset));
                // Bytes are not converted, on their way from a binary string or into one.
                let text = match (written.filter(|it| !it.is_binary()), self.charset()) {
                    (_, Some(own)) if own.is_binary() => Charset::utf8mb4().decode(&bytes),
                    (Some(charset), _) | (None, Some(charset)) => charset.decode_name(&bytes),
                    (None, None) => None,
                };
                text.map_or_else(|| coded(&bytes), |text| ColumnDefault::Text(text.into()))
            }
        }
    }
}

/// `None` if that takes a character of several bytes, outside UTF-8.
fn encode(text: &str, charset: Charset) -> Option<Vec<u8>> {
    if charset.is_utf8() {
        return Some(text.into());
    }
    let byte_of = |character| {
        (0..=u8::MAX)
            .find(|&byte| charset.decode(&[byte]).is_some_and(|it| it.chars().eq([character])))
    };
    text.chars().map(byte_of).collect()
}

fn is_binary(collation: Option<Collation>) -> bool {
    collation.is_some_and(|it| it.charset().is_binary())
}

fn collation(
    definition: &ColumnDefinition,
    inherited: Option<Collation>,
    context: &Context<'_>,
) -> Result<Option<Collation>, Reason> {
    Ok(match (&definition.collation, &definition.data_type.charset) {
        (Some(name), _) => Some(collation_named(name)?),
        (None, Some(name)) => Some(context.default_of(charset_named(name)?)?),
        (None, None) => inherited,
    })
}

/// With the defaults filled in, and without the display widths that 8.0 dropped.
fn arguments(data_type: &DataType) -> Vec<u64> {
    let given = &data_type.arguments[..];
    if let Some((name, width)) = INTEGERS.iter().find(|(name, _)| *name == data_type.name) {
        return match given {
            [] | [0] if data_type.zerofill => vec![*width],
            _ if data_type.zerofill => given.into(),
            [1] if *name == "tinyint" && !data_type.unsigned => vec![1],
            _ => Vec::new(),
        };
    }
    match (data_type.name, given) {
        ("decimal", [] | [0] | [0, 0]) => vec![10, 0],
        ("decimal", &[precision]) => vec![precision, 0],
        ("bit" | "char" | "binary", []) => vec![1],
        ("vector", []) => vec![2048],
        ("year", _) | ("time" | "datetime" | "timestamp", [0]) => Vec::new(),
        _ => given.into(),
    }
}
