//! The binary protocol.

use mysql_async::prelude::Queryable;
use mysql_async::{Error, Row, Value};

use crate::{block_on, connect, hub_alone};

const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

fn code<T: std::fmt::Debug>(result: mysql_async::Result<T>) -> u16 {
    match result {
        Err(Error::Server(error)) => error.code,
        other => panic!("expected an error from the server, not {other:?}"),
    }
}

#[test]
fn a_driver_that_always_prepares_reads_the_status() {
    let hub = hub_alone();
    block_on(async {
        let mut conn = connect(&hub.url()).await;
        let status: Row =
            conn.exec_first("SHOW REPLICA STATUS FOR CHANNEL ?", ("east",)).await.unwrap().unwrap();
        assert_eq!(status.len(), 60);
        assert_eq!(status["Channel_Name"], Value::from("east"));
        assert_eq!(status["Auto_Position"], Value::Int(1));
        assert_eq!(status["Seconds_Behind_Source"], Value::NULL);

        let like = conn.prep("SHOW VARIABLES LIKE ?").await.unwrap();
        for (name, value) in [("gtid_mode", "ON"), ("binlog_checksum", "CRC32")] {
            let rows: Vec<(String, String)> = conn.exec(&like, (name,)).await.unwrap();
            assert_eq!(rows, [(name.into(), value.into())]);
        }
        let sets = (format!("{UUID}:1-9"), format!("{UUID}:4"));
        let left: Option<String> =
            conn.exec_first("SELECT GTID_SUBTRACT(?, ?)", sets).await.unwrap();
        assert_eq!(left, Some(format!("{UUID}:1-3:5-9")));
    });
}

#[test]
fn parameters_of_every_type_come_back_as_they_went() {
    let hub = hub_alone();
    let mut values = vec![
        Value::Int(i64::MIN),
        Value::UInt(u64::MAX),
        Value::NULL,
        Value::Double(-0.25),
        Value::from("é ' \\ ?"),
        Value::from(""),
        Value::NULL,
    ];
    let mut expected = values.clone();
    values.extend([Value::Date(2026, 1, 31, 12, 0, 5, 70), Value::Time(true, 1, 2, 3, 4, 0)]);
    expected.extend(["2026-01-31 12:00:05.000070", "-26:03:04"].map(Value::from));
    block_on(async {
        let mut conn = connect(&hub.url()).await;
        let select = conn.prep("SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? AS last").await.unwrap();
        assert_eq!((select.num_params(), select.columns()[8].name_str()), (9, "last".into()));
        let row: Row = conn.exec_first(&select, values).await.unwrap().unwrap();
        assert_eq!(row.unwrap(), expected);
    });
}

#[test]
fn statements_end_when_closed_or_reset_and_their_number_is_bounded() {
    let hub = hub_alone();
    block_on(async {
        let options = mysql_async::OptsBuilder::from_opts(&*hub.url());
        let options = options.prefer_socket(false).stmt_cache_size(0);
        let mut conn = mysql_async::Conn::new(options).await.unwrap();
        assert_eq!(code(conn.prep("UPDATE t SET a = ?").await), 1064);
        assert_eq!(code(conn.prep("SELECT 1; SELECT 2").await), 1064);

        let mut all = Vec::new();
        for _ in 0..1024 {
            all.push(conn.prep("SET @a = ?").await.unwrap());
        }
        assert_eq!(code(conn.prep("SELECT 1").await), 1226);
        conn.close(all[0].clone()).await.unwrap();
        assert_eq!(code(conn.exec_drop(&all[0], (1,)).await), 1243);
        conn.exec_drop(&all[1], (7,)).await.unwrap();
        assert_eq!(conn.exec_first("SELECT @a", ()).await.unwrap(), Some(Value::Int(7)));

        assert!(conn.reset().await.unwrap());
        assert_eq!(code(conn.exec_drop(&all[1], (1,)).await), 1243);
        assert_eq!(conn.exec_first("SELECT @a", ()).await.unwrap(), Some(Value::NULL));
    });
}
