//! Where a request to a service goes: below the service's own URL, whatever its path says.
//!
//! A tool may put a harness's words into the path, so the path is not trusted.

use coevo_core::abi::ServiceRequest;
use reqwest::Url;

/// The URL of `request` at the service `base`, or why it has none.
pub fn of(request: &ServiceRequest, base: &Url) -> Result<Url, &'static str> {
    if !request.path.starts_with('/') {
        return Err("a service's path starts with `/`, as in `/orders/7`");
    }
    // The parser drops line ends and tabs, which could then hide a `..`.
    if request.path.contains(char::is_control) {
        return Err("a service's path holds no control character");
    }
    let (path, query) = match request.path.split_once('?') {
        Some((path, query)) => (path, Some(query)),
        None => (request.path.as_str(), None),
    };
    if climbs(path) {
        return Err("a service's path holds no `..`");
    }
    // Only the path and the query are set, so the scheme, the host and the port stay.
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    url.set_query(query);
    if !request.query.is_empty() {
        url.query_pairs_mut().extend_pairs(&request.query);
    }
    Ok(url)
}

/// Whether any server might read a segment of `path` as `..`.
fn climbs(path: &str) -> bool {
    let mut decoded = path.to_ascii_lowercase();
    for (escape, character) in [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "/")] {
        decoded = decoded.replace(escape, character);
    }
    let mut segments = decoded.split(['/', '\\', ';']);
    segments.any(|segment| segment.trim() == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_service() {
        let base = Url::parse("http://127.0.0.1:8080/api").unwrap();
        let url = |path: &str| {
            let request = ServiceRequest {
                path: path.into(),
                ..ServiceRequest::default()
            };
            of(&request, &base).map(String::from)
        };
        for (path, expected) in [
            ("/orders/7?a=b", "/api/orders/7?a=b"),
            ("//other.test/x", "/api//other.test/x"),
            ("/@other.test#x", "/api/@other.test%23x"),
            ("/a..b/?up=../x", "/api/a..b/?up=../x"),
        ] {
            assert_eq!(url(path), Ok(format!("http://127.0.0.1:8080{expected}")));
        }
        for path in [
            "",
            "http://other.test/",
            "@other.test/",
            "/../admin",
            "/%2E%2e/admin",
            "/..%2fadmin",
            "/%252e%252e/admin",
            "/..;/admin",
            "/x\\..\\..\\admin",
            "/.\t./admin",
        ] {
            assert!(url(path).is_err(), "{path}");
        }
    }
}
