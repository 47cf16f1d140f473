//! An event of whichever kind its stream holds.

use relume_journal::{BlobId, Payload, Record};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::gateway::{self, Gateway};
use crate::kernel::{self, Kernel};
use crate::mcp::{self, Server};
use crate::runtime::Entity;
use crate::session::{self, Session};
use crate::{Error, ErrorKind};

pub enum AnyEvent {
    Session(session::Event),
    Kernel(kernel::Event),
    Server(mcp::Event),
    Gateway(gateway::Event),
}

impl AnyEvent {
    pub fn of(record: &Record) -> Result<Self, Error> {
        match record.stream.split_once('/') {
            Some((Session::KIND, _)) => Ok(Self::Session(record.decode()?)),
            Some((Kernel::KIND, _)) => Ok(Self::Kernel(record.decode()?)),
            Some((Server::KIND, _)) => Ok(Self::Server(record.decode()?)),
            Some((Gateway::KIND, _)) => Ok(Self::Gateway(record.decode()?)),
            _ => Err(Error::new(ErrorKind::Damaged, unknown_kind(&record.stream))),
        }
    }

    /// The reverse of [`to_json`](Self::to_json).
    pub fn from_json(stream: &str, kind: &str, data: Value) -> Result<Self, String> {
        let tagged = if data == json!({}) { json!(kind) } else { json!({kind: data}) };
        let (id, event) = match stream.split_once('/') {
            Some((Session::KIND, id)) => (id, Deserialize::deserialize(tagged).map(Self::Session)),
            Some((Kernel::KIND, id)) => (id, Deserialize::deserialize(tagged).map(Self::Kernel)),
            Some((Server::KIND, id)) => (id, Deserialize::deserialize(tagged).map(Self::Server)),
            Some((Gateway::KIND, id)) => (id, Deserialize::deserialize(tagged).map(Self::Gateway)),
            _ => return Err(unknown_kind(stream)),
        };
        // An id becomes part of a path.
        crate::check_id(id).map_err(|error| error.to_string())?;
        event.map_err(|error| error.to_string())
    }

    /// Its type and its data.
    pub fn to_json(&self) -> (String, Value) {
        let tagged = match self {
            Self::Session(event) => json!(event),
            Self::Kernel(event) => json!(event),
            Self::Server(event) => json!(event),
            Self::Gateway(event) => json!(event),
        };
        match tagged {
            Value::Object(variant) => variant.into_iter().next().unwrap_or_default(),
            name => (name.as_str().unwrap_or_default().to_owned(), json!({})),
        }
    }

    pub fn payload(&self) -> Result<Payload, Error> {
        Ok(match self {
            Self::Session(event) => Payload::encode(event)?,
            Self::Kernel(event) => Payload::encode(event)?,
            Self::Server(event) => Payload::encode(event)?,
            Self::Gateway(event) => Payload::encode(event)?,
        })
    }

    /// The blobs that it names, as against those that are part of its bytes.
    pub fn images(&self) -> Vec<BlobId> {
        match self {
            Self::Session(session::Event::ToolFinished { result, .. })
            | Self::Kernel(kernel::Event::CellFinished { result, .. }) => {
                result.images.iter().map(|image| image.blob).collect()
            }
            Self::Session(
                session::Event::UserSaid { extras, .. }
                | session::Event::InputAccepted {
                    input: session::Input::Message { extras, .. } | session::Input::Tick { extras, .. },
                    ..
                },
            ) => extras.all_images().map(|image| image.blob).collect(),
            Self::Session(_) | Self::Kernel(_) | Self::Server(_) | Self::Gateway(_) => Vec::new(),
        }
    }
}

fn unknown_kind(stream: &str) -> String {
    format!("stream {stream} is of a kind that only a newer build knows")
}
