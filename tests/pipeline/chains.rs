//! Updates in a table without a key, where one leaves the row that the next finds.

use binrelay_sandbox::Mysql;
use binrelay_sandbox::Version::V8_4;

use crate::{catch_up, hub_between};

#[test]
fn whole_update_after_an_edit_of_a_document_reaches_the_targets_own_replica() {
    let [source, target, replica] = Mysql::start_all([V8_4; 3]);
    replica.follow(&target);
    let hub = hub_between(&source, &target, "", "");
    source.exec("CREATE DATABASE d; CREATE TABLE d.t (doc JSON)");
    catch_up(&hub, &source);
    // So that they go in one batch.
    hub.exec("STOP PIPELINE p");
    // Which of an event's rows the replica looks at first depends on their hashes, so there are several.
    for n in (0..80).step_by(10) {
        source.exec(&format!(
            "INSERT INTO d.t VALUES (JSON_OBJECT('n', {n}, 'padding', REPEAT('p', 200)));
             SET binlog_row_value_options = PARTIAL_JSON;
             UPDATE d.t SET doc = JSON_SET(doc, '$.n', {n} + 1) WHERE doc->'$.n' = {n};
             SET binlog_row_value_options = '';
             UPDATE d.t SET doc = JSON_SET(doc, '$.n', {n} + 2) WHERE doc->'$.n' = {n} + 1"
        ));
    }
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);
    replica.wait_for(&target.gtid_executed());
    let numbers = |server: &Mysql| server.column("SELECT doc->'$.n' + 0 FROM d.t ORDER BY 1");
    assert_eq!([numbers(&target), numbers(&replica)], [numbers(&source), numbers(&source)]);
}
