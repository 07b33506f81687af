//! Payloads and signatures, as Standard Webhooks describes them.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::to_raw_value;

use super::{Notice, first_names};
use crate::approvals::Ticket;
use crate::settings::Secret;
use crate::text::inert_json;

const LONGEST_ARGUMENTS: usize = 16 << 10;

#[derive(Serialize)]
struct Payload<'a> {
    r#type: &'static str,
    timestamp: Timestamp,
    data: Data<'a>,
    url: Option<&'a str>,
    missed: u64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Held {
        #[serde(flatten)]
        ticket: Box<Ticket>,
        arguments_truncated: bool,
    },
    Quarantined {
        server: &'a str,
        tools: &'a [String],
        count: usize,
    },
}

pub(super) fn payload(notice: &Notice, url: Option<&str>, missed: u64, timestamp: Timestamp) -> String {
    let (r#type, data) = match notice {
        Notice::Held(held) => ("approval.requested", shortened(held)),
        Notice::Quarantined { server, tools } => {
            ("tools.quarantined", Data::Quarantined { server, tools: first_names(tools), count: tools.len() })
        }
    };
    inert_json(&serde_json::to_string(&Payload { r#type, timestamp, data, url, missed }).unwrap_or_default()).into()
}

/// Long arguments become a string that holds the start of their JSON, as they do in the trail.
fn shortened(held: &Ticket) -> Data<'static> {
    let (mut ticket, whole) = (Box::new(held.clone()), held.arguments.get());
    let arguments_truncated = whole.len() > LONGEST_ARGUMENTS;
    if arguments_truncated {
        ticket.arguments = to_raw_value(&whole[..whole.floor_char_boundary(LONGEST_ARGUMENTS)]).unwrap_or_default();
    }
    Data::Held { ticket, arguments_truncated }
}

/// A secret without the `whsec_` prefix is the key as it stands.
pub(super) fn sign(secret: &Secret, id: &str, timestamp: &str, body: &[u8]) -> String {
    let decoded = secret.expose().strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
    let key = decoded.as_deref().unwrap_or(secret.expose().as_bytes());
    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    mac.update(format!("{id}.{timestamp}.").as_bytes());
    mac.update(body.as_ref());
    format!("v1,{}", BASE64_STANDARD.encode(mac.sign()))
}
