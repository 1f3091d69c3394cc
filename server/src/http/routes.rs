//! What each path answers.

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::{Method, Request, StatusCode};

use super::{Visit, api, assets, guard};
use crate::net::metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Response = hyper::Response<Full<Bytes>>;

/// A status and its reason. It never quotes the request, which may hold a password.
pub type Rejection = (StatusCode, &'static str);

pub fn content(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn plain((status, text): (StatusCode, &str)) -> Response {
    let mut response = content("text/plain; charset=utf-8", format!("{text}\n"));
    *response.status_mut() = status;
    response
}

pub async fn answer(visit: &Visit, request: Request<Incoming>) -> Response {
    let mut response = route(visit, request).await.unwrap_or_else(plain);
    guard::shield(response.headers_mut());
    response
}

async fn route(visit: &Visit, request: Request<Incoming>) -> Result<Response, Rejection> {
    let service = visit.service.clone();
    let host = guard::host(request.headers(), &service.settings.users);
    match request.uri().path() {
        "/api" if request.method() != Method::POST => {
            Err((StatusCode::METHOD_NOT_ALLOWED, "use POST"))
        }
        "/api" if visit.lacks_tls => Err((StatusCode::FORBIDDEN, "the console needs https")),
        "/api" => {
            guard::same_origin(request.headers(), &host?)?;
            api::answer(visit, request.into_body()).await
        }
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            Err((StatusCode::METHOD_NOT_ALLOWED, "use GET"))
        }
        "/healthz" => Ok(plain((StatusCode::OK, "ok"))),
        "/readyz" if service.is_ready() => Ok(plain((StatusCode::OK, "ready"))),
        "/readyz" => Err((StatusCode::SERVICE_UNAVAILABLE, "loading")),
        "/metrics" => match tokio::task::spawn_blocking(move || metrics::page(&service)).await {
            Ok(Ok(page)) => Ok(content(OPEN_METRICS, page)),
            _ => Err((StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics")),
        },
        path => {
            let (content_type, text) = assets::find(path)
                .ok_or((StatusCode::NOT_FOUND, "try /, /metrics, /healthz or /readyz"))?;
            let host = host?;
            Ok(if visit.lacks_tls { to_https(host.as_str()) } else { content(content_type, text) })
        }
    }
}

fn to_https(host: &str) -> Response {
    let address = format!("https://{host}/");
    let mut response = plain((StatusCode::TEMPORARY_REDIRECT, &address));
    response.headers_mut().extend(address.parse().map(|address| (LOCATION, address)));
    response
}
