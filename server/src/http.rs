//! Metrics and health checks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::net::{Service, listener, metrics};

/// These come out of the file descriptors that the main port may not use.
const CONNECTIONS: u64 = 16;

/// Short, and one request a connection, so that a stalled client cannot hold a place for long.
const REQUEST_TIME: Duration = Duration::from_secs(1);
const CONNECTION_TIME: Duration = Duration::from_secs(10);

const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(service: Arc<Service>, listener: TcpListener, stop: CancellationToken) {
    let serve = |stream| {
        let (service, stop) = (service.clone(), stop.clone());
        async move {
            let answer = hyper::service::service_fn(|request| answer(service.clone(), request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIME).keep_alive(false);
            let connection = http.serve_connection(TokioIo::new(stream), answer);
            stop.run_until_cancelled(tokio::time::timeout(CONNECTION_TIME, connection)).await;
        }
    };
    listener::accept(listener, CONNECTIONS, &stop, serve, None).await;
}

async fn answer<B>(
    service: Arc<Service>,
    request: Request<B>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let plain = |status, text: &str| (status, PLAIN, format!("{text}\n"));
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/healthz" => plain(StatusCode::OK, "ok"),
        "/readyz" if service.is_loaded() => plain(StatusCode::OK, "ready"),
        "/readyz" => plain(StatusCode::SERVICE_UNAVAILABLE, "loading"),
        "/metrics" => match tokio::task::spawn_blocking(move || metrics::page(&service)).await {
            Ok(Ok(page)) => (StatusCode::OK, OPEN_METRICS, page),
            _ => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics"),
        },
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    Ok(response.body(body.into()).expect("the status and the header are valid"))
}
