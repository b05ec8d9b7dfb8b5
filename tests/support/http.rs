//! A small keep-alive HTTP server on loopback, with one thread for each connection.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::model::Reply;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub token: String,
    pub body: Vec<u8>,
}

fn read_request(stream: &mut impl BufRead) -> Option<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        stream
            .read_until(b'\n', &mut head)
            .ok()
            .filter(|&length| length > 0)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).ok()?;
    let header = |name: &str| {
        let found = parsed
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name));
        found
            .map(|header| String::from_utf8_lossy(header.value).into_owned())
            .unwrap_or_default()
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    Some(Request {
        method: parsed.method?.into(),
        path: parsed.path?.into(),
        token: header("x-auth-token"),
        body,
    })
}

fn converse(stream: impl Read + Write, answer: impl Fn(Request) -> Option<Reply>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    // As Go's server answers a TLS handshake on a plain port.
    if stream.fill_buf().ok()?.starts_with(b"\x16") {
        return stream
            .get_mut()
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .ok();
    }
    loop {
        let (status, body) = answer(read_request(&mut stream)?)?;
        // For these two, the body is the header's value.
        let header = match status {
            300..400 => format!("Location: {body}\r\n"),
            429 => format!("Retry-After: {body}\r\n"),
            _ => String::new(),
        };
        let response = format!(
            "HTTP/1.1 {status} -\r\n{header}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(response.as_bytes()).ok()?;
        stream.get_mut().flush().ok()?;
    }
}

/// Serves until the process ends, and returns the URL. An answer of `None` cuts the connection.
/// `answer` also gets the number of the connection.
pub fn serve(
    tls: Option<ServerConfig>,
    answer: impl Fn(usize, Request) -> Option<Reply> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "{}://{}",
        if tls.is_some() { "https" } else { "http" },
        listener.local_addr().unwrap()
    );
    let (tls, answer) = (tls.map(Arc::new), Arc::new(answer));
    thread::spawn(move || {
        for (number, stream) in listener.incoming().flatten().enumerate() {
            let (tls, answer) = (tls.clone(), Arc::clone(&answer));
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || match tls {
                Some(tls) => converse(
                    StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                    |request| answer(number, request),
                ),
                None => converse(stream, |request| answer(number, request)),
            });
        }
    });
    url
}

/// The PEM text of a new CA, and a server configuration with that CA's certificate for `name`.
#[allow(deprecated, reason = "as in the product, the provider is ring")]
pub fn site_certificate(name: &str) -> (String, ServerConfig) {
    let mut ca = rcgen::CertificateParams::default();
    ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    ca.distinguished_name
        .push(rcgen::DnType::CommonName, "site CA");
    let ca = rcgen::CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new([name.to_owned()])
        .unwrap()
        .signed_by(&key, &ca)
        .unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    (
        ca.pem(),
        ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .unwrap(),
    )
}

pub fn send(agent: &ureq::Agent, url: &str, request: &Request) -> Option<Reply> {
    let built = ureq::http::Request::builder()
        .method(&*request.method)
        .uri(format!("{url}{}", request.path));
    let mut response = agent
        .run(
            built
                .header("X-Auth-Token", &request.token)
                .header("Content-Type", "application/json")
                .body(&request.body[..])
                .unwrap(),
        )
        .ok()?;
    Some((
        response.status().as_u16(),
        response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_string()
            .ok()?,
    ))
}

pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .build()
        .into()
}

/// As `openssl req -x509` makes one: marked as a CA. Returns its PEM text and its key's too.
#[allow(deprecated, reason = "as in the product, the provider is ring")]
pub fn self_signed(names: &[&str], last_year: i32) -> (String, String, ServerConfig) {
    let mut params =
        rcgen::CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string())))
            .unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let der = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], der.into())
        .unwrap();
    (certificate.pem(), key.serialize_pem(), config)
}

/// The same server, which now takes only one client. Returns that client's certificate and key.
#[allow(deprecated, reason = "as in the product, the provider is ring")]
pub fn demanding_a_client(server: &ServerConfig) -> (String, String, ServerConfig) {
    let client = rcgen::generate_simple_self_signed(["bridge".to_owned()]).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier = rustls::server::WebPkiClientVerifier::builder(roots.into())
        .build()
        .unwrap();
    let config = ServerConfig::builder()
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(server.cert_resolver.clone());
    (
        client.cert.pem(),
        client.signing_key.serialize_pem(),
        config,
    )
}
