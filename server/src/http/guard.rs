//! Keeps other sites in the operator's browser from reading the console or acting through it.

use std::net::IpAddr;

use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::routes::Rejection;
use crate::access::Users;

/// A browser lets another site send this only after a CORS preflight, which is never granted.
const CONSOLE_HEADER: &str = "x-plaudit-console";

const SHIELD: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer`, some browsers hide the page's own origin from the server.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Adds the headers that every response has.
pub fn shield(headers: &mut HeaderMap) {
    for (name, value) in SHIELD {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// The host that the browser asked for. A site can point its own name at this server and so share
/// an origin with it. A password stops it then; without one, only refusing names does.
pub fn host(headers: &HeaderMap, users: &Users) -> Result<Authority, Rejection> {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.filter(|host| !host.as_str().contains('@'));
    let host = host.ok_or((StatusCode::BAD_REQUEST, "the Host header is missing or malformed"))?;
    let name = host.host().trim_matches(['[', ']']);
    if users.is_open() && name.parse::<IpAddr>().is_err() && !name.eq_ignore_ascii_case("localhost")
    {
        let reason = "without a password, the console opens only at an IP address or localhost";
        return Err((StatusCode::FORBIDDEN, reason));
    }
    Ok(host)
}

/// Passes a request from the console's own page, or from a program that is not a browser.
pub fn same_origin(headers: &HeaderMap, host: &Authority) -> Result<(), Rejection> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    // Either scheme, since a proxy in front may be the one that speaks TLS.
    let is_own = |origin: &str| matches!(origin.split_once("://"), Some(("http" | "https", rest)) if host == rest);
    if !text(ORIGIN.as_str()).is_none_or(is_own)
        || text("sec-fetch-site").is_some_and(|site| site != "same-origin")
    {
        return Err((StatusCode::FORBIDDEN, "the request comes from another site"));
    }
    if !headers.contains_key(CONSOLE_HEADER) {
        return Err((StatusCode::FORBIDDEN, "the X-Plaudit-Console header is missing"));
    }
    if text(CONTENT_TYPE.as_str()) != Some("application/json") {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json"));
    }
    Ok(())
}
