//! The address of ClusterCockpit.

use anyhow::{Result, ensure};
use http::Uri;

use crate::sys::text::excerpt;

pub fn has_host_and_sound_port(url: &str) -> bool {
    let Ok(uri) = url.parse::<Uri>() else {
        return false;
    };
    let (Some(host), Some(authority)) = (uri.host(), uri.authority()) else {
        return false;
    };
    !host.is_empty() && (authority == host || uri.port().is_some())
}

/// The address in front of `/api`, from one that may end in a slash or in `/api`.
pub fn base_url(written: &str) -> Result<String> {
    let (scheme, rest) = written.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    ensure!(
        scheme == "http" || scheme == "https",
        "the URL must start with http:// or https://"
    );
    // The URL is not quoted, because these parts may hold a secret.
    ensure!(
        !rest.contains(['@', '?', '#']),
        "the URL must have no user, password, query or fragment"
    );
    let rest = rest.trim_end_matches('/');
    let rest = rest
        .strip_suffix("/api")
        .unwrap_or(rest)
        .trim_end_matches('/');
    let url = format!("{scheme}://{rest}");
    ensure!(
        has_host_and_sound_port(&url),
        "{} is not a valid URL",
        excerpt(&url)
    );
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_urls_as_people_write_them() {
        for written in [
            "https://cc.test/x",
            " HTTPS://cc.test/x// ",
            "https://cc.test/x/api",
            "https://cc.test/x/api/",
        ] {
            assert_eq!(base_url(written).unwrap(), "https://cc.test/x");
        }
        assert_eq!(base_url("http://[::1]:8080/").unwrap(), "http://[::1]:8080");
        assert_eq!(base_url("http://api").unwrap(), "http://api");
    }

    #[test]
    fn refuses_the_rest() {
        for written in [
            "cc.test",
            "ftp://cc.test",
            "http://",
            "http://a b",
            "http://cc.test:99999",
            "http://me:secret@cc.test",
        ] {
            assert!(
                !base_url(written)
                    .unwrap_err()
                    .to_string()
                    .contains("secret"),
                "{written}"
            );
        }
    }
}
