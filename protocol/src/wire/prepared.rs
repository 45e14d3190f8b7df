//! Prepared statements, from the server's side.

use bytes::BufMut;
use nom::Parser;
use nom::combinator::rest;
use nom::number::complete::{le_f32, le_f64, le_u8, le_u16, le_u32};

use super::result::{TYPE_DOUBLE, TYPE_LONGLONG, Value};
use crate::read::{self, Malformed, Parsed};

const TYPE_TINY: u8 = 1;
const TYPE_SHORT: u8 = 2;
const TYPE_LONG: u8 = 3;
const TYPE_FLOAT: u8 = 4;
const TYPE_NULL: u8 = 6;
const TYPE_TIMESTAMP: u8 = 7;
const TYPE_INT24: u8 = 9;
const TYPE_DATE: u8 = 10;
const TYPE_TIME: u8 = 11;
const TYPE_DATETIME: u8 = 12;
const TYPE_YEAR: u8 = 13;
const UNSIGNED: u8 = 0x80;

/// The first packet of the answer to COM_STMT_PREPARE.
pub fn prepare_ok(statement_id: u32, columns: u16, parameters: u16) -> Vec<u8> {
    let mut out = vec![0];
    out.put_u32_le(statement_id);
    out.put_u16_le(columns);
    out.put_u16_le(parameters);
    // A filler, and no warnings.
    out.put_bytes(0, 3);
    out
}

/// Splits the body of any other COM_STMT command into the statement's id and the rest.
pub fn statement_id(body: &[u8]) -> Result<(u32, &[u8]), Malformed> {
    read::parse("statement id", body, (le_u32, rest))
}

/// What a client has said about a statement's parameters.
///
/// Types are sent once and hold for later executions; long data holds for the next one only.
#[derive(Debug, Clone, Default)]
pub struct Parameters {
    count: usize,
    /// A type code and its flags for each parameter, or nothing before the first execution.
    types: Vec<[u8; 2]>,
    long_data: Vec<Option<Vec<u8>>>,
    /// COM_STMT_SEND_LONG_DATA has no answer, so its failure waits for the execution.
    failure: Option<Malformed>,
}

impl Parameters {
    pub fn new(count: u16) -> Self {
        Self { count: count.into(), ..Self::default() }
    }

    /// The bytes of long data that are held.
    pub fn held(&self) -> usize {
        self.long_data.iter().flatten().map(Vec::len).sum()
    }

    /// Takes a COM_STMT_SEND_LONG_DATA, after its statement id, if it is at most `room` bytes.
    pub fn add_long_data(&mut self, body: &[u8], room: usize) {
        self.long_data.resize(self.count, None);
        match read::parse("long data", body, (le_u16, rest)) {
            Ok((_, data)) if data.len() > room => {
                self.failure = Some(Malformed("long data: there is too much of it"));
            }
            Ok((index, data)) if let Some(held) = self.long_data.get_mut(usize::from(index)) => {
                held.get_or_insert_default().extend_from_slice(data);
            }
            _ => self.failure = Some(Malformed("long data")),
        }
    }

    /// Forgets the long data.
    pub fn reset(&mut self) {
        self.long_data = Vec::new();
        self.failure = None;
    }

    /// The values in a COM_STMT_EXECUTE, after its statement id. Times become text.
    pub fn bind(&mut self, body: &[u8]) -> Result<Vec<Value>, Malformed> {
        let values = match self.failure {
            Some(failure) => Err(failure),
            None => self.values(body).map(|(_, values)| values).or(Err(Malformed("parameters"))),
        };
        self.reset();
        values
    }

    fn values<'a>(&mut self, body: &'a [u8]) -> Parsed<'a, Vec<Value>> {
        // A server may ignore the request for a cursor, and send the rows at once.
        let (input, (_cursor, _iterations)) = (le_u8, le_u32).parse(body)?;
        if self.count == 0 {
            return Ok((input, Vec::new()));
        }
        let (input, nulls) = read::bytes(input, self.count.div_ceil(8) as u64)?;
        let (mut input, has_types) = le_u8(input)?;
        if has_types != 0 {
            (input, self.types) = nom::multi::count(read::array, self.count).parse(input)?;
        }
        let mut values = Vec::new();
        for index in 0..self.count {
            let (after, value) = match (self.long_data.get(index), self.types.get(index)) {
                (Some(Some(data)), _) => (input, text(input, data)?.1),
                _ if nulls[index / 8] >> (index % 8) & 1 == 1 => (input, Value::Null),
                (_, Some(&[code, flags])) => value(input, code, flags & UNSIGNED != 0)?,
                (_, None) => return read::reject(input),
            };
            values.push(value);
            input = after;
        }
        Ok((input, values))
    }
}

fn value(input: &[u8], code: u8, unsigned: bool) -> Parsed<'_, Value> {
    match code {
        TYPE_NULL => Ok((input, Value::Null)),
        TYPE_TINY => integer::<1>(input, unsigned),
        TYPE_SHORT | TYPE_YEAR => integer::<2>(input, unsigned),
        TYPE_LONG | TYPE_INT24 => integer::<4>(input, unsigned),
        TYPE_LONGLONG => integer::<8>(input, unsigned),
        TYPE_FLOAT => le_f32.map(|number| Value::Double(number.into())).parse(input),
        TYPE_DOUBLE => le_f64.map(Value::Double).parse(input),
        TYPE_DATE | TYPE_DATETIME | TYPE_TIMESTAMP => date_time(input),
        TYPE_TIME => time(input),
        _ => read::lenenc_bytes(input).and_then(|(input, bytes)| text(input, bytes)),
    }
}

fn integer<const N: usize>(input: &[u8], unsigned: bool) -> Parsed<'_, Value> {
    let (input, bits) = read::uint::<N>(input)?;
    let spare = 64 - 8 * N;
    Ok((input, if unsigned { bits.into() } else { ((bits << spare) as i64 >> spare).into() }))
}

fn text<'a>(input: &'a [u8], bytes: &[u8]) -> Parsed<'a, Value> {
    str::from_utf8(bytes).map_or_else(|_| read::reject(input), |text| Ok((input, text.into())))
}

/// A time's fields, of which a client leaves out those at the end that are zero.
fn padded<const N: usize>(input: &[u8]) -> Parsed<'_, [u8; N]> {
    let (input, given) = read::short_bytes(input)?;
    Ok((input, std::array::from_fn(|at| given.get(at).copied().unwrap_or(0))))
}

fn date_time(input: &[u8]) -> Parsed<'_, Value> {
    let (input, [year_low, year_high, month, day, hour, clock @ ..]) = padded::<11>(input)?;
    let year = u16::from_le_bytes([year_low, year_high]);
    Ok((input, format!("{year:04}-{month:02}-{day:02} {hour:02}:{}", minutes(clock)).into()))
}

fn time(input: &[u8]) -> Parsed<'_, Value> {
    let (input, [negative, d0, d1, d2, d3, hour, clock @ ..]) = padded::<12>(input)?;
    let hours = u64::from(u32::from_le_bytes([d0, d1, d2, d3])) * 24 + u64::from(hour);
    let sign = if negative == 0 { "" } else { "-" };
    Ok((input, format!("{sign}{hours:02}:{}", minutes(clock)).into()))
}

fn minutes([minute, second, micros @ ..]: [u8; 6]) -> String {
    match u32::from_le_bytes(micros) {
        0 => format!("{minute:02}:{second:02}"),
        micros => format!("{minute:02}:{second:02}.{micros:06}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::result::TYPE_BLOB;

    const NO_CURSOR_ONCE: [u8; 5] = [0, 1, 0, 0, 0];

    #[test]
    fn types_outlast_an_execution_and_long_data_does_not() {
        let mut parameters = Parameters::new(2);
        parameters.add_long_data(b"\x01\0ab", 10);
        parameters.add_long_data(b"\x01\0cd", 10);
        let first = [&NO_CURSOR_ONCE[..], &[0, 1, TYPE_TINY, 0, TYPE_BLOB, 0, 0xff]].concat();
        assert_eq!(parameters.bind(&first), Ok(vec![Value::Integer(-1), "abcd".into()]));
        let second = [&NO_CURSOR_ONCE[..], &[1, 0, 1, b'x']].concat();
        assert_eq!(parameters.bind(&second), Ok(vec![Value::Null, "x".into()]));
    }

    #[test]
    fn too_much_long_data_fails_the_next_execution_only() {
        let mut parameters = Parameters::new(1);
        let execute = [&NO_CURSOR_ONCE[..], &[1, 1, TYPE_BLOB, 0]].concat();
        parameters.add_long_data(b"\0\0abc", 2);
        assert_eq!(parameters.held(), 0);
        assert!(parameters.bind(&execute).is_err());
        assert_eq!(parameters.bind(&execute), Ok(vec![Value::Null]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_give_one_value_per_parameter_or_an_error(
            codes in prop::collection::vec(0..16u8, 0..8),
            data in prop::collection::vec(prop_oneof![0..12u8, any::<u8>()], 0..80),
        ) {
            let types = codes.iter().flat_map(|&code| [code, 0]).collect();
            let body = [NO_CURSOR_ONCE.to_vec(), vec![0, 1], types, data].concat();
            if let Ok(values) = Parameters::new(codes.len() as u16).bind(&body) {
                prop_assert_eq!(values.len(), codes.len());
            }
        }
    }
}
