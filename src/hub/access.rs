//! Turns the configuration into what the listener needs to let readers in.

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{Config, KeyPair};
use crate::disk::{self, OsDisk};
use crate::net::tls;
use crate::server::Access;

const SELF_SIGNED: &str = "self-signed.pem";
/// Descriptors that readers may never take from the logs and the links upstream.
const RESERVED_FILES: u64 = 128;

pub(super) fn of(config: &Config, hostname: &str) -> anyhow::Result<Access> {
    let identity = match &config.tls.identity {
        Some(named) => named.clone(),
        None => self_signed(config, hostname)?,
    };
    Ok(Access {
        users: config.users.clone(),
        tls: tls::server_config(&identity)?,
        requires_tls: config.tls.required,
        max_connections: connections_within_file_limit(config.max_connections),
    })
}

/// Made once and kept, in one file so that certificate and key cannot be parted.
fn self_signed(config: &Config, hostname: &str) -> anyhow::Result<KeyPair> {
    let path = config.data_dir.join(SELF_SIGNED);
    if !path.exists() {
        let (certificate, key) = tls::self_signed(hostname)?;
        disk::replace(&OsDisk, &path, (certificate + &key).as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(KeyPair { cert: path.clone(), key: path })
}

fn connections_within_file_limit(wanted: usize) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, the one in force is used.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let possible = files.saturating_sub(RESERVED_FILES).max(files / 2);
    if possible < wanted as u64 {
        tracing::warn!(
            "taking only {possible} connections, since the process may open only {files} files; raise ulimit -n"
        );
        return possible as usize;
    }
    wanted
}
