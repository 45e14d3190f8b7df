//! Debezium's MySQL connector, in its embedded engine: no Kafka, and no port of its own.

use std::process::Command;

use crate::{PASSWORD, tool};

/// The command for a new connector that reads from `port` as `user`, takes no rows in its snapshot,
/// and prints each change as a line of JSON. Further arguments set properties, as `name=value`.
/// `java_options` go to the JVM.
pub fn debezium(port: u16, user: &str, java_options: &[&str]) -> Command {
    let mut command = tool::debezium();
    command.args(java_options).arg("RunDebezium").args([
        "name=test",
        "topic.prefix=test",
        "connector.class=io.debezium.connector.mysql.MySqlConnector",
        "database.hostname=127.0.0.1",
        &format!("database.port={port}"),
        &format!("database.user={user}"),
        &format!("database.password={PASSWORD}"),
        "database.server.id=5400",
        "snapshot.mode=no_data",
        "offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "schema.history.internal=io.debezium.relational.history.MemorySchemaHistory",
        "include.schema.changes=false",
        "tombstones.on.delete=false",
        "converter.schemas.enable=false",
        "errors.max.retries=0",
    ]);
    command
}
