//! Three writable sites, each on another MySQL version.

use binrelay_sandbox::Version::{V8_0, V8_4, V9_6};
use binrelay_sandbox::{Hub, Load, Mysql, PASSWORD, free_port};

use crate::support::*;

/// The sites that feed `site`, by channel.
fn neighbours(site: usize) -> [(&'static str, usize); 2] {
    [("previous", (site + 2) % 3), ("next", (site + 1) % 3)]
}

/// In a ring a link carries all but the receiver's writes; in a mesh, only the sender's.
fn config(site: usize, servers: [&Mysql; 3], ports: [u16; 3], is_mesh: bool) -> String {
    let mut config = format!(
        "[[channel]]\nname = 'local'\nsource = '{}'\n{}{}",
        servers[site].repl_url(),
        user("repl", "role = 'admin'"),
        user("peer", ""),
    );
    for (channel, sender) in neighbours(site).into_iter().take(if is_mesh { 2 } else { 1 }) {
        let mut skipped = vec!["channel:local".to_owned()];
        skipped.extend(is_mesh.then(|| servers[3 - site - sender].uuid()));
        config += &format!(
            "[[channel]]\nname = '{channel}'\nsource = '{}'\nskip_origins = {skipped:?}\n{}",
            url("peer", ports[sender]),
            user(channel, &format!("channel = '{channel}'")),
        );
    }
    config
}

fn feed(server: &Mysql, hub: &Hub, channel: &str) {
    server.exec(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={}, SOURCE_USER='{channel}',
           SOURCE_PASSWORD='{PASSWORD}', SOURCE_AUTO_POSITION=1, SOURCE_CONNECT_RETRY=1,
           SOURCE_RETRY_COUNT=86400, {SHORT_HEARTBEAT} FOR CHANNEL '{channel}';
         START REPLICA FOR CHANNEL '{channel}'",
        hub.port()
    ));
}

fn write_for_a_while(servers: &[&Mysql]) {
    let loads: Vec<_> = servers.iter().map(|server| write_at(server)).collect();
    loads.iter().for_each(|load| load.wait_for_more(60));
    loads.into_iter().map(Load::stop).for_each(drop);
}

#[test]
fn three_primaries_converge_as_a_ring_and_then_as_a_mesh() {
    let servers = Mysql::start_all([V8_0, V8_4, V9_6]);
    let (servers, ports) = (servers.each_ref(), [(); 3].map(|()| free_port()));
    let mut hubs =
        [0, 1, 2].map(|site| hub(&config(site, servers, ports, false)).port(ports[site]).start());
    for (server, hub) in servers.iter().zip(&hubs) {
        feed(server, hub, "previous");
    }
    create_app(&servers);
    write_for_a_while(&servers);
    assert_converged(&servers);
    for (site, hub) in hubs.iter().enumerate() {
        let carried = &channel_status(hub, "previous")["Executed_Gtid_Set"];
        let carries = servers.map(|server| carried.contains(&server.uuid()));
        assert_eq!(carries, [0, 1, 2].map(|origin| origin != site), "{carried}");
    }

    for (site, hub) in hubs.iter_mut().enumerate() {
        hub.set_config(&config(site, servers, ports, true));
        hub.restart();
        feed(servers[site], hub, "next");
    }
    write_for_a_while(&servers);
    assert_converged(&servers);
    for (site, hub) in hubs.iter().enumerate() {
        let carried = &channel_status(hub, "next")["Executed_Gtid_Set"];
        let carries = servers.map(|server| carried.contains(&server.uuid()));
        assert_eq!(carries, [0, 1, 2].map(|origin| origin == (site + 1) % 3), "{carried}");
    }

    // Unlike a ring, a mesh keeps two sites together while the third is cut off.
    hubs[2].kill();
    write_for_a_while(&servers[..2]);
    assert_converged(&servers[..2]);
    write_for_a_while(&servers[2..]);
    hubs[2].restart();
    assert_converged(&servers);
}
