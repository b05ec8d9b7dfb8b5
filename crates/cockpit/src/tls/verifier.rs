//! Accepts a self-signed certificate that the site has named.
//!
//! `openssl req -x509` marks such a certificate as a CA, and rustls takes none of those for a server's.

use std::sync::Arc;

use rustls::{
    CertificateError::{NotValidForNameContext, Other, UnknownIssuer},
    DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

#[derive(Debug)]
pub struct Verifier {
    pub by_issuer: Arc<WebPkiServerVerifier>,
    pub of_site: Vec<CertificateDer<'static>>,
}

/// Many have only a common name, which rustls does not read. Being in the site's file is then enough.
fn check_name_if_it_has_any(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    let checked = verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    match &checked {
        Err(Error::InvalidCertificate(NotValidForNameContext { presented, .. }))
            if presented.is_empty() =>
        {
            Ok(())
        }
        _ => checked,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let issuer = &self.by_issuer;
        match issuer.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked first, and have errors of their own.
            Err(Error::InvalidCertificate(
                Other(_) | UnknownIssuer | NotValidForNameContext { .. },
            )) if self.of_site.iter().any(|named| named == certificate) => {
                check_name_if_it_has_any(certificate, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_issuer
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_issuer
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_issuer.supported_verify_schemes()
    }
}
