//! What real servers cannot be made to write, or cannot show. The rest is in tests/loops.

use binrelay_protocol::event::{
    EventType, Events, GtidEvent, HEADER_LEN, Header, Query, Rows, TableMap, append,
};
use binrelay_protocol::gtid::Uuid;
use binrelay_protocol::link::{SiteId, link_uuid};
use proptest::prelude::*;

use super::*;
use crate::config::{LoopTags, TablePattern};

const TABLES: [(&str, &str); 4] =
    [("shop", "orders"), ("shop", "secrets"), ("binrelay", "checkpoint"), ("retl", "mark")];

fn patterns(list: &[&str]) -> Vec<TablePattern> {
    list.iter().map(|pattern| pattern.parse().unwrap()).collect()
}

fn tables(include: &[&str], exclude: &[&str]) -> FilterRules {
    let (include_tables, exclude_tables) = (patterns(include), patterns(exclude));
    FilterRules { include_tables, exclude_tables, ..FilterRules::default() }
}

fn shop() -> FilterRules {
    tables(&["shop.*"], &["shop.secrets"])
}

/// Events are written as `map 0`, `rows 0`, `last 0` (by the index in `TABLES`), `type 5` or SQL.
fn event(text: &str) -> (EventType, Vec<u8>) {
    let (word, number) = text.split_once(' ').unwrap_or_default();
    match (word, number.parse::<u8>()) {
        ("map", Ok(id)) => {
            let (database, table) = TABLES[usize::from(id)];
            let name = |name: &str| [&[name.len() as u8], name.as_bytes(), &[0]].concat();
            let front = vec![id, 0, 0, 0, 0, 0, 0, 0];
            (EventType::TABLE_MAP, [front, name(database), name(table)].concat())
        }
        ("rows" | "last", Ok(id)) => {
            (EventType::WRITE_ROWS, vec![id, 0, 0, 0, 0, 0, (word == "last").into(), 0, 2, 0])
        }
        ("type", Ok(code)) => (EventType(code), Vec::new()),
        _ => (EventType::QUERY, [&[0; 14], text.as_bytes()].concat()),
    }
}

fn stored(origin: Uuid, script: &str, compressed: bool) -> Vec<u8> {
    let (mut events, mut inner) = (Vec::new(), Vec::new());
    for (kind, body) in script.split("; ").map(event) {
        let header = Header { size: (HEADER_LEN + body.len()) as u32, ..Header::new(kind, 1) };
        inner.extend([&header.encode()[..], &body].concat());
        append(&mut events, header, &body);
    }
    if compressed {
        let data = zstd::encode_all(&inner[..], 1).unwrap();
        let field = |id, size: usize| [&[id, 3, 0xfc][..], &(size as u16).to_le_bytes()].concat();
        let body = [vec![2, 1, 0], field(3, inner.len()), field(1, data.len()), vec![0], data];
        events.clear();
        append(&mut events, Header::new(EventType::TRANSACTION_PAYLOAD, 1), &body.concat());
    }
    let gtid = [&[0][..], origin.as_bytes(), &7_u64.to_le_bytes(), &[2], &[0; 24]].concat();
    let gtid = GtidEvent::body_for(EventType::GTID, &gtid, events.len() as u64).unwrap();
    let mut bytes = Vec::new();
    append(&mut bytes, Header::new(EventType::GTID, 1), &gtid);
    [bytes, events].concat()
}

/// Checks that `bytes` is one sound transaction, and gives its script.
fn script_of(bytes: &[u8]) -> String {
    let transaction = Transaction::first(bytes).unwrap();
    assert_eq!(transaction.bytes().len(), bytes.len());
    assert_eq!(transaction.opening.transaction_length, Some(bytes.len() as u64));
    assert!(Events(bytes).all(|event| event.checksum_matches()));
    let events = Events(bytes).skip(1).map(|event| match (event.kind(), event.body()) {
        (EventType::TABLE_MAP, body) => format!("map {}", TableMap::parse(body).unwrap().table_id),
        (EventType::WRITE_ROWS, body) => {
            let rows = Rows::parse(event.kind(), body).unwrap();
            format!("{} {}", if rows.ends_statement() { "last" } else { "rows" }, rows.table_id)
        }
        (EventType::QUERY, body) => {
            String::from_utf8_lossy(Query::parse(body).unwrap().text).into()
        }
        (kind, _) => format!("type {}", kind.0),
    });
    events.collect::<Vec<_>>().join("; ")
}

/// What goes out, which must not depend on compression: `kept`, a script, or the refusal.
fn filtered(rules: &FilterRules, audience: Audience, origin: Uuid, script: &str) -> String {
    let mut filter = Filter::new(rules, audience).unwrap();
    let [plain, compressed] = [false, true].map(|compressed| {
        let (bytes, mut sent) = (stored(origin, script, compressed), Vec::new());
        match filter.apply(&Transaction::first(&bytes).unwrap(), &mut sent) {
            Ok(Outcome::Keep) if sent.is_empty() => "kept".into(),
            Err(FilterError::Refused { reason, .. }) if sent.is_empty() => reason,
            _ => script_of(&sent),
        }
    });
    assert_eq!(plain, compressed);
    plain
}

/// Each line is a script, `=>`, and how what goes out begins.
#[track_caller]
fn check(rules: &FilterRules, audience: Audience, origin: Uuid, cases: &str) {
    for (script, expected) in cases.lines().filter_map(|line| line.trim().split_once(" => ")) {
        let sent = filtered(rules, audience, origin, script);
        assert!(sent.starts_with(expected), "{script} went out as {sent}");
    }
}

#[test]
fn a_statement_goes_where_its_tables_go_or_is_refused() {
    let cases = "
        type 14; ALTER TABLE shop.secrets ADD a INT => BEGIN; COMMIT
        BEGIN; type 5; INSERT shop.secrets VALUES (); type 13; DELETE FROM shop.orders; type 16 => BEGIN; type 13; DELETE FROM shop.orders; type 16
        BEGIN; type 17; type 9; type 11; COMMIT => BEGIN; COMMIT
        DROP TABLE`shop`.secrets, shop.orders, other.t /* x */ => DROP TABLE shop.orders /* x */
        RENAME TABLE shop.a TO shop.b, other.a TO other.b => RENAME TABLE  shop.a TO shop.b
        RENAME TABLE shop.orders TO other.t => one statement changes shop.orders, which is included, and other.t
        CREATE TABLE shop.t LIKE shop.secrets => its statement changes an included table by reading shop.secrets
        BEGIN; INSERT other.t SELECT * FROM shop.orders; type 16 => BEGIN; COMMIT
        BEGIN; SELECT shop.f(); type 16 => its statement does not say
        BEGIN; type 99; type 16 => it has an event of the unknown type 99
        BEGIN; last 0; type 16 => it has rows for a table that no Table_map
        DROP TRIGGER shop.g => DROP TRIGGER IF EXISTS shop.g
        DROP TRIGGER other.g => BEGIN; COMMIT
        DROP TRIGGER IF EXISTS shop.pt_osc_shop_secrets_ins => BEGIN; COMMIT
        DROP TRIGGER IF EXISTS shop.pt_osc_shop_orders_ins => kept
        RENAME TABLE shop.secrets TO shop._secrets_del, shop._secrets_gho TO shop.secrets => BEGIN; COMMIT
        DROP TABLE shop._orders_del => DROP TABLE  IF EXISTS shop._orders_del
        DROP DATABASE shop => it drops shop, of which only some tables are included
        CREATE USER u => BEGIN; COMMIT
        FLUSH PRIVILEGES => kept
        XA COMMIT X'78' => kept";
    check(&shop(), Audience::Replica, Uuid::nil(), cases);
    let cases = "
        CREATE USER u => kept
        GRANT SELECT ON other.t TO u => BEGIN; COMMIT
        CREATE PROCEDURE other.p() DO 1 => BEGIN; COMMIT
        DROP TRIGGER shop.g => kept";
    check(&tables(&[], &["other.*"]), Audience::Replica, Uuid::nil(), cases);
}

#[test]
fn a_table_can_be_retired_under_an_excluded_name_but_not_replaced_from_one() {
    let cases = "
        RENAME TABLE shop.t TO shop._t_old, shop._t_new TO shop.t => kept
        DROP TABLE IF EXISTS shop._t_old => kept
        CREATE TABLE shop._t_old (a INT) => BEGIN; COMMIT
        RENAME TABLE shop._t_old TO shop.t => one statement changes shop.t, which is included";
    check(&tables(&[], &["*.*_old"]), Audience::Replica, Uuid::nil(), cases);
}

#[test]
fn a_database_is_dropped_only_if_all_of_it_is_wanted() {
    let cases = "
        DROP DATABASE shop => DROP TABLE IF EXISTS `shop`.`a`, `shop`.`b`
        DROP DATABASE hr => kept
        DROP DATABASE other => BEGIN; COMMIT";
    check(&tables(&["shop.b", "shop.a", "hr.*"], &[]), Audience::Replica, Uuid::nil(), cases);
}

#[test]
fn only_the_first_change_can_be_a_mark() {
    let rules = FilterRules { skip_marker_tables: patterns(&["retl.*"]), ..FilterRules::default() };
    let cases = "
        BEGIN; SAVEPOINT s; type 29; map 0; map 3; rows 3; last 0; type 16 => BEGIN; COMMIT
        BEGIN; map 3; map 0; rows 0; last 3; type 16 => kept
        BEGIN; type 5; UPDATE retl.mark SET a = 1; SELECT f(); type 16 => BEGIN; COMMIT
        TRUNCATE retl.mark => kept";
    check(&rules, Audience::Replica, Uuid::nil(), cases);
}

#[test]
fn the_checkpoint_reaches_a_hub_through_every_filter_and_a_replica_through_none() {
    let east = link_uuid(SiteId::of("east"), 1);
    let sites = |site: &str| FilterRules {
        skip_loop_tags: LoopTags::Sites(vec![site.into()]),
        ..FilterRules::default()
    };
    let markers = FilterRules { skip_marker_tables: patterns(&["retl.*"]), ..tables(&[], &[]) };
    let batch = "BEGIN; map 3; last 3; type 29; map 2; last 2; type 16";
    for rules in [sites("east"), markers, shop()] {
        assert_eq!(filtered(&rules, Audience::Hub, east, batch), "BEGIN; map 2; last 2; type 16");
        assert_eq!(filtered(&rules, Audience::Replica, east, batch), "BEGIN; COMMIT");
    }
    assert_eq!(filtered(&sites("west"), Audience::Replica, east, batch), "kept");
    let cases = "
        CREATE DATABASE binrelay => kept
        CREATE TABLE binrelay.checkpoint (a INT) => kept
        RENAME TABLE a.b TO binrelay.checkpoint => BEGIN; COMMIT
        CREATE GADGET g => BEGIN; COMMIT
        type 26 => kept
        XA START X'78'; map 0; last 0; XA END X'78'; type 38 => BEGIN; COMMIT
        XA COMMIT X'78' => kept";
    check(&sites("east"), Audience::Hub, east, cases);
}

#[test]
fn a_fingerprint_never_changes_and_ignores_order() {
    let of = |include, exclude, upstream| fingerprint(&tables(include, exclude), upstream);
    assert_eq!(of(&[], &[], None), None);
    assert_eq!(of(&[], &[], Some("abc")).unwrap(), "abc");
    assert_eq!(of(&["a.*", "b.*"], &[], None).unwrap(), "3aae1930188b35f0");
    assert_eq!(of(&["b.*", "`a`.*", "b.*"], &[], None), of(&["a.*", "b.*"], &[], None));
    assert_ne!(of(&["a.*"], &[], None), of(&[], &["a.*"], None));
    assert_ne!(of(&["a.*"], &[], None), of(&["a.*"], &[], Some("abc")));
}

/// A transaction of row-format statements, each a list of the tables that its events change.
fn rows_script(statements: &[Vec<u8>], mapped: &[u8], with_text: bool) -> String {
    let mut events = vec!["BEGIN".to_owned()];
    for (last, others) in statements.iter().filter_map(|tables| tables.split_last()) {
        events.extend(with_text.then(|| "type 29".into()));
        events.extend(mapped.iter().map(|id| format!("map {id}")));
        events.extend(others.iter().map(|id| format!("rows {id}")));
        events.push(format!("last {last}"));
    }
    events.push(if events.len() == 1 { "COMMIT" } else { "type 16" }.into());
    events.join("; ")
}

proptest! {
    #[test]
    fn a_rewrite_is_what_the_source_would_have_logged_without_the_excluded_tables(
        mut statements in prop::collection::vec(prop::collection::vec(0..4_u8, 1..5), 1..8),
    ) {
        let script = rows_script(&statements, &[0, 1, 2, 3], true);
        statements.iter_mut().for_each(|tables| tables.retain(|id| [0, 2].contains(id)));
        let sent = filtered(&shop(), Audience::Hub, Uuid::nil(), &script);
        prop_assert_eq!(sent, rows_script(&statements, &[0, 2], false));
    }
}
