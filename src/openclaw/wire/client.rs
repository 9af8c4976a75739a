//! Calls a Gateway: OpenClaw's or ours.

use std::io;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tungstenite::Message;

use super::device::Device;
use super::frame::{self, Frame, PROTOCOL};
use super::socket::{self, Socket};
use super::{Credentials, Endpoint};
use crate::session::{Json, clock};
use crate::{Error, Result};

/// This scope is requested from the start, since widening a paired device's scopes later needs an
/// operator's approval.
const SCOPE: &str = "operator.admin";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STARTING_PAUSE: Duration = Duration::from_millis(250);

/// An open, authenticated connection. It makes one call at a time.
pub struct Client {
    socket: Socket,
    url: String,
    credentials: Credentials,
    pub(super) timeout: Option<Duration>,
    /// Tells this run of the Gateway from every other.
    pub(super) boot_id: Option<String>,
    /// The release that it says it is.
    pub(super) version: String,
    calls_made: u64,
}

impl Client {
    /// `timeout` bounds the handshake and each call. Without one the handshake has ten seconds,
    /// and a call as long as it takes.
    pub fn connect(endpoint: &Endpoint, timeout: Option<Duration>) -> Result<Self> {
        Self::connect_if_listening(endpoint, timeout)?.ok_or_else(|| Error::Connection {
            url: endpoint.to_string(),
            detail: "nothing is listening there".into(),
        })
    }

    /// `None` only if the connection is refused, which shows that no Gateway is there.
    pub(super) fn connect_if_listening(
        endpoint: &Endpoint,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>> {
        let deadline = after(timeout).unwrap_or(Instant::now() + CONNECT_TIMEOUT);
        let (url, mut device) = (endpoint.to_string(), None);
        for attempt in 0.. {
            let stream = match socket::dial(endpoint, deadline) {
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused && attempt == 0 => {
                    break;
                }
                stream => stream.map_err(|cause| broken(&url, cause.into()))?,
            };
            let credentials = endpoint.credentials.clone()?;
            let socket =
                socket::upgrade(endpoint, stream, deadline).map_err(|cause| broken(&url, cause))?;
            let mut client = Self {
                socket,
                url: url.clone(),
                credentials,
                timeout,
                boot_id: None,
                version: String::new(),
                calls_made: 0,
            };
            // The first try has no device key. A local Gateway accepts the secret alone, and should
            // not be left with a needless pairing.
            match client.introduce(device.as_ref())? {
                Ok(hello) if device.is_some() || grants_scope(&hello) => {
                    client.boot_id = hello["server"]["bootId"].as_str().map(str::to_owned);
                    client.version =
                        hello["server"]["version"].as_str().unwrap_or_default().to_owned();
                    return Ok(Some(client));
                }
                Err(error) if is_starting(&error) && Instant::now() + STARTING_PAUSE < deadline => {
                    std::thread::sleep(STARTING_PAUSE)
                }
                Err(error) if device.is_some() || !wants_device(&error) => {
                    return Err(client.rejection(&error));
                }
                _ => device = Some(Device::load(&endpoint.device_key)?),
            }
        }
        Ok(None)
    }

    /// The Gateway's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Calls `method` and returns its payload. An error response is [`Error::Rejected`]. After
    /// [`Error::Connection`] the call may or may not have been carried out.
    pub fn call(&mut self, method: &str, params: &Value) -> Result<Value> {
        self.socket.get_mut().set_deadline(after(self.timeout));
        self.exchange(method, params)?.map_err(|error| self.rejection(&error))
    }

    fn introduce(&mut self, device: Option<&Device>) -> Result<Result<Value, Value>> {
        let challenge = self.receive(|frame| match frame {
            Frame::Event { event, payload } if event == "connect.challenge" => {
                Some(payload.to_value())
            }
            _ => None,
        })?;
        let mut params = json!({
            "minProtocol": PROTOCOL,
            "maxProtocol": PROTOCOL,
            // OpenClaw accepts only client ids from a fixed list.
            "client": {
                "id": "cli",
                "mode": "cli",
                "displayName": "clawstore",
                "version": env!("CARGO_PKG_VERSION"),
                "platform": std::env::consts::OS,
            },
            "role": "operator",
            "scopes": [SCOPE],
        });
        let Credentials { token, password } = &self.credentials;
        for (name, secret) in [("token", token), ("password", password)] {
            secret.iter().for_each(|secret| params["auth"][name] = secret.expose().into());
        }
        if let Some(device) = device {
            let nonce = challenge["nonce"].as_str().unwrap_or_default();
            let signed_at_ms = challenge["ts"].as_i64().unwrap_or_else(clock::now_ms);
            params["device"] = device.proof(&params, nonce, signed_at_ms);
        }
        self.exchange("connect", &params)
    }

    /// The payload, or the error that the Gateway answered with.
    fn exchange(&mut self, method: &str, params: &Value) -> Result<Result<Value, Value>> {
        self.calls_made += 1;
        let ours = self.calls_made.to_string();
        tracing::debug!(url = self.url, method, "calling");
        let request = Message::text(frame::request(&ours, method, params));
        self.socket.send(request).map_err(|cause| broken(&self.url, cause))?;
        self.receive(|frame| match frame {
            Frame::Response { id, outcome } if id == ours => {
                Some(outcome.map(Json::to_value).map_err(Json::to_value))
            }
            _ => None,
        })
    }

    /// Passes over events, and over frames of kinds that a later release may add.
    fn receive<T>(&mut self, wanted: impl Fn(Frame<'_>) -> Option<T>) -> Result<T> {
        loop {
            match self.socket.read().map_err(|cause| broken(&self.url, cause))? {
                Message::Text(text) => {
                    if let Some(found) = Frame::parse(text.as_bytes()).ok().and_then(&wanted) {
                        return Ok(found);
                    }
                }
                Message::Close(close) => {
                    let why = close.map(|close| format!(" ({} {})", close.code, close.reason));
                    let detail = format!("it closed the connection{}", why.unwrap_or_default());
                    return Err(Error::Connection {
                        url: self.url.clone(),
                        detail: self.redact(&detail),
                    });
                }
                _ => {}
            }
        }
    }

    fn rejection(&self, error: &Value) -> Error {
        let details = &error["details"];
        let mut message = self.redact(error["message"].as_str().unwrap_or("no reason was given"));
        if let Some(id) = details["requestId"].as_str() {
            message += &format!("; approve it there with `openclaw devices approve {id}`");
        }
        let code = [&details["code"], &details["reason"], &error["code"]];
        let code = code.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned();
        Error::Rejected { url: self.url.clone(), code, message }
    }

    fn redact(&self, text: &str) -> String {
        self.credentials.secrets().fold(text.to_owned(), |text, secret| secret.redact(&text))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.socket.get_mut().set_deadline(after(Some(Duration::from_secs(1))));
        // Without a closing frame, OpenClaw logs the connection as broken.
        let _ = self.socket.close(None);
    }
}

fn after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

fn grants_scope(hello: &Value) -> bool {
    hello["auth"]["scopes"]
        .as_array()
        .is_none_or(|scopes| scopes.iter().any(|scope| scope == SCOPE))
}

fn wants_device(error: &Value) -> bool {
    error["details"]["code"] == "DEVICE_IDENTITY_REQUIRED"
}

fn is_starting(error: &Value) -> bool {
    error["code"] == "UNAVAILABLE" && error["retryable"] == true
}

fn broken(url: &str, cause: tungstenite::Error) -> Error {
    use tungstenite::error::{Error::*, ProtocolError::*};
    let detail = match cause {
        Io(cause) if cause.kind() == io::ErrorKind::TimedOut => "it did not answer in time".into(),
        Io(cause) => cause.to_string(),
        Protocol(ResetWithoutClosingHandshake | HandshakeIncomplete) => {
            "the connection was dropped".into()
        }
        other => other.to_string(),
    };
    Error::Connection { url: url.to_owned(), detail }
}
