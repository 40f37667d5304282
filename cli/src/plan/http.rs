//! Reads parts of files on a web server by range requests.

use super::model::folder::OpenFile;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// A file's first request asks for this much, and each further one for twice as much, up to the maximum.
const FIRST_RANGE_BYTES: u64 = 128 << 10;
const MAX_RANGE_BYTES: u64 = 4 << 20;
const MAX_BYTES_WITHOUT_RANGES: u64 = 32 << 20;
const MAX_REDIRECTS: usize = 8;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    agent: Agent,
    /// Only this server gets the token.
    home: Uri,
    token: Option<String>,
}

impl Client {
    pub fn new(home: &str, token: Option<String>) -> Result<Self> {
        let home: Uri = home.parse()?;
        ensure!(matches!(home.scheme_str(), Some("http" | "https")), "it must start with https:// or http://");
        // The system's certificates include those of a company's proxy, and follow SSL_CERT_FILE.
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        // The library links ring already. The provider that rustls prefers would add a large C library to the build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // ureq would send the token on to another port of the same host.
            .max_redirects(0)
            .user_agent(concat!("gxcl/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(RESPONSE_TIMEOUT))
            .timeout_recv_response(Some(RESPONSE_TIMEOUT))
            .timeout_recv_body(Some(BODY_TIMEOUT));
        Ok(Self { agent: config.build().into(), home, token })
    }

    pub fn host(&self) -> &str {
        self.home.host().unwrap_or_default()
    }

    /// Returns a whole body. The outer error means that there was no answer, and the inner one that it was a refusal.
    pub fn get(&self, url: &str) -> Result<Result<impl Read>> {
        let response = self.request(&mut url.to_owned(), None)?;
        Ok(self.check_status(&response).map(|()| response.into_body().into_reader()))
    }

    pub fn open(&self, url: String) -> Result<OpenFile<'_>> {
        let mut file = RemoteFile { client: self, url, len: 0, position: 0, range: Vec::new(), range_start: 0 };
        file.fetch()?;
        Ok(OpenFile { len: file.len, reader: Box::new(file) })
    }

    /// Follows redirects, and leaves the last address in `url`.
    fn request(&self, url: &mut String, range: Option<&str>) -> Result<Response<Body>> {
        for _ in 0..=MAX_REDIRECTS {
            let uri: Uri = url.parse()?;
            let mut request = self.agent.get(&uri).header("Accept-Encoding", "identity");
            if let Some(range) = range {
                request = request.header("Range", range);
            }
            let is_home = uri.scheme() == self.home.scheme() && uri.authority() == self.home.authority();
            if let Some(token) = self.token.as_ref().filter(|_| is_home) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call()?;
            let Some(location) = header(&response, "Location").filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            *url = match (uri.scheme(), uri.authority()) {
                (Some(scheme), _) if location.starts_with("//") => format!("{scheme}:{location}"),
                (Some(scheme), Some(server)) if location.starts_with('/') => format!("{scheme}://{server}{location}"),
                (Some(scheme), Some(server)) if !location.contains("://") => {
                    let (folder, _) = uri.path().rsplit_once('/').unwrap_or_default();
                    format!("{scheme}://{server}{folder}/{location}")
                }
                _ => location.to_owned(),
            };
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    fn check_status(&self, response: &Response<Body>) -> Result<()> {
        let status = response.status();
        let advice = match (status.as_u16(), &self.token) {
            (200..300, _) => return Ok(()),
            (401 | 403, None) => "; check the name, and set HF_TOKEN if the model is gated or private",
            (401 | 403, Some(_)) => "; check the name, and that your token gives access to the model",
            _ => "",
        };
        Err(anyhow!("the server answers {status}{advice}"))
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Reads the first byte's offset and the file's length from a value such as `bytes 0-99/1234`.
fn parse_content_range(value: &str) -> Option<(u64, u64)> {
    let (range, len) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (start, _) = range.split_once('-')?;
    Some((start.parse().ok()?, len.parse().ok()?))
}

struct RemoteFile<'a> {
    client: &'a Client,
    url: String,
    len: u64,
    position: u64,
    /// The bytes that were fetched last.
    range: Vec<u8>,
    range_start: u64,
}

impl RemoteFile<'_> {
    /// Fetches a range that starts at the current position.
    fn fetch(&mut self) -> Result<()> {
        let wanted = (2 * self.range.len() as u64).clamp(FIRST_RANGE_BYTES, MAX_RANGE_BYTES);
        let range = format!("bytes={}-{}", self.position, self.position + wanted - 1);
        let response = self.client.request(&mut self.url, Some(&range))?;
        self.client.check_status(&response)?;
        let (start, file_len) = match header(&response, "Content-Range") {
            Some(value) => parse_content_range(value).context("the server's Content-Range is not valid")?,
            // A server that ignores ranges sends the whole file, of which only the start is read.
            None => (0, response.body().content_length().context("the server does not give the file's length")?),
        };
        self.len = file_len;
        let unwanted = self.position.checked_sub(start).context("the server sends another range than was asked for")?;
        // A server that ignores ranges starts again for each request, so the requests must be few.
        let wanted = wanted.max(unwanted.min(MAX_BYTES_WITHOUT_RANGES));
        let mut body = response.into_body().into_reader();
        io::copy(&mut body.by_ref().take(unwanted), &mut io::sink())?;
        self.range.clear();
        self.range_start = self.position;
        // Asking for one more byte reaches the body's end, after which the connection can be used again.
        body.take(wanted + 1).read_to_end(&mut self.range)?;
        let least_bytes = FIRST_RANGE_BYTES.min(self.len.saturating_sub(self.position));
        ensure!(self.range.len() as u64 >= least_bytes, "the server sends less than was asked for");
        Ok(())
    }
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.len {
            return Ok(0);
        }
        if !(self.range_start..self.range_start + self.range.len() as u64).contains(&self.position) {
            self.fetch().map_err(io::Error::other)?;
        }
        let len = (&self.range[(self.position - self.range_start) as usize..]).read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for RemoteFile<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
