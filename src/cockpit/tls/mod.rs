//! Whom we trust, and the certificate that we show. The server and the broker get the same.

mod connector;
mod verifier;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    client::WebPkiServerVerifier,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

pub use self::connector::TlsConnector;
use self::verifier::Verifier;
use crate::{config::TlsFiles, sys::files};

const MAX_FILE: u64 = 16 << 20;

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = files::read_text(path, MAX_FILE)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is no PEM file", path.display()))?;
    ensure!(
        !certificates.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(certificates)
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = files::read_text(path, MAX_FILE)?;
    // The parser's own message can quote a line of the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .ok()
        .with_context(|| {
            format!(
                "{} holds no PEM key that is without a passphrase",
                path.display()
            )
        })
}

pub fn client_config(files: &TlsFiles) -> Result<ClientConfig> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let of_site = files
        .ca
        .as_deref()
        .map(read_certificates)
        .transpose()?
        .unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(of_site.iter().cloned());
    let verifier = Verifier {
        by_issuer: WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
            .build()
            .context(
                "this machine trusts no certificate; install ca-certificates, or set the CA file",
            )?,
        of_site,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let Some(certificate) = &files.client_certificate else {
        ensure!(
            files.client_key.is_none(),
            "a client key is set, but no client certificate"
        );
        return Ok(builder.with_no_client_auth());
    };
    let key = files.client_key.as_ref().unwrap_or(certificate);
    builder
        .with_client_auth_cert(read_certificates(certificate)?, read_key(key)?)
        .with_context(|| {
            format!(
                "the key in {} does not fit {}",
                key.display(),
                certificate.display()
            )
        })
}

/// Fails if a file that the site has named cannot be used.
pub fn check_files(files: &TlsFiles) -> Result<()> {
    if files.ca.is_some() || files.client_certificate.is_some() || files.client_key.is_some() {
        client_config(files)?;
    }
    Ok(())
}
