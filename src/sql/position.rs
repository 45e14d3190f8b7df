//! `GTID_SET_AT_POSITION`: from a source's file and position to what precedes it.

use std::time::Duration;

use binrelay_protocol::event::MAGIC;
use binrelay_protocol::wire::result::Value;
use uuid::Uuid;

use super::error::{Code, Result};
use super::evaluate::Evaluator;
use super::rows::gtids;
use crate::log::positions::Miss;

/// How long to wait for a position that was read at the source a moment ago.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);

impl Evaluator<'_> {
    pub(super) fn gtid_set_at_position(
        &self,
        file: &Value,
        offset: &Value,
        server: Option<&Value>,
    ) -> Result<Value> {
        let bad = |value: &Value, what: &str| {
            Code::BAD_ARGUMENT.error(format!("'{:.64}' is not {what}", value.to_string()))
        };
        let offset = (offset.to_string().trim().parse().ok())
            .filter(|&offset| offset >= MAGIC.len() as u64)
            .ok_or_else(|| bad(offset, "a position, which is a whole number from 4 up"))?;
        let server = server
            .map(|uuid| uuid.to_string().parse::<Uuid>().map_err(|_| bad(uuid, "a server's UUID")))
            .transpose()?;
        let (file, log) = (file.to_string(), self.session.log(&self.session.client.user.channel)?);
        let name = file.rsplit('/').next().unwrap_or_default();

        let mut found = Err(Miss::NotYet(None));
        self.session.wait(Some(ARRIVAL_TIMEOUT), |slice| {
            found = log.find_source_position(name, offset, server);
            if let Err(Miss::NotYet(_)) = found {
                std::thread::sleep(slice);
                return Ok(None);
            }
            Ok(Some(()))
        })?;
        if server.is_none()
            && !self.session.channel(&self.session.client.user.channel)?.lag.is_small()
        {
            found = found.and_then(|found| log.doubt_while_behind(&found).map_or(Ok(found), Err));
        }
        let problem = match found {
            Ok(found) if !found.is_before_gap => return Ok(gtids(&found.before)),
            Ok(_) => "comes before transactions that the hub took in another order, so the hub cannot tell what \
                      precedes it; read that file with mysqlbinlog"
                .into(),
            Err(miss @ Miss::Ambiguous(_)) if server.is_none() => {
                format!("{miss}; give the UUID of the server that it is from as a third argument")
            }
            Err(miss) => miss.to_string(),
        };
        Err(Code::COMMAND_FAILED
            .error(format!("The source's position {name:.100}:{offset} {problem}")))
    }
}
