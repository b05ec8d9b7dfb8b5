//! TLS as sites have it.

use crate::support::{http, model::Version::V15, receiver::Receiver, saved::Site};

#[test]
fn a_self_signed_certificate_works_if_it_is_the_one_in_the_ca_file() {
    for (names, last_year, is_ours, cause) in [
        (&["127.0.0.1"][..], 2100, true, ""),
        (&[], 2100, true, ""),
        (&["other.test"], 2100, true, "not valid for name"),
        (&["127.0.0.1"], 2020, true, "expired"),
        (&["127.0.0.1"], 2100, false, "is refused"),
    ] {
        let (certificate, _, tls) = http::self_signed(names, last_year);
        let receiver = Receiver::stand_in(V15, Some(tls));
        let site = Site::new(&receiver.url, "ca_file = 'ca.pem'");
        site.write(
            "ca.pem",
            &if is_ours {
                certificate
            } else {
                http::self_signed(names, last_year).0
            },
        );
        let (code, _, complaint) = site.sync();
        assert!(complaint.contains(cause), "{complaint}");
        assert_eq!(
            (code, receiver.jobs().len()),
            if cause.is_empty() { (0, 2) } else { (69, 0) },
            "{complaint}"
        );
    }
}

#[test]
fn a_client_certificate_is_shown_from_one_file_or_two() {
    let (ca, tls) = http::site_certificate("127.0.0.1");
    let (certificate, key, tls) = http::demanding_a_client(&tls);
    for (lines, expected, cause) in [
        ("client_certificate = 'both.pem'", 0, ""),
        (
            "client_certificate = 'client.pem'\nclient_key = 'key.pem'",
            0,
            "",
        ),
        ("", 69, "127.0.0.1"),
        (
            "client_certificate = 'client.pem'",
            78,
            "client.pem holds no PEM key",
        ),
        (
            "client_certificate = 'client.pem'\nclient_key = 'other.pem'",
            78,
            "other.pem does not fit",
        ),
    ] {
        let receiver = Receiver::stand_in(V15, Some(tls.clone()));
        let site = Site::new(&receiver.url, &format!("ca_file = 'ca.pem'\n{lines}"));
        site.write("ca.pem", &ca);
        site.write("client.pem", &certificate);
        site.write("key.pem", &key);
        site.write("other.pem", &http::self_signed(&[], 2100).1);
        site.write(
            "both.pem",
            &format!("\u{feff}{key}{certificate}").replace('\n', "\r\n"),
        );
        let (code, _, complaint) = site.sync();
        assert!(
            code == expected && complaint.contains(cause),
            "{lines}: {code} {complaint}"
        );
        assert_eq!(receiver.jobs().len(), if code == 0 { 2 } else { 0 });
    }
}
