//! Whom we trust, and the certificate that we show. The server and the broker get the same.

mod connector;
mod verifier;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use base::{config::TlsFiles, sys::files};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ClientConfig, RootCertStore,
    client::{WebPkiServerVerifier, verify_server_name},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

pub use self::connector::TlsConnector;
use self::verifier::Verifier;

const MAX_FILE: u64 = 16 << 20;

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = files::read_text(path, MAX_FILE)?;
    let file = path.display();
    let found = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()));
    let found = found.with_context(|| format!("{file} is not a PEM file"))?;
    ensure!(!found.is_empty(), "{file} holds no PEM certificate");
    Ok(found)
}

/// The certificates in a PEM file, without any key that it also holds.
pub fn certificates_in(path: &Path) -> Result<String> {
    const BASE64_IN_A_LINE: usize = 64;
    let mut pem = String::new();
    for certificate in read_certificates(path)? {
        pem += "-----BEGIN CERTIFICATE-----\n";
        for line in BASE64_STANDARD
            .encode(certificate)
            .as_bytes()
            .chunks(BASE64_IN_A_LINE)
        {
            pem += &String::from_utf8_lossy(line);
            pem += "\n";
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    Ok(pem)
}

/// Fails unless a server could show this certificate under this name.
pub fn check_server_certificate(certificate: &Path, key: &Path, host: &str) -> Result<()> {
    let chain = read_certificates(certificate)?;
    let name = certificate.display();
    verify_server_name(
        &ParsedCertificate::try_from(&chain[0])?,
        &ServerName::try_from(host)?,
    )
    .with_context(|| {
        format!("{name} is not for the name {host}; give the server's name with --host")
    })?;
    CertifiedKey::from_der(chain, read_key(key)?, &provider())
        .with_context(|| format!("the key in {} does not fit {name}", key.display()))?;
    Ok(())
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = files::read_text(path, MAX_FILE)?;
    let file = path.display();
    // The parser's own message can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    key.with_context(|| format!("{file} holds no PEM key that is without a passphrase"))
}

pub fn client_config(files: &TlsFiles) -> Result<ClientConfig> {
    let provider = provider();
    let ca = files.ca.as_deref();
    let of_site = ca.map_or(Ok(Vec::new()), read_certificates)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(of_site.iter().cloned());
    let by_issuer = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .context(
            "this machine trusts no certificate; install ca-certificates, or set the CA file",
        )?;
    let verifier = Verifier { by_issuer, of_site };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let Some(certificate) = &files.client_certificate else {
        let has_key = files.client_key.is_some();
        ensure!(!has_key, "a client key is set, but no client certificate");
        return Ok(builder.with_no_client_auth());
    };
    let key = files.client_key.as_ref().unwrap_or(certificate);
    let config = builder.with_client_auth_cert(read_certificates(certificate)?, read_key(key)?);
    let (key, certificate) = (key.display(), certificate.display());
    config.with_context(|| format!("the key in {key} does not fit {certificate}"))
}

/// Fails if a file that the site has named cannot be used.
pub fn check_files(files: &TlsFiles) -> Result<()> {
    if files.ca.is_some() || files.client_certificate.is_some() || files.client_key.is_some() {
        client_config(files)?;
    }
    Ok(())
}
