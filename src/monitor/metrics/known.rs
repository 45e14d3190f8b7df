//! The metrics of the replicas and hubs that a log is kept for.

use super::text::{Labels, Scrape};
use crate::monitor::snapshot::Snapshot;

pub(super) fn write(scrape: &mut Scrape, hub: &Snapshot) {
    let mut replicas = Vec::new();
    for channel in &hub.channels {
        for replica in &channel.log.known_replicas {
            let labels = Labels::of("channel", &channel.name)
                .and("user", &replica.identity.user)
                .and("replica", replica.identity.server_uuid)
                .and("host", &replica.identity.host);
            replicas.push((labels, replica));
        }
    }
    let mut each = scrape.each(&replicas);
    each.add("known_replica_connected", "1 while it is connected.", |r| r.connected);
    each.add("known_replica_away_seconds", "Since it left. Absent while connected.", |r| r.away);
    let help = "What remains of hold_for. Absent while it holds nothing.";
    each.add("known_replica_hold_left_seconds", help, |r| r.hold_left);
    let help = "1 if retain_size, the disk or hold_for will soon end its hold.";
    each.add("known_replica_near_purge", help, |r| r.threat.is_some());
    let help = "1 if log that was kept for it has been purged.";
    each.add("known_replica_hold_broken", help, |r| r.hold_broken);
}
