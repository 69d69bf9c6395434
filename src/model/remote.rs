//! A file on a web server, read by range requests.

use std::io::{self, Read};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, ResponseExt};

use super::hub;
use super::read_at::ReadAt;
use crate::base::lock::locked;
use crate::base::text::printable;

/// Fetched on opening, to learn the length. It is no more than twice the header of any model.
const START_BYTES: u64 = 1024;
const TRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(20);
/// A body may take this much longer for each byte: 100 kB a second.
const SLOWEST_BYTE: Duration = Duration::from_micros(10);

/// One for all files, so that shards share a connection. It takes its proxy from the environment.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, and builds minutes sooner than aws-lc")]
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder()
        .user_agent(concat!("qtool/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost);
    config.timeout_connect(Some(TIMEOUT)).timeout_recv_response(Some(TIMEOUT)).build().into()
});

pub fn is_remote(path: &Path) -> bool {
    let scheme = path.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| ["http", "https", "hf"].iter().any(|known| scheme.eq_ignore_ascii_case(known)))
}

#[derive(Debug)]
pub struct RemoteFile {
    server: AssertUnwindSafe<Server>,
    version: Version,
    start: Vec<u8>,
}

/// What every reply must say alike.
#[derive(Debug, PartialEq)]
pub struct Version {
    bytes: u64,
    tag: Option<Vec<u8>>,
}

#[derive(Debug)]
struct Server {
    address: Uri,
    /// The address after redirects, so that they are followed once.
    resolved: Mutex<Option<Uri>>,
    hub: Option<Uri>,
}

pub enum Failure {
    Final(io::Error),
    /// With how long the server asks us to wait.
    Passing(String, Option<Duration>),
}

impl RemoteFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let hub = hub::endpoint();
        // Windows joins a shard's name on with a backslash.
        let typed = path.to_string_lossy().replace('\\', "/").replace(' ', "%20");
        let address = match typed.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("hf") => format!("{hub}/{}", hub::path_of(rest)?),
            _ => typed,
        };
        let address = address.parse().map_err(|error| io::Error::other(format!("it is not a URL: {error}")))?;
        let server = Server { address, resolved: Mutex::default(), hub: hub.parse().ok() };
        let (version, start) = server.fetch(0, START_BYTES)?;
        Ok(Self { server: AssertUnwindSafe(server), version, start })
    }
}

impl ReadAt for RemoteFile {
    fn bytes(&self) -> u64 {
        self.version.bytes
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let known = self.start.get(offset as usize..).unwrap_or_default().read(buffer)?;
        let rest = &mut buffer[known..];
        if !rest.is_empty() {
            let (version, bytes) = self.server.fetch(offset + known as u64, rest.len() as u64)?;
            if version != self.version || bytes.len() != rest.len() {
                return Err(changed());
            }
            rest.copy_from_slice(&bytes);
        }
        Ok(())
    }
}

impl Server {
    /// So many bytes, or as many as the file has.
    fn fetch(&self, offset: u64, bytes: u64) -> io::Result<(Version, Vec<u8>)> {
        let mut tries = 1;
        loop {
            match self.try_fetch(offset, bytes) {
                Ok(fetched) => return Ok(fetched),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing(cause, _)) if tries == TRIES => {
                    return Err(io::Error::other(format!("{}, after {TRIES} tries", printable(cause.as_bytes()))));
                }
                Err(Failure::Passing(_, wait)) => std::thread::sleep(wait.unwrap_or(FIRST_WAIT * tries * tries)),
            }
            tries += 1;
        }
    }

    fn try_fetch(&self, offset: u64, bytes: u64) -> Result<(Version, Vec<u8>), Failure> {
        let resolved = || locked(&self.resolved);
        let address = resolved().clone().unwrap_or_else(|| self.address.clone());
        let request =
            AGENT.get(&address).config().timeout_recv_body(Some(TIMEOUT + SLOWEST_BYTE.mul_f64(bytes as f64))).build();
        let mut request = request.header(header::RANGE, format!("bytes={offset}-{}", offset + bytes - 1));
        let is_hub = self
            .hub
            .as_ref()
            .is_some_and(|hub| (hub.scheme(), hub.authority()) == (address.scheme(), address.authority()));
        let token = if is_hub { hub::token() } else { None };
        if let Some(token) = &token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let mut reply = request.call()?;
        // A signed address expires.
        if (400..=404).contains(&reply.status().as_u16()) && resolved().take().is_some_and(|last| last != self.address)
        {
            return Err(Failure::Passing("the server no longer has it".into(), Some(Duration::ZERO)));
        }
        let if_denied = match (is_hub, token) {
            (true, None) => {
                "it is gated or private, or there is no such repository; run `hf auth login`, or set HF_TOKEN"
            }
            (true, Some(_)) => {
                "it is gated or private, and your HF_TOKEN or login may not read it; accept the terms on its page"
            }
            (false, _) => "the server refuses access to it",
        };
        let fetched = take_range(&mut reply, offset, bytes, if_denied)?;
        *resolved() = Some(reply.get_uri().clone());
        Ok(fetched)
    }
}

/// From the reply to a request for `bytes` from `offset` on.
pub fn take_range(
    reply: &mut Response<Body>,
    offset: u64,
    bytes: u64,
    if_denied: &str,
) -> Result<(Version, Vec<u8>), Failure> {
    let refusal = |kind, cause: &str| Err(Failure::Final(io::Error::new(kind, cause)));
    let (first, total) = match reply.status().as_u16() {
        206 => content_range(reply)
            .ok_or_else(|| Failure::Passing("the server does not say what range it sent".into(), None))?,
        200 if let Some(total) = reply.body().content_length().filter(|&total| offset == 0 && total <= bytes) => {
            (0, total)
        }
        200 if text_of(reply, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html")) => {
            return refusal(io::ErrorKind::Other, "it is a web page; give the address that downloads the file");
        }
        200 => return refusal(io::ErrorKind::Other, "the server ignores range requests, so download the file"),
        416 if offset == 0 => return Ok((Version { bytes: 0, tag: None }, Vec::new())),
        416 => return Err(Failure::Final(changed())),
        401 | 403 => return refusal(io::ErrorKind::PermissionDenied, if_denied),
        404 | 410 => return refusal(io::ErrorKind::NotFound, "the server has no such file"),
        408 | 429 | 500.. => {
            let asked =
                text_of(reply, header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
            // Every reply of the Hub's has this header, and only in a refusal is it a wait.
            let limit =
                if reply.status() == 429 { text_of(reply, header::HeaderName::from_static("ratelimit")) } else { None };
            let wait = limit.and_then(hub::rate_limit_wait).or(asked.map(|wait| wait.min(LONGEST_WAIT)));
            return Err(Failure::Passing(format!("the server answers {}", reply.status()), wait));
        }
        _ => return refusal(io::ErrorKind::Other, &format!("the server answers {}", reply.status())),
    };
    let tag = reply
        .headers()
        .get(header::ETAG)
        .or(reply.headers().get(header::LAST_MODIFIED))
        .map(|tag| tag.as_bytes().into());
    let (wanted, mut body) = (bytes.min(total.saturating_sub(offset)), Vec::new());
    // Reading to the end lets the connection be used again.
    reply.body_mut().as_reader().take(wanted + 1).read_to_end(&mut body).map_err(ureq::Error::from)?;
    match (first, body.len() as u64) == (offset, wanted) {
        true => Ok((Version { bytes: total, tag }, body)),
        false => Err(Failure::Passing("the server sends another range than it is asked for".into(), None)),
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Io(_) | ureq::Error::Timeout(_) | ureq::Error::ConnectionFailed | ureq::Error::Protocol(_) => {
                Self::Passing(error.to_string(), None)
            }
            _ => Self::Final(io::Error::other(printable(error.to_string().as_bytes()))),
        }
    }
}

fn changed() -> io::Error {
    io::Error::other("the file changed on the server between two requests; run again")
}

fn text_of(reply: &Response<Body>, name: header::HeaderName) -> Option<&str> {
    reply.headers().get(name)?.to_str().ok()
}

/// The first byte that was sent, and the file's length.
fn content_range(reply: &Response<Body>) -> Option<(u64, u64)> {
    let (range, total) = text_of(reply, header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()?))
}
