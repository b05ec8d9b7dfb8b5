//! The server's certificate for TLS.

use std::{path::Path, time::Duration};

use anyhow::Result;
use base::sys::{files, time};
use cockpit::tls;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd,
};

const LARGEST_FILE: u64 = 1 << 20;
const ONE_DAY: Duration = Duration::from_secs(86_400);
const DAYS_OF_VALIDITY: u32 = 3653;
const NAMES_OF_LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Both are PEM.
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

impl Certificate {
    pub fn of_site(certificate: &Path, key: &Path, host: &str) -> Result<Self> {
        tls::check_server_certificate(certificate, key, host)?;
        Ok(Self {
            chain: tls::certificates_in(certificate)?,
            key: files::read_text(key, LARGEST_FILE)?,
        })
    }

    /// It is no CA, so a machine that trusts it trusts this server and no other.
    pub fn self_signed(hosts: &[String]) -> Result<Self> {
        let mut names = hosts.to_vec();
        names.extend(NAMES_OF_LOOPBACK.map(str::to_owned));
        let mut parameters = CertificateParams::new(names)?;
        parameters.distinguished_name = DistinguishedName::new();
        parameters
            .distinguished_name
            .push(DnType::CommonName, "ClusterCockpit");
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let first_day = date_time_ymd(1970, 1, 1);
        let now = first_day + Duration::from_secs(time::now().unsigned_abs());
        // The clocks of the nodes can be behind.
        parameters.not_before = now - ONE_DAY;
        parameters.not_after = now + DAYS_OF_VALIDITY * ONE_DAY;
        let key = KeyPair::generate()?;
        Ok(Self {
            chain: parameters.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }
}
