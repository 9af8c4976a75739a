//! Where a Gateway is, and which secret it may be sent.

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;
use tungstenite::http::Uri;

use super::Credentials;
use super::address::{is_remote, local_port};
use crate::openclaw::Install;
use crate::{Error, Input, Refusal, Result, net};

/// A Gateway's address with the secret for it. It displays as the address alone.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub(super) uri: Uri,
    /// The secret, or the error from reading it. That error matters only if something is listening.
    pub(super) credentials: Result<Credentials>,
    /// Where this machine's key is kept, for a Gateway that wants a paired device.
    pub(super) device_key: PathBuf,
    /// The file with the one certificate to accept, in place of any that a public authority signed.
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub(super) certificate: Option<PathBuf>,
}

impl Endpoint {
    /// The Gateway at `url`. It is sent `credentials`, and no secret of the install's.
    pub fn at(install: &Install, url: &str, credentials: Credentials) -> Result<Self> {
        if credentials.is_empty() {
            return Err(Refusal::NoSecretForUrl.into());
        }
        Self::new(install, url, Ok(credentials))
    }

    /// The Gateway that `openclaw gateway call` would reach. Nothing is guessed: this fails unless
    /// the environment, the configuration or a lock file says that there is one.
    pub fn configured(install: &Install, given: Credentials) -> Result<Self> {
        let in_environment = || Ok(Credentials::in_environment(install));
        if let Some(url) = install.env().get("OPENCLAW_GATEWAY_URL") {
            let credentials = given.or_else(in_environment)?;
            if credentials.is_empty() {
                return Err(Refusal::NoSecretForVariable.into());
            }
            return Self::new(install, url, Ok(credentials));
        }
        if is_remote(install)? {
            let unset = || Error::setting("gateway.remote.url", "remote mode needs it");
            let url = install.config().text("gateway.remote.url")?.ok_or_else(unset)?;
            let credentials =
                given.or_else(|| Credentials::in_config(install, "gateway.remote"))?;
            return Self::new(install, url, credentials.or_else(in_environment));
        }
        Self::local(install, given)?.ok_or_else(|| Refusal::NoGateway.into())
    }

    /// The install's own Gateway on this machine, if it declares one or a lock names its port.
    pub(crate) fn local(install: &Install, given: Credentials) -> Result<Option<Self>> {
        let Some(port) = local_port(install)? else { return Ok(None) };
        let has_tls = install.config().get("gateway.tls.enabled")? == Some(&Value::Bool(true));
        let url = format!("{}://127.0.0.1:{port}", if has_tls { "wss" } else { "ws" });
        let certificate = Some(match install.config().text("gateway.tls.certPath")? {
            Some(path) => install.env().resolve(path),
            None => install.state_dir().join("gateway/tls/gateway-cert.pem"),
        });
        Ok(Some(Self { certificate, ..Self::new(install, &url, given.or_local(install))? }))
    }

    /// A Gateway on a port of this machine, which is sent the install's secret unless one is given.
    pub fn on_port(install: &Install, port: u16, given: Credentials) -> Result<Self> {
        Self::new(install, &format!("ws://127.0.0.1:{port}"), given.or_local(install))
    }

    fn new(install: &Install, url: &str, credentials: Result<Credentials>) -> Result<Self> {
        let is_usable = |uri: &Uri| {
            // `Uri` reads a port that is out of range as none at all.
            let port_is_read = uri.port().is_some()
                || uri.authority().is_some_and(|whole| whole.as_str() == whole.host());
            matches!(uri.scheme_str(), Some("ws" | "wss")) && port_is_read
        };
        let uri = url.trim().parse().ok().filter(is_usable).ok_or_else(|| {
            Error::invalid(Input::Url, "a Gateway's URL must be ws://HOST:PORT or wss://HOST:PORT")
        })?;
        let device_key = install.state_dir().join("clawstore/device.key");
        let endpoint = Self { uri, credentials, device_key, certificate: None };
        let is_name = net::bare_host(endpoint.host()).parse::<std::net::IpAddr>().is_err();
        let vouched_for =
            is_name && install.env().get("OPENCLAW_ALLOW_INSECURE_PRIVATE_WS") == Some("1");
        if !(endpoint.has_tls() || net::is_private(endpoint.host()) || vouched_for) {
            return Err(Refusal::SecretInTheClear { url: endpoint.to_string() }.into());
        }
        Ok(endpoint)
    }

    pub(super) fn has_tls(&self) -> bool {
        self.uri.scheme_str() == Some("wss")
    }

    pub(super) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default()
    }

    pub(super) fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(if self.has_tls() { 443 } else { 80 })
    }
}

/// Leaves out the path and the query, which may hold a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.uri.scheme_str().unwrap_or_default(), self.host(), self.port())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::openclaw::Environment;

    /// The address and the token that would be used. Nothing is connected to.
    fn found(config: Value, variables: &[(&str, &str)]) -> Result<(String, String)> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("openclaw.json"), config.to_string()).unwrap();
        std::fs::write(dir.path().join("secrets.json"), "\u{feff}{\"a\":{\"b\":\"filed\"}}")
            .unwrap();
        let env = Environment::empty(dir.path()).with("OPENCLAW_STATE_DIR", dir.path());
        let env = variables.iter().fold(env, |env, (name, value)| env.with(name, value));
        let endpoint = Endpoint::configured(&Install::locate(env, None)?, Credentials::default())?;
        let token = endpoint.credentials.clone()?.token.map(|token| token.expose().to_owned());
        Ok((endpoint.to_string(), token.unwrap_or_default()))
    }

    #[test]
    fn each_address_gets_only_the_secret_that_is_meant_for_it() {
        let config = |mode: &str| {
            let remote = json!({"url": "wss://far.example/x?k=v", "token": "far"});
            json!({"gateway": {"mode": mode, "auth": {"token": "near"}, "remote": remote}})
        };
        let pair = |url: &str, token: &str| (url.to_owned(), token.to_owned());
        let (url, token) =
            (("OPENCLAW_GATEWAY_URL", "ws://[::1]:9"), ("OPENCLAW_GATEWAY_TOKEN", "env"));
        assert_eq!(found(config("local"), &[token]).unwrap(), pair("ws://127.0.0.1:18789", "near"));
        assert_eq!(found(config("remote"), &[]).unwrap(), pair("wss://far.example:443", "far"));
        assert_eq!(found(config("local"), &[url, token]).unwrap(), pair("ws://[::1]:9", "env"));
        assert!(matches!(found(config("local"), &[url]), Err(Error::Refused(_))));
    }

    #[test]
    fn no_port_is_guessed_and_no_secret_travels_in_the_clear() {
        let token = ("OPENCLAW_GATEWAY_TOKEN", "env");
        assert!(matches!(found(json!({}), &[token]), Err(Error::Refused(Refusal::NoGateway))));
        for (url, why) in [("ws://far.example", "in the clear"), ("ws://127.0.0.1:99999", "URL")] {
            let error = found(json!({}), &[token, ("OPENCLAW_GATEWAY_URL", url)]).unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }

    #[test]
    fn a_secret_may_be_in_a_variable_or_a_file() {
        let token = |token: Value| {
            let providers = json!({"f": {"source": "file", "path": "secrets.json"}});
            let config =
                json!({"gateway": {"auth": {"token": token}}, "secrets": {"providers": providers}});
            found(config, &[("KEY", "varied")]).map(|(_, token)| token)
        };
        for form in [json!("$KEY"), json!("${KEY}"), json!({"source": "env", "id": "KEY"})] {
            assert_eq!(token(form).unwrap(), "varied");
        }
        assert_eq!(
            token(json!({"source": "file", "provider": "f", "id": "/a/b"})).unwrap(),
            "filed"
        );
        assert!(
            token(json!("$UNSET")).unwrap_err().to_string().contains("UNSET, which is not set")
        );
    }
}
