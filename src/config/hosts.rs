//! Where a user may log in from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

use super::values::deserialize_from_str;

deserialize_from_str!(Network);

/// One entry of `hosts`: an IP address, or a network such as `10.1.0.0/16`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Network(IpNet);

impl Network {
    pub fn contains(&self, client: ClientHost) -> bool {
        self.0.contains(&client.ip)
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let network =
            text.parse().or_else(|_| text.parse().map(|ip: IpAddr| ip.to_canonical().into()));
        network.map(Self).map_err(|_| {
            format!(
                "'{text}' is not an IP address or a network, such as \"10.1.2.3\" or \"10.1.0.0/16\"; \
                 `hosts` takes no host names and no % patterns"
            )
        })
    }
}

/// Where a connection comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ClientHost {
    ip: IpAddr,
    /// It is the hub's own machine.
    pub is_local: bool,
}

impl ClientHost {
    /// From the two ends of a connection.
    pub fn new(client: IpAddr, hub: IpAddr) -> Self {
        // A listener on `[::]` sees an IPv4 client as `::ffff:10.1.2.3`.
        let ip = client.to_canonical();
        // A machine dials one of its own addresses from that address, or from localhost.
        let is_local =
            ip == hub.to_canonical() || ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
        Self { ip, is_local }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(client: &str, hub: &str) -> ClientHost {
        ClientHost::new(client.parse().unwrap(), hub.parse().unwrap())
    }

    #[test]
    fn the_hubs_own_machine_is_known_by_any_of_its_addresses() {
        for (client, hub, is_local) in [
            ("127.0.0.1", "127.0.1.1", true),
            ("::1", "::1", true),
            ("::ffff:127.0.0.1", "::ffff:127.0.1.1", true),
            ("10.1.2.3", "10.1.2.3", true),
            ("10.1.2.4", "10.1.2.3", false),
            ("::ffff:10.1.2.4", "::ffff:10.1.2.3", false),
        ] {
            assert_eq!(host(client, hub).is_local, is_local, "{client} to {hub}");
        }
    }

    #[test]
    fn a_network_holds_its_clients_on_a_listener_of_either_family() {
        for (network, client, is_inside) in [
            ("10.1.0.0/16", "10.1.255.1", true),
            ("10.1.0.0/16", "::ffff:10.1.2.3", true),
            ("10.1.0.0/16", "10.2.0.1", false),
            (" 10.1.2.3 ", "10.1.2.3", true),
            ("10.1.2.3", "10.1.2.4", false),
            ("2001:DB8::/32", "2001:db8::7", true),
            ("::/0", "10.1.2.3", false),
        ] {
            let found = network.parse::<Network>().unwrap().contains(host(client, "::1"));
            assert_eq!(found, is_inside, "{client} in {network}");
        }
    }
}
